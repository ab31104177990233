"""Numbers as the sentences of comparisons and gates give them."""

import math

from evalkit.settings.gate import MAX_EPISODES
from evalkit.stats.intervals import CONFIDENCE, Estimate

_MOST_DECIMALS = 12


def decimals_for(estimate: Estimate, bar: float = 0.0) -> int:
    """Enough decimals to show the interval's width, and on which side of ``bar`` each of its numbers lies."""
    known = [number for number in estimate if math.isfinite(number)]
    scale = (estimate.high - estimate.low if len(known) == 3 else 0) or abs(known[0] if known else 0) or 1
    decimals = max(1, 1 - math.floor(math.log10(scale)))
    while decimals < _MOST_DECIMALS and any(n != bar and round(n, decimals) == round(bar, decimals) for n in known):
        decimals += 1
    return decimals


def with_interval(estimate: Estimate, confidence: float, bar: float = 0.0) -> str:
    """As in "5.5 (95% interval -5.9 to 16.9)"."""
    value, low, high = (f"{number:.{decimals_for(estimate, bar)}f}" for number in estimate)
    return value if math.isnan(estimate.low) else f"{value} ({percent(confidence)} interval {low} to {high})"


def percent(confidence: float) -> str:
    """A confidence level, never rounded up to 100%."""
    return f"{round(100 * confidence, max(1, 1 - math.floor(math.log10(100 * (1 - confidence))))):.10g}%"


def how_rare(episodes: int) -> str:
    """The exact one-sided bound on the share of something that none of these episodes had."""
    rate = 1 - (1 - CONFIDENCE) ** (1 / episodes)
    odds = f"about 1 in {max(1, round(1 / rate)):,}, at 95% confidence"
    return f"could still occur in up to {round(100 * rate, 1 - math.floor(math.log10(100 * rate))):g}% of them ({odds})"


def what_would_settle(size: int | None, things: str = "episodes") -> str:
    """A clause for ``planning.size_to_settle``'s answer."""
    if size is None or size > MAX_EPISODES:
        return f"even {MAX_EPISODES:,} {things} may not settle it"
    return f"about {size:,} {things} would settle it"
