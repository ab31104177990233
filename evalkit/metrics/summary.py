"""The statistics of a result's episodes, and the reasons to doubt them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from evalkit._util.errors import Notice
from evalkit._util.files import plain
from evalkit.core.episodes import UNKNOWN_SUCCESS, Episodes
from evalkit.settings.metrics import rates_among
from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate

_NONE: Mapping[str, Any] = {}
ENOUGH_EPISODES = 30
VARY = "env.random_openings=2 varies the first moves by seed, and deterministic=false samples every move."
# Cochran's rule asks for 25 * skewness**2 values before a mean is near normal. The interval corrects for skew, so
# it holds with fewer.
_EPISODES_PER_SQUARED_SKEW = 8


def summarise(
    episodes: Episodes, asked: Mapping[str, Any] = _NONE, success_rule: str = "last", env: Mapping[str, Any] = _NONE
) -> dict[str, Any]:
    """The "summary" of result.json. Whatever the episodes are too few to give is None.

    ``asked`` are the ``metrics`` settings, and ``env`` is the result's.
    """
    counts: dict[str, Any] = {"episodes": len(episodes)}
    if "game" in env:
        counts |= {"games": len(episodes) * len(env["game"]["seats"]), "distinct_episodes": episodes.distinct() or 0}
    if len(episodes) > 1 and episodes.distinct() == 1:  # repeats of one game tell nothing of any other
        episodes = episodes.select(slice(1))
    returns, rates = episodes.returns, rates_among(asked, env)
    metrics = {name: _mean_and_spread(values, name in rates) for name, values in episodes.metrics.items()}
    return plain(
        {
            **counts,
            "confidence": CONFIDENCE,
            "intervals_cover": "episodes",
            "return": {
                **_mean_and_spread(returns),
                **_entries("median", intervals.median(returns)),
                **_entries("iqm", intervals.iqm(returns)),
                **_entries("worst_10pct", intervals.worst_tenth_mean(returns)),
            },
            "length": _mean_and_spread(episodes.length),
            **_entries("success_rate", success_rate(episodes)),
            **_both_success_rates(episodes, success_rule),
            **_entries("truncation_rate", intervals.rate(int(episodes.truncated.sum()), len(episodes))),
            **({"metrics": metrics} if metrics else {}),
        }
    )


def mean_of(values: np.ndarray, is_rate: bool = False, confidence: float = CONFIDENCE) -> Estimate:
    """With the interval of a rate if the values are 0 or 1 by their nature, or are shares of games."""
    return (intervals.share if is_rate else intervals.mean)(values, confidence)


def success_rate(episodes: Episodes, confidence: float = CONFIDENCE) -> Estimate:
    """The share of episodes that succeeded; NaN when none tells.

    Some environments set their flag only on success, so beside episodes that tell, a silent one has not succeeded.
    """
    if (episodes.success == UNKNOWN_SUCCESS).all():
        return Estimate()
    return intervals.rate(int((episodes.success == 1).sum()), len(episodes), confidence)


def sample_warnings(episodes: Episodes, distinct: int | None = None) -> list[str]:
    """Why these episodes may say less than their intervals suggest. ``distinct`` is a saved game's count of them."""
    count, distinct = len(episodes), distinct or episodes.distinct()
    if count > 1 and distinct == 1:
        return [Notice("one_trajectory", f"All {count:,} episodes had the same moves, so they count as one. {VARY}")]
    known = (episodes.first_obs_hash, episodes.returns, episodes.length)
    if count > 1 and distinct is None and all(map(all_equal, known)):
        return [
            Notice(
                "one_trajectory",
                f"All {count:,} episodes are the same trajectory (one first observation, return and length), so they "
                "count as one. Check that the environment uses its reset seed, or set deterministic=false.",
            )
        ]
    warnings = return_warnings(episodes.returns)
    silent = int((episodes.success == UNKNOWN_SUCCESS).sum())
    if 0 < silent < count:
        warnings.append(
            Notice(
                "no_success_flag",
                f"{silent:,} of {count:,} episodes ended without a success flag, and count as not successful.",
            )
        )
    return warnings


def return_warnings(returns: np.ndarray) -> list[str]:
    """The part of ``sample_warnings`` that the returns alone can tell."""
    count = len(returns)
    if count < 2:
        return (
            [Notice("few_episodes", f"One episode gives no interval. Play {ENOUGH_EPISODES} episodes or more.")]
            if count
            else []
        )
    warnings: list[str] = []
    skew = intervals.skewness(returns)
    if count < ENOUGH_EPISODES:
        warnings.append(
            Notice(
                "few_episodes",
                f"{count} episodes are too few to trust: rare bad episodes are easily missed, and then the interval is "
                f"too narrow. Play {ENOUGH_EPISODES} episodes or more.",
            )
        )
    elif count < _EPISODES_PER_SQUARED_SKEW * skew**2:
        warnings.append(
            Notice(
                "few_episodes",
                f"A few extreme episodes dominate the spread (skewness {skew:.1f}), so {count:,} episodes are too few "
                "to trust the mean's interval fully. Play more episodes.",
            )
        )
    if all_equal(returns):
        warnings.append(
            Notice("no_spread", f"All {count:,} episodes returned {returns[0]:g}, but {unseen_failures(count)}.")
        )
    return warnings


def unseen_failures(count: int) -> str:
    """The rule of three as a clause: what ``count`` episodes without a failure leave open, at 95% confidence."""
    return f"a failure rarer than 3 in {count:,} may be unseen" if count > 3 else "even common failures may be unseen"


def all_equal(values: np.ndarray) -> bool:
    """Whether there are values, and no two differ."""
    return len(values) > 0 and bool((values == values[0]).all())


def _entries(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_ci_low": estimate.low, f"{name}_ci_high": estimate.high}


def _both_success_rates(episodes: Episodes, rule: str) -> dict[str, float]:
    """Nothing unless the two rules disagree on an episode."""
    other = episodes.other_success
    if other is None or np.isnan(other).any() or np.array_equal(other == 1, episodes.success == 1):
        return {}
    flags = dict(zip(("last", "any")[:: 1 if rule == "last" else -1], (episodes.success, other), strict=True))
    rates = {name: mean_of(flags[name] == 1, is_rate=True) for name in ("last", "any")}
    return _entries("success_rate_last", rates["last"]) | _entries("success_rate_any", rates["any"])


def _mean_and_spread(values: np.ndarray, is_rate: bool = False) -> dict[str, float]:
    mean = mean_of(values, is_rate)
    return {"mean": mean.value, **_spread(values), "ci_low": mean.low, "ci_high": mean.high}


def _spread(values: np.ndarray) -> dict[str, float]:
    if not len(values):
        return dict.fromkeys(("std", "min", "max"), math.nan)
    return {"std": 0.0 if all_equal(values) else values.std(), "min": values.min(), "max": values.max()}
