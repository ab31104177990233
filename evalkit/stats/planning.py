"""How many episodes to play."""

import math

from scipy import special

from evalkit.stats.intervals import CONFIDENCE, Estimate

_POWER = 0.8


def looks(first: int, cap: int, growth: float = 2) -> list[int]:
    """The sample sizes at which a sequential test may stop: ``first``, each ``growth`` times the last, and ``cap``.

    They are fixed before any episode is seen, so intervals at ``corrected(len(looks))`` hold at all of them at once.
    """
    sizes = [min(first, cap)]
    while sizes[-1] < cap:
        sizes.append(min(math.ceil(sizes[-1] * growth), cap))
    return sizes


def size_to_settle(estimate: Estimate, bar: float, size: int, confidence: float = CONFIDENCE) -> int | None:
    """About how large a sample would put the interval on one side of ``bar``, four times in five.

    It takes the gap seen in ``size`` values for the true one. None when there is no gap or no interval.
    """
    gap = estimate.value - bar
    reach = estimate.value - estimate.low if gap > 0 else estimate.high - estimate.value
    if gap == 0 or math.isnan(reach):
        return None
    needed = size * (reach / gap * (1 + special.ndtri(_POWER) / special.ndtri((1 + confidence) / 2))) ** 2
    return int(float(f"{math.ceil(needed):.2g}"))
