"""The contract of an environment backend."""

from contextlib import closing
from typing import Any

import numpy as np

from evalkit.core.spaces import leaves, take_rows
from evalkit.envs.opening import open_env
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.testing.common import alike_at_any_parallelism, expect, must_run


def check_backend(name: str, env: str, **settings: Any) -> None:
    """Check a registered backend on the environment ``env``, with these further settings of ``evalkit.evaluate``.

    An episode must depend on its seed, and on nothing else: not on its slot, on what that slot played before, or on
    what the others do meanwhile. Observations must have their space's shape and type.
    """
    settings["env__backend"] = name
    with must_run(f"making {env}"):
        backend = open_env(from_keywords(RunSettings, {"env": env, **settings}).env)
    with closing(backend.batch(8)) as batch:
        starts = batch.reset_slots(np.arange(8), np.arange(8))
    for space, values in zip(leaves(backend.observation_space), leaves(take_rows(starts, 0)), strict=True):
        expect(np.asarray(values) in space, f"the observation {values!r} is not in {space}")
    result = alike_at_any_parallelism("random", env, **settings)
    episodes, last = result.episodes, result.episodes.select(slice(-1, None))
    expect(not episodes.capped.all() or backend.settings.max_steps, "no episode ended by itself")
    alone = alike_at_any_parallelism("random", env, **settings | {"episodes": 1, "env_seeds": last.env_seed}).episodes
    expect(alone.columns()[1:] == last.columns()[1:], "an episode depends on those that its slot played before")
