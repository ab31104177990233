"""The schedule that plays a list of episodes to their ends."""

from collections.abc import Callable
from time import monotonic

import numpy as np

from evalkit.core.episodes import Episodes
from evalkit.rollout.plan import Plan
from evalkit.rollout.slots import Slots

_DELIVERY_INTERVAL_S = 0.1


def all_at_once(plan: Plan) -> Callable[[int], Plan]:
    """The ``claim`` for a plan that has no more episodes than there are slots."""
    plans = iter([plan])
    return lambda count: next(plans, plan.select(slice(0)))


class EpisodeList:
    """Plays every episode that ``claim`` hands out, however long it takes, so that short ones can't crowd the sample.

    Args:
        claim: Returns up to that many episodes that nobody has played; none once they are used up.
        deliver: Gets the finished episodes, in no particular order. Call ``flush`` for the last of them.
    """

    def __init__(self, claim: Callable[[int], Plan], deliver: Callable[[Episodes], None]) -> None:
        self._claim = claim
        self._deliver = deliver
        self._used_up = False
        self._finished: list[Episodes] = []
        self._delivered_at = monotonic()

    def refill(self, slots: Slots) -> None:
        if self._used_up:
            return
        free = (~slots.playing).nonzero()[0]
        # Resetting one classic-control slot costs about as much as resetting hundreds, while an idle one costs nothing.
        if len(free) <= (slots.count // 4 if slots.env.flat_cost else 0):
            return
        plan = self._claim(len(free))
        self._used_up = len(plan) < len(free)
        if len(plan):
            slots.begin(free[: len(plan)], plan.index, plan.env_seed)

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        if len(ended):
            self._finished.append(slots.episodes(ended))
        if not slots.env.flat_cost or monotonic() - self._delivered_at > _DELIVERY_INTERVAL_S:
            self.flush()

    def flush(self) -> None:
        """Deliver the episodes that have finished since the last delivery."""
        if self._finished:
            finished, self._finished = self._finished, []
            self._deliver(Episodes.concatenate(finished))
        self._delivered_at = monotonic()
