"""Finds out whether an environment may be played the fast way: fresh instances side by side, in any order.

It is played the plain way first, on one instance and in order, by the run's own policy but on seeds of the trial's own.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from evalkit._util.errors import RunError, code_of
from evalkit.core.spaces import take_rows
from evalkit.envs.hashing import observation_hashes
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.ways import Diagnosis
from evalkit.policies.random import random_policy
from evalkit.policies.team import Team
from evalkit.rollout.isolation import isolated
from evalkit.rollout.loop import run_loop
from evalkit.rollout.slots import Slots

_LAST_SEED = 999_999  # no run reaches these seeds before it has nearly a million episodes
_FEWEST_EPISODES, _FEWEST_STEPS, _SIDE_BY_SIDE = 3, 8, 3
# There are four plays at most, and together they stay under a second unless the environment is slow.
_PLAY_S, _EPISODE_S = 0.2, 0.07
# The first episode goes on to its end while that takes no more than this share of the time that the run will.
_SHARE_OF_RUN = 0.03


class _Outcome(NamedTuple):
    start: bytes
    score: float
    length: int
    end: bytes


Outcomes = dict[int, _Outcome]


class _Openings:
    """A schedule that plays some of ``seeds``, each until it ends or ``is_enough(slots, slot, seconds)``."""

    def __init__(self, seeds: Sequence[int], seconds: float, is_enough: Callable[[Slots, int, float], bool]) -> None:
        self.outcomes: Outcomes = {}
        self._seeds, self._begun, self._is_enough = seeds, 0, is_enough
        self._deadline, self._begun_at = perf_counter() + seconds, 0.0

    def refill(self, slots: Slots) -> None:
        for slot in np.flatnonzero(~slots.playing):
            if self._begun < (len(self._seeds) if perf_counter() < self._deadline else _FEWEST_EPISODES):
                slots.begin(np.array([slot]), np.array([self._begun]), np.array([self._seeds[self._begun]]))
                self._begun, self._begun_at = self._begun + 1, perf_counter()

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        seconds = perf_counter() - self._begun_at
        for slot in [
            *ended,
            *(each for each in slots.playing.nonzero()[0] if self._is_enough(slots, int(each), seconds)),
        ]:
            slots.playing[slot] = False
            [end] = observation_hashes(take_rows(slots.observation, [slot]))
            outcome = _Outcome(slots.first_obs_hash[slot], slots.returns[slot], slots.length[slot], end)
            self.outcomes[int(slots.env_seed[slot])] = outcome


class Trial:
    """``episodes`` is how many the run plays, and ``workers`` in about how many processes."""

    def __init__(self, run: LoadedRun, own_seeds: Sequence[int], episodes: int, workers: int) -> None:
        self._run, self._count, self._each = run, max(episodes, _FEWEST_EPISODES), episodes / workers
        self._own_seeds = own_seeds

    def __call__(self, tell: Callable[[float], None]) -> tuple[Diagnosis, bool]:
        """What it found, and whether a longer run could make it find more. ``tell`` gets the plain way's seconds."""
        started = perf_counter()
        with isolated(self._run.device.type):
            plain = self._plainly(range(_LAST_SEED, _LAST_SEED - self._count, -1)) or self._plainly(self._own_seeds)
            tell(perf_counter() - started)
            return self._judge(plain) if plain else "failed", len(plain) == self._count

    def interferes(self) -> bool:
        """Whether fresh instances play otherwise side by side than one after another."""
        with isolated(self._run.device.type):
            apart = self._plainly(range(_LAST_SEED, _LAST_SEED - self._count, -1), reuses=False)
            if not apart or _agree(self._again(apart, list(apart), _SIDE_BY_SIDE, reuses=False), apart):
                return False
            return _agree(self._again(apart, list(apart), 1, reuses=False), apart)

    def _judge(self, plain: Outcomes) -> Diagnosis:
        seeds = list(plain)
        slots = 1 if self._run.policy.one_at_a_time else min(_SIDE_BY_SIDE, len(seeds) - 1)
        if _agree(self._again(plain, seeds[::-1], slots, reuses=False), plain):
            return "safe"
        backwards = self._again(plain, seeds[::-1], 1, reuses=True)
        if _agree(backwards, plain):
            return "shared"
        again = self._again(plain, seeds, 1, reuses=True)
        # Levels may follow the order of the episodes although something else is left to chance.
        ordered_starts = _agree(again, plain, slice(1)) and not _agree(backwards, plain, slice(1))
        return "in_order" if _agree(again, plain) or ordered_starts else "unseeded"

    def _plainly(self, seeds: Sequence[int], reuses: bool = True) -> Outcomes:
        def is_enough(slots: Slots, slot: int, seconds: float) -> bool:
            affordable = _SHARE_OF_RUN * self._each * slots.env_s if slots.index[slot] == 0 else 0
            return slots.length[slot] >= _FEWEST_STEPS and seconds > max(_EPISODE_S, affordable)

        return self._play(_Openings(seeds, _PLAY_S, is_enough), 1, reuses)

    def _again(self, plain: Outcomes, seeds: list[int], slots: int, reuses: bool) -> Outcomes:
        def is_enough(slots: Slots, slot: int, seconds: float) -> bool:
            return slots.length[slot] >= plain[slots.env_seed[slot]].length

        return self._play(_Openings(seeds, _PLAY_S, is_enough), slots, reuses)

    def _play(self, schedule: _Openings, slots: int, reuses: bool) -> Outcomes:
        """Nothing if an episode fails."""
        policy, backend = self._run.policy, self._run.backend
        if "unrepeatable" in map(code_of, policy.warnings):
            policy = policy.at_random() if isinstance(policy, Team) else random_policy(policy.task).prepare()
        with suppress(RunError), closing(backend.batch(slots)) as env:
            env.reuses = reuses
            run_loop(Slots(env, policy, backend.info["max_steps"]), schedule)
            return schedule.outcomes
        return {}


def _agree(some: Outcomes, plain: Outcomes, parts: Any = slice(None)) -> bool:
    return bool(some) and all(outcome[parts] == plain[seed][parts] for seed, outcome in some.items())
