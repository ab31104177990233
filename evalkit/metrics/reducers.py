"""How a value on each step becomes one number for the episode, with no trajectory kept."""

import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evalkit.core.episodes import LARGEST_VALUE

# Each takes what the earlier steps came to, or None, and the values of some further ones.
_FOLDS: dict[str, Callable[[Any, Sequence[float]], float]] = {
    "sum": lambda so_far, values: sum(values, so_far or 0.0),
    "min": lambda so_far, values: min(values) if so_far is None else min(so_far, *values),
    "max": lambda so_far, values: max(values) if so_far is None else max(so_far, *values),
    "last": lambda so_far, values: values[-1],
    "any": lambda so_far, values: float(bool(so_far) or any(values)),
}
VALUES_KEPT = 1024


class MetricError(Exception):
    """A step's value is unusable. The loop knows which episode that was."""


class Tally:
    """One metric of one episode. Values wait to be folded in together, which costs a fraction of one at a time."""

    def __init__(self, name: str, reducer: str) -> None:
        self._name, self._is_mean, self._fold = name, reducer == "mean", _FOLDS["sum" if reducer == "mean" else reducer]
        self._waiting = array("d")
        self._so_far: float | None = None
        self._count = 0

    def add(self, value: Any) -> None:
        self._waiting.append(value if type(value) is float else as_number(self._name, value))
        if len(self._waiting) == VALUES_KEPT:
            self.extend(())

    def extend(self, values: Sequence[float]) -> None:
        """Take in those that were added, and then these."""
        for part in filter(len, (self._waiting, values)):
            if not abs(sum(part)) <= LARGEST_VALUE:
                worst = next((each for each in part if not math.isfinite(each)), max(part, key=abs))
                raise MetricError(f"the metric {self._name} was {'NaN' if math.isnan(worst) else worst} on a step")
            self._so_far, self._count = self._fold(self._so_far, part), self._count + len(part)
        del self._waiting[:]

    def total(self) -> float:
        """NaN if no step had a value."""
        self.extend(())
        return math.nan if self._so_far is None else self._so_far / (self._count if self._is_mean else 1)


def as_number(name: str, value: Any) -> float:
    """A number of any library's, or an array that holds just one."""
    if isinstance(value, int | float | np.integer | np.floating | np.bool_):
        return float(value)
    items = np.ravel(np.array(value.tolist() if hasattr(value, "tolist") else value, object))
    if len(items) == 1 and hasattr(items[0], "__float__"):
        return float(items[0])
    part = " A key such as name.0 or name.part picks one." if len(items) > 1 or isinstance(value, dict) else ""
    raise MetricError(f"the metric {name} was {value!r:.80}, which is not a number.{part}".removesuffix("."))
