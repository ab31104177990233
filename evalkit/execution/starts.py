"""Checks that seeds still give the starts that their episodes had."""

from contextlib import closing

import numpy as np

from evalkit._util.errors import RunError, other_run
from evalkit.core.episodes import Episodes
from evalkit.envs.batched import SlotError
from evalkit.execution.loaded import LoadedRun
from evalkit.rollout.isolation import isolated

_STARTS_CHECKED = 3


def other_start(run: LoadedRun, episodes: Episodes) -> int | None:
    """The seed of the first of ``episodes`` that now starts otherwise."""
    rows = np.zeros(1, np.int64)
    with isolated(), closing(run.backend.batch(1)) as env:
        for seed, start in zip(episodes.env_seed, episodes.first_obs_hash, strict=True):
            try:
                if env.start_hashes(rows, env.reset_slots(rows, seed[None]))[0] != start:
                    return int(seed)
            except SlotError as error:
                raise RunError(f"while checking the start of env_seed {seed}, {error}") from error
    return None


def require_resumable(run: LoadedRun, stored: Episodes) -> None:
    """Stored episodes may be mixed with new ones only if these would be of the same kind."""
    # Last first, or an environment that counts its resets would pass.
    if (seed := other_start(run, stored.select(slice(-1, -1 - _STARTS_CHECKED, -1)))) is not None:
        raise other_run(
            f"cannot resume: env_seed {seed} no longer gives the first observation that its stored episode had, so the "
            "environment has changed or ignores its seed"
        )
    with isolated(), closing(run.backend.batch(1)) as env:
        if env.metrics.keys() != stored.metrics.keys():
            theirs, ours = list(stored.metrics), list(env.metrics)
            raise other_run(f"cannot resume: the stored episodes have the metrics {theirs}, and new ones {ours}")
