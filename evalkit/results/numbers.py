"""Numbers as tables show them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MISSING = "-"

Data = Mapping[str, Any]
"""A part of a result or a summary."""


def decimals(values: Iterable[float | None]) -> int:
    """One precision for a column: about four digits of its largest number."""
    largest = max((abs(value) for value in values if value is not None), default=0.0)
    return 1 if largest == 0 else max(1, min(8, 2 - math.floor(math.log10(largest))))


def decimals_of(estimates: Sequence[Data]) -> int:
    """One precision for a column of means, with up to two more digits where an interval would seem to have no width."""
    places = decimals(each["mean"] for each in estimates)
    widths = [each["ci_high"] - each["ci_low"] for each in estimates if each["ci_low"] is not None]
    return min(places + 2, max([places, *(-math.floor(math.log10(width)) for width in widths if width)]))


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


def cells(estimate: Data, places: int, key: str = "value") -> list[str]:
    """An estimate and its interval."""
    return [number(estimate[key], places), interval(estimate["ci_low"], estimate["ci_high"], places)]


def side_by_side(written: Iterable[str]) -> str:
    """An estimate's cells, for a sentence."""
    return " ".join(cell for cell in written if cell != MISSING)


def mean_in_words(point: Data) -> str:
    """A mean and its interval, for a sentence."""
    return side_by_side(cells(point, decimals_of([point]), "mean"))


def whole(count: int | None) -> str:
    """A count, or a dash for one that isn't known."""
    return MISSING if count is None else f"{count:,}"
