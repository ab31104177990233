"""Checks that seeds still give the episodes that they gave."""

from contextlib import closing
from typing import Any

import numpy as np

from evalkit._util.errors import RunError, code_of, other_run
from evalkit.core.episodes import Episodes
from evalkit.envs.batched import SlotError
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.worker_task import WorkerTask
from evalkit.rollout.isolation import isolated
from evalkit.rollout.plan import Plan

_STARTS_CHECKED = 3


def plays_again(run: LoadedRun, episodes: Episodes) -> bool:
    """Whether they start and score as they did."""
    plan, again = Plan(episodes.index, episodes.env_seed), list[Any]()
    claims = iter([plan])
    try:
        WorkerTask(run, 1).play(lambda _: next(claims, plan.select(slice(0))), again.append)
    except RunError:
        return False
    played = Episodes.concatenate([each for each in again if isinstance(each, Episodes)])
    same_score = "unrepeatable" in map(code_of, run.policy.warnings) or np.array_equal(played.returns, episodes.returns)
    return same_score and np.array_equal(played.first_obs_hash, episodes.first_obs_hash)


def _other_start(run: LoadedRun, episodes: Episodes) -> int | None:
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
    if (seed := _other_start(run, stored.select(slice(-1, -1 - _STARTS_CHECKED, -1)))) is not None:
        raise other_run(
            f"cannot resume: env_seed {seed} no longer gives the first observation that its stored episode had, so the "
            "environment has changed or ignores its seed"
        )
    with isolated(), closing(run.backend.batch(1)) as env:
        if env.metrics.keys() != stored.metrics.keys():
            theirs, ours = list(stored.metrics), list(env.metrics)
            raise other_run(f"cannot resume: the stored episodes have the metrics {theirs}, and new ones {ours}")
