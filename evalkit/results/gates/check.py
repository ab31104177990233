"""One bar, the evidence on it, and both in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from evalkit._util.wording import counted
from evalkit.metrics.summary import unseen_failures
from evalkit.results.compare.scores import Scores
from evalkit.results.wording import decimals_for, how_rare, what_would_settle, with_interval
from evalkit.settings.gate import Bar, GateSettings
from evalkit.stats.betting import Bets
from evalkit.stats.intervals import Estimate
from evalkit.stats.planning import size_to_settle

Verdict = Literal["pass", "fail", "inconclusive"]

_RELATIONS = {"pass": "meets", "inconclusive": "is too close to call against"}


@dataclass(frozen=True)
class Check:
    """An estimate against the level that it must reach.

    Attributes:
        subject: What was estimated, in words.
        origin: Where the level comes from, if the setting is not the level itself, and what qualifies it.
        bets: If it passes only by the guaranteed test. They then give the end of the interval that faces the bar.
        is_exact: The interval itself is guaranteed.
        approximate_without: The settings for want of which a sequential test is not guaranteed.
        lacks_variety: As for ``Scores``. It then cannot pass.
    """

    bar: Bar
    subject: str
    estimate: Estimate
    confidence: float
    episodes: int
    level: float
    origin: str = ""
    bets: Bets | None = None
    is_exact: bool = False
    approximate_without: Sequence[str] = ()
    lacks_variety: bool = False

    @cached_property
    def shown(self) -> Estimate:
        """The estimate with the interval that the verdict rests on."""
        if self.bets is None:
            return self.estimate
        end = self.bar.direction * self.bets.lower_bound()
        return self.estimate._replace(low=end) if self.bar.direction > 0 else self.estimate._replace(high=end)

    def verdict(self, gate: GateSettings) -> Verdict:
        (value, low, high), direction = self.estimate, self.bar.direction
        if self.lacks_variety:
            return "fail" if gate.statistic == "mean" and direction * (value - self.level) < 0 else "inconclusive"
        if gate.statistic == "mean":
            low = high = value
        worst, best = (direction * (end - self.level) for end in (low, high)[::direction])
        if self.bets.show_above(direction * self.level) if self.bets else worst >= 0:
            return "pass"
        return "fail" if best < 0 else "inconclusive"

    def clause(self, gate: GateSettings) -> str:
        verdict, direction, level = self.verdict(gate), self.bar.direction, self.level + 0
        if self.lacks_variety:
            how = f"is {self.estimate.value:.6g} against the bar of {level:.6g}"
            return f"{self.subject} {how}, but without variety among the episodes no gate passes"
        estimate = with_interval(self.estimate, self.confidence, level)
        if self.bets and verdict != "fail":
            value, end = self.estimate.value, self.shown.low if direction > 0 else self.shown.high
            places = decimals_for(Estimate(value, *sorted((end, value))), level)
            side = "at least" if direction > 0 else "at most"
            estimate = f"{value:.{places}f} ({side} {end:.{places}f} by the guaranteed test)"
        shown = level  # one that the user typed is shown as typed
        if level and self.bar.against_baseline and isinstance(self.bar.level, str):
            shown = round(level, max(decimals_for(self.estimate, level), 1 - math.floor(math.log10(abs(level)))))
        bar = f"the bar of {shown:.12g}" + (f" ({self.origin})" if self.origin else "")
        relation = _RELATIONS.get(verdict, "is below" if direction > 0 else "is above")
        clause = f"{self.subject} {estimate} over {counted(self.episodes, 'episodes')} {relation} {bar}"
        if self.bets and verdict == "inconclusive":
            return f"{clause}, and {what_would_settle(self.bets.size_to_show(direction * level))}"
        if self.bets:
            return clause
        if math.isnan(self.estimate.low):
            return f"{clause}, and one episode gives no interval"
        if verdict == "inconclusive":
            size = size_to_settle(self.estimate, level, self.episodes, self.confidence)
            return f"{clause}, and {what_would_settle(size)}"
        if verdict == "pass" and self.estimate.low == self.estimate.high:
            return f"{clause}, though {unseen_failures(self.episodes)}"
        return clause

    def as_dict(self, gate: GateSettings) -> dict[str, Any]:
        return {
            "setting": self.bar.setting,
            "metric": self.bar.metric,
            "verdict": self.verdict(gate),
            "bar": self.level,
            "value": self.estimate.value,
            "ci_low": self.shown.low,
            "ci_high": self.shown.high,
            "guaranteed": self.is_exact or self.bets is not None,
            "confidence": self.confidence,
            "episodes": self.episodes,
        }


@dataclass(frozen=True, kw_only=True)
class NeverCheck(Check):
    """Its estimate is the share of episodes in which the metric is not 0."""

    scores: Scores

    @cached_property
    def breaches(self) -> np.ndarray:
        return np.flatnonzero(self.scores.values)

    @property
    def env_seed(self) -> int | None:
        """Of the first breach, if known."""
        seeds = self.scores.env_seed
        return int(seeds[self.breaches[0]]) if len(self.breaches) and seeds is not None else None

    def verdict(self, gate: GateSettings) -> Verdict:
        return "fail" if len(self.breaches) else "inconclusive" if self.lacks_variety else "pass"

    def clause(self, gate: GateSettings) -> str:
        sample = counted(self.episodes, self.scores.level)
        if not len(self.breaches) and self.lacks_variety:
            return super().clause(gate)
        if not len(self.breaches):
            return f"{self.subject} is 0 in all {sample}, though it {how_rare(self.episodes)}"
        first = self.breaches[0]
        where = f"episode {first}" + ("" if self.env_seed is None else f" (env_seed {self.env_seed})")
        others = f"and not 0 in {len(self.breaches):,} of {sample}"
        return f"{self.subject} is {self.scores.values[first]:g} in {where}, {others}"

    def as_dict(self, gate: GateSettings) -> dict[str, Any]:
        return super().as_dict(gate) | {"env_seed": self.env_seed}
