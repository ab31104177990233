"""The contract of an environment backend."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space

from evalkit.core.spaces import leaves, take_rows
from evalkit.envs.opening import open_env
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.testing.common import alike_at_any_parallelism, expect, must_run

_SLOTS, _STEPS = 8, 50


def check_backend(name: str, env: str, **settings: Any) -> None:
    """Check a registered backend on the environment ``env``, with these further settings of ``evalkit.evaluate``.

    An episode must depend on its seed, and on nothing else: not on its slot, on what that slot played before, or on
    what the others do meanwhile. Observations must lie in their space.
    """
    settings |= {"env__backend": name, "env__instances": "reused"}  # a trial would work around its faults
    with must_run(f"making {env}"):
        backend = open_env(from_keywords(RunSettings, {"env": env, **settings}).env)
    with must_run("stepping a batch"), closing(backend.batch(_SLOTS)) as batch:
        rows, actions = np.arange(_SLOTS), batch_space(backend.action_space, _SLOTS)
        actions.seed(0)
        seen = batch.reset_slots(rows, rows)
        for _ in range(_STEPS):
            for space, values in zip(leaves(backend.observation_space), leaves(seen), strict=True):
                expect(all(np.asarray(row) in space for row in values), f"one of {values!r} is not in {space}")
            step = batch.step_slots(rows, take_rows(actions.sample(), rows))
            seen, rows = step.observation, rows[~(step.terminated | step.truncated)]
            if not len(rows):
                break
    result = alike_at_any_parallelism("random", env, **settings)
    episodes, last = result.episodes, result.episodes.select(slice(-1, None))
    expect(not episodes.capped.all() or backend.settings.max_steps, "no episode ended by itself")
    alone = alike_at_any_parallelism("random", env, **settings | {"episodes": 1, "env_seeds": last.env_seed}).episodes
    expect(alone.columns()[1:] == last.columns()[1:], "an episode depends on those that its slot played before")
