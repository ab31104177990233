"""Numbers as tables show them."""

import math
from collections.abc import Iterable

MISSING = "-"


def decimals(values: Iterable[float | None]) -> int:
    """One precision for a column: about four digits of its largest number."""
    largest = max((abs(value) for value in values if value is not None), default=0.0)
    return 1 if largest == 0 else max(1, min(8, 2 - math.floor(math.log10(largest))))


def number(value: float | None, places: int) -> str:
    """A return, or a dash for one that isn't known."""
    if value is None:
        return MISSING
    return f"{value:.3e}" if abs(value) >= 1e9 else f"{value:z.{places}f}"


def interval(low: float | None, high: float | None, places: int) -> str:
    """As in "[248.2, 265.4]"."""
    return MISSING if low is None or high is None else f"[{number(low, places)}, {number(high, places)}]"


def share(value: float | None) -> str:
    """A rate as a percentage, which is 0% or 100% only if it is exactly that."""
    if value is None:
        return MISSING
    if value in (0, 1):
        return f"{value:.0%}"
    return "<0.1%" if value < 0.001 else ">99.9%" if value > 0.999 else f"{value:.1%}"
