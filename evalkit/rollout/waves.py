"""The schedule for a simulator that has one seed for all its rows."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from evalkit.core.episodes import Episodes
from evalkit.core.spaces import take_rows
from evalkit.rollout.observers import Observer, Transition
from evalkit.rollout.plan import Plan
from evalkit.rollout.schedules import EpisodeList
from evalkit.rollout.slots import Slots
from evalkit.settings.starts import row_of_seed


class Waves(EpisodeList):
    """All rows are reset together, and each plays one episode. A short one is never followed by another in its wave.

    An episode's ``env_seed`` names its wave and its row. What a row meets may depend on what the others do, so all are
    played, also those that were not asked for. Then an episode is the same in any plan, and in a resumed run.
    """

    def __init__(self, claim: Callable[[int], Plan], deliver: Callable[[Episodes], None], size: int) -> None:
        super().__init__(claim, deliver)
        self._size, self._waiting = size, Plan.of_seeds([])
        self._wanted = np.zeros(size, bool)

    def refill(self, slots: Slots) -> None:
        if (slots.playing & self._wanted).any():
            return
        slots.playing[:] = False
        if len(plan := self._next_wave()):
            rows, index = row_of_seed(plan.env_seed, self._size), np.full(self._size, plan.index[0])
            self._wanted[:] = False
            self._wanted[rows], index[rows] = True, plan.index
            slots.begin(np.arange(self._size), index, plan.env_seed[0] - rows[0] + np.arange(self._size))

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        super().after_step(slots, ended[self._wanted[ended]])

    def only_wanted(self, observer: Observer) -> Observer:
        """``observer``, kept from the rows that were not asked for."""
        return _Some(observer, self._wanted)

    def _next_wave(self) -> Plan:
        waiting = self._waiting if len(self._waiting) else self._claim(self._size)
        if not len(waiting):
            return waiting
        last, first = waiting.env_seed[-1], self._waves(waiting)[0]
        # A plan that begins within a wave would otherwise have each of its waves played twice.
        if self._waves(waiting)[-1] == first and (rest := int(first + self._size - 1 - last)):
            more = self._claim(rest)
            waiting = Plan(np.append(waiting.index, more.index), np.append(waiting.env_seed, more.env_seed))
        is_in = self._waves(waiting) == first
        self._waiting = waiting.select(~is_in)
        return waiting.select(is_in)

    def _waves(self, plan: Plan) -> np.ndarray:
        return plan.env_seed - row_of_seed(plan.env_seed, self._size)


class _Some:
    def __init__(self, observer: Observer, wanted: np.ndarray) -> None:
        self._observer, self._wanted = observer, wanted

    def observe(self, transition: Transition) -> None:
        at = np.flatnonzero(self._wanted[transition.slot])
        if len(at) < len(transition.slot):
            parts = (getattr(transition, field.name) for field in fields(Transition))
            transition = Transition(*(_rows_of(part, at) for part in parts))
        self._observer.observe(transition)


def _rows_of(part: Any, at: np.ndarray) -> Any:
    return None if part is None else [part[each] for each in at] if isinstance(part, list) else take_rows(part, at)
