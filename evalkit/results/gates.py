"""Gates: bars that a run must clear, and the verdict on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evalkit.errors import InputError
from evalkit.files import plain
from evalkit.results.comparison import PairingError, pair, require_comparable
from evalkit.results.episodes import Episodes
from evalkit.results.scores import Scores
from evalkit.results.summary import success_rate, unseen_failures
from evalkit.results.wording import counted, what_would_settle, with_interval
from evalkit.settings.gate import GateSettings, in_return_units
from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate
from evalkit.stats.planning import size_to_settle

Verdict = Literal["pass", "fail", "inconclusive"]

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 4}
_OPENINGS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
_RELATIONS = {"pass": "meets", "fail": "is below", "inconclusive": "is too close to call against"}


@dataclass(frozen=True)
class Check:
    """An estimate against the bar that it must reach.

    Attributes:
        setting: The gate setting that asked for it.
        subject: What was estimated, in words.
        origin: Where the bar comes from, if the setting is not the bar itself, and what qualifies it.
    """

    setting: str
    subject: str
    estimate: Estimate
    confidence: float
    episodes: int
    bar: float
    origin: str = ""

    def verdict(self, gate: GateSettings) -> Verdict:
        value, low, high = self.estimate
        if gate.statistic == "mean":
            low = high = value
        if low >= self.bar:
            return "pass"
        return "fail" if high < self.bar else "inconclusive"

    def clause(self, gate: GateSettings) -> str:
        verdict = self.verdict(gate)
        estimate = with_interval(self.estimate, self.confidence, self.bar)
        bar = f"the bar of {self.bar + 0:g} ({self.origin})" if self.origin else f"the bar of {self.bar + 0:.12g}"
        clause = f"{self.subject} {estimate} over {counted(self.episodes, 'episodes')} {_RELATIONS[verdict]} {bar}"
        if math.isnan(self.estimate.low):
            return f"{clause}, and one episode gives no interval"
        if verdict == "inconclusive":
            size = size_to_settle(self.estimate, self.bar, self.episodes, self.confidence)
            return f"{clause}, and {what_would_settle(size)}"
        if verdict == "pass" and self.estimate.low == self.estimate.high:
            return f"{clause}, though {unseen_failures(self.episodes)}"
        return clause


def return_bar(gate: GateSettings, env: Mapping[str, Any]) -> float | None:
    """``gate.min_return`` as a number.

    Raises:
        InputError: It is "solved", and the environment has no threshold.
    """
    if not isinstance(gate.min_return, str):
        return gate.min_return
    if env["reward_threshold"] is None:
        raise InputError(
            f"gate.min_return=solved needs a reward threshold, and {env['id']} registers none for these episodes",
            "Give gate.min_return a number. A registered threshold doesn't hold under a shorter step limit.",
        )
    return float(env["reward_threshold"])


def run_checks(
    gate: GateSettings,
    episodes: Episodes,
    env: Mapping[str, Any],
    baseline: Scores | None = None,
    confidence: float = CONFIDENCE,
) -> list[Check]:
    """A check for each bar that ``gate`` sets.

    Raises:
        InputError: The episodes cannot answer one of them.
    """
    checks = []
    if (bar := return_bar(gate, env)) is not None:
        mean = intervals.mean(episodes.returns, confidence)
        origin = "solved" if gate.min_return == "solved" else ""
        if capped := int(episodes.capped.sum()):
            origin = f"{origin}{origin and '; '}{capped:,} episodes were cut at {env['max_steps']:,} steps"
        checks.append(Check("gate.min_return", "mean return", mean, confidence, len(episodes), bar, origin))
    if gate.min_success is not None:
        rate = success_rate(episodes, confidence)
        if math.isnan(rate.value):
            raise InputError(
                f"gate.min_success needs a success flag, and no episode of {env['id']} ended with one",
                "Name the info entry with env.success_key, or the return that counts with env.success_return.",
            )
        checks.append(Check("gate.min_success", "success rate", rate, confidence, len(episodes), gate.min_success))
    if gate.max_drop is not None and baseline is not None:
        checks.append(drop_check(gate.max_drop, baseline, Scores.of_episodes("this run", episodes, env), confidence))
    return checks


def drop_check(max_drop: float | str, baseline: Scores, candidate: Scores, confidence: float = CONFIDENCE) -> Check:
    """The paired non-inferiority test.

    Raises:
        InputError: A side is a partial run, or the episodes cannot be paired.
    """
    require_comparable(baseline, candidate)
    for side in (baseline, candidate):
        require_complete(side)
    try:
        pairs = pair(baseline, candidate)
    except PairingError as error:
        raise unpairable(baseline.name, candidate.name, error.message) from error
    mean = intervals.mean(pairs.baseline).value
    origin = f"{max_drop} of the baseline's mean, {mean:g}" if isinstance(max_drop, str) else ""
    change = intervals.mean(pairs.differences, confidence)
    bar = -in_return_units(max_drop, mean)
    return Check("gate.max_drop", "change from the baseline", change, confidence, len(pairs.env_seed), bar, origin)


def require_complete(side: Scores) -> None:
    """Refuse to judge by a run that was cut short."""
    if not side.complete:
        raise InputError(
            f"{side.name} is a partial run, and a gate needs whole ones", "Repeat its command to finish it."
        )


def unpairable(baseline: str, candidate: str, reason: str) -> InputError:
    """The refusal of a relative gate whose sides did not play the same episodes."""
    return InputError(
        f"gate.max_drop needs paired episodes, and {candidate} cannot be paired with {baseline}: {reason}",
        "Evaluate both policies with the same env settings and seeds.",
    )


def judge(gate: GateSettings, checks: Sequence[Check]) -> dict[str, Any] | None:
    """The "gate" of result.json, or None without checks."""
    if not checks:
        return None
    verdict = overall(gate, checks)
    counts_as = gate.inconclusive if verdict == "inconclusive" else None
    opening = _OPENINGS[verdict]
    if counts_as:
        opening += f", counted as a {counts_as}"
    elif gate.statistic == "mean":
        opening += " on the plain mean"
    return plain(
        {
            "verdict": verdict,
            "exit_code": _EXIT_CODES[counts_as or verdict],
            "sentence": f"{opening}: {'; '.join(c.clause(gate) for c in checks if c.verdict(gate) == verdict)}.",
            "checks": [
                {
                    "setting": check.setting,
                    "verdict": check.verdict(gate),
                    "bar": check.bar,
                    "value": check.estimate.value,
                    "ci_low": check.estimate.low,
                    "ci_high": check.estimate.high,
                    "confidence": check.confidence,
                    "episodes": check.episodes,
                }
                for check in checks
            ],
        }
    )


def overall(gate: GateSettings, checks: Sequence[Check]) -> Verdict:
    """One failed check fails a gate, and a pass needs them all."""
    verdicts = {check.verdict(gate) for check in checks}
    if "fail" in verdicts:
        return "fail"
    return "inconclusive" if "inconclusive" in verdicts else "pass"
