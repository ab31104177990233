"""How a value on each step becomes one number for the episode, with no trajectory kept."""

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from evalkit.core.episodes import COLUMNS


class Reducer(NamedTuple):
    """``fold(xp, so_far, value)`` takes one more step into account. ``xp`` is NumPy or torch."""

    start: float
    fold: Callable[[ModuleType, Any, Any], Any]
    per_step: bool = False


REDUCERS = {
    "sum": Reducer(0.0, lambda xp, so_far, value: so_far + value),
    "mean": Reducer(0.0, lambda xp, so_far, value: so_far + value, per_step=True),
    "min": Reducer(math.inf, lambda xp, so_far, value: xp.minimum(so_far, value)),
    "max": Reducer(-math.inf, lambda xp, so_far, value: xp.maximum(so_far, value)),
    "last": Reducer(0.0, lambda xp, so_far, value: value),
    "any": Reducer(0.0, lambda xp, so_far, value: xp.maximum(so_far, xp.sign(xp.abs(value)))),
}


class Tally:
    """The metrics of the episodes in each slot, so far.

    Args:
        metrics: The name of each one's reducer.
        to_array: Makes an array of the kind that the measures are.
    """

    def __init__(self, metrics: Mapping[str, str], slots: int, to_array: Callable[[np.ndarray], Any]) -> None:
        if taken := metrics.keys() & COLUMNS:
            raise ValueError(f"every episode has a {taken.pop()} already, so no metric can have that name")
        self._reducers = {name: REDUCERS[reducer] for name, reducer in metrics.items()}
        self._values = {name: to_array(np.zeros(slots)) for name in metrics}

    def begin(self, rows: Any) -> None:
        for name, reducer in self._reducers.items():
            self._values[name][rows] = reducer.start

    def add(self, xp: ModuleType, rows: Any, measures: Any, running: Any) -> None:
        """Take in one step's ``measures`` [rows, metrics], in place. One that is not finite spoils its metric."""
        for column, (name, reducer) in enumerate(self._reducers.items()):
            so_far, value = self._values[name][rows], measures[:, column]
            sound = xp.isfinite(value) & ~xp.isnan(so_far)
            folded = xp.where(sound, reducer.fold(xp, so_far, value), math.nan)
            self._values[name][rows] = xp.where(running, folded, so_far)

    def totals(self, rows: Any, length: Any) -> dict[str, Any]:
        """Each metric of the episodes that ended in ``rows`` after ``length`` steps."""
        return {
            name: self._values[name][rows] / length if reducer.per_step else self._values[name][rows]
            for name, reducer in self._reducers.items()
        }
