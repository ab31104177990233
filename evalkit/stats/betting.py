"""A test of a mean that holds for any distribution with a known floor, however often it is looked at.

Stake a fixed share of your wealth, value after value, on each being above the bar. Unless the true mean is, the game is
at best fair, and wealth ever grows 40-fold with a chance of at most 1 in 40 (Ville's inequality). Nobody knows the best
share beforehand, so the wealth is split among several. See Waudby-Smith and Ramdas, "Estimating means of bounded random
variables by betting".
"""

import math

import numpy as np

# Bold ones win soonest on values that hardly vary, and timid ones on those that often lie at the floor.
_SHARES = np.array([1, 0.9, 0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01])
_HALVINGS = 50


class Bets:
    """On ``values``, none of which can lie below ``floor``. ``risk`` is the chance of a false claim."""

    def __init__(self, values: np.ndarray, floor: float, risk: float) -> None:
        self._heights, self._counts = np.unique(np.maximum(values - floor, 0), return_counts=True)
        self._floor, self._needed = floor, math.log(len(_SHARES) / risk)

    def show_above(self, bar: float) -> bool:
        """Whether the true mean is shown to be at least ``bar``."""
        return bar <= self._floor or bool(np.logaddexp.reduce(self._log_wealth(bar)) >= self._needed)

    def lower_bound(self) -> float:
        """The highest bar that is shown."""
        low, high = self._floor, self._floor + float(self._heights.max(initial=0))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.show_above(middle) else (low, middle)
        return low

    def size_to_show(self, bar: float) -> int | None:
        """About how many values like these would show it. None if no number would."""
        rates, size = self._log_wealth(bar) / self._counts.sum(), float(self._counts.sum())
        if rates.max() <= 0:
            return None
        while np.logaddexp.reduce(rates * size) < self._needed:
            size *= 1.02
        digit = 10 ** max(0, math.floor(math.log10(size)) - 1)
        return int(math.ceil(size / digit) * digit)

    def _log_wealth(self, bar: float) -> np.ndarray:
        gains = self._heights / (bar - self._floor) - 1
        with np.errstate(divide="ignore"):  # the boldest bet can lose all
            return (np.log1p(_SHARES[:, None] * gains) * self._counts).sum(axis=1)
