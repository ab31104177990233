"""Checks that seeds still give the episodes that they gave."""

from contextlib import closing

import numpy as np

from evalkit._util.errors import RunError, code_of, other_run
from evalkit.core.episodes import Episodes
from evalkit.envs.batched import SlotError
from evalkit.execution.loaded import LoadedRun
from evalkit.rollout.isolation import isolated
from evalkit.rollout.loop import run_loop
from evalkit.rollout.plan import Plan
from evalkit.rollout.schedules import EpisodeList, all_at_once
from evalkit.rollout.slots import Slots

_STARTS_CHECKED = 3


def plays_again(run: LoadedRun, episode: Episodes) -> bool:
    """Whether this one episode starts and scores as it did."""
    finished: list[Episodes] = []
    schedule = EpisodeList(all_at_once(Plan(episode.index, episode.env_seed)), finished.append)
    try:
        with isolated(run.device.type), closing(run.backend.batch(1)) as env:
            run_loop(Slots(env, run.policy, run.backend.info["max_steps"]), schedule)
    except RunError:
        return False
    schedule.flush()
    [again] = finished
    same_score = "unrepeatable" in map(code_of, run.policy.warnings) or np.array_equal(again.returns, episode.returns)
    return same_score and np.array_equal(again.first_obs_hash, episode.first_obs_hash)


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
