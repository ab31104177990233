"""Gates: bars that a run must clear, and the verdict on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit._util.wording import counted
from evalkit.core.episodes import Episodes
from evalkit.metrics.summary import mean_of, unseen_failures
from evalkit.results.compare.comparison import PairingError, pair, require_comparable
from evalkit.results.compare.scores import Scores
from evalkit.results.wording import what_would_settle, with_interval
from evalkit.settings.gate import Bar, GateSettings, in_return_units
from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate
from evalkit.stats.planning import size_to_settle

Verdict = Literal["pass", "fail", "inconclusive"]

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 4}
_OPENINGS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
_RELATIONS = {"pass": "meets", "inconclusive": "is too close to call against"}


@dataclass(frozen=True)
class Check:
    """An estimate against the bar that it must reach.

    Attributes:
        setting: The gate setting that asked for it.
        subject: What was estimated, in words.
        origin: Where the bar comes from, if the setting is not the bar itself, and what qualifies it.
        direction: As in ``Bar``.
    """

    setting: str
    subject: str
    estimate: Estimate
    confidence: float
    episodes: int
    bar: float
    origin: str = ""
    direction: int = 1

    def verdict(self, gate: GateSettings) -> Verdict:
        value, low, high = self.estimate
        if gate.statistic == "mean":
            low = high = value
        worst, best = (self.direction * (end - self.bar) for end in (low, high)[:: self.direction])
        if worst >= 0:
            return "pass"
        return "fail" if best < 0 else "inconclusive"

    def clause(self, gate: GateSettings) -> str:
        verdict = self.verdict(gate)
        estimate = with_interval(self.estimate, self.confidence, self.bar)
        bar = f"the bar of {self.bar + 0:g} ({self.origin})" if self.origin else f"the bar of {self.bar + 0:.12g}"
        relation = _RELATIONS.get(verdict, "is below" if self.direction > 0 else "is above")
        clause = f"{self.subject} {estimate} over {counted(self.episodes, 'episodes')} {relation} {bar}"
        if math.isnan(self.estimate.low):
            return f"{clause}, and one episode gives no interval"
        if verdict == "inconclusive":
            size = size_to_settle(self.estimate, self.bar, self.episodes, self.confidence)
            return f"{clause}, and {what_would_settle(size)}"
        if verdict == "pass" and self.estimate.low == self.estimate.high:
            return f"{clause}, though {unseen_failures(self.episodes)}"
        return clause


def level_of(bar: Bar, env: Mapping[str, Any]) -> float:
    """The level of a bar that needs no baseline, as a number.

    Raises:
        InputError: It is "solved", and the environment has no threshold.
    """
    if bar.level == "solved" and env["reward_threshold"] is None:
        raise InputError(
            f"{bar.setting}=solved needs a reward threshold, and {env['id']} registers none for these episodes",
            f"Give {bar.setting} a number. A registered threshold doesn't hold under a shorter step limit.",
        )
    return float(env["reward_threshold"] if bar.level == "solved" else bar.level)


def require_judgeable(gate: GateSettings, env: Mapping[str, Any]) -> None:
    """Refuse, before anything is played, a gate that could not be judged."""
    for bar in gate.bars():
        if not bar.against_baseline:
            level_of(bar, env)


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
    for bar in gate.bars():
        if not bar.against_baseline:
            checks.append(level_check(bar, episodes, env, confidence))
        elif baseline is not None:
            checks.append(change_check(bar, baseline, Scores.of_episodes("this run", episodes, env), confidence))
    return checks


def level_check(bar: Bar, episodes: Episodes, env: Mapping[str, Any], confidence: float = CONFIDENCE) -> Check:
    """A metric's mean against a fixed level."""
    mean, notes = mean_of(episodes, bar.metric, confidence), ["solved"] if bar.level == "solved" else []
    if bar.metric == "success" and math.isnan(mean.value):
        raise InputError(
            f"{bar.setting} needs a success flag, and no episode of {env['id']} ended with one",
            "Name the info entry with env.success_key, or the return that counts with env.success_return.",
        )
    if bar.metric != "success" and (capped := int(episodes.capped.sum())):
        notes.append(f"{capped:,} episodes were cut at {env['max_steps']:,} steps")
    subject = "success rate" if bar.metric == "success" else f"mean {bar.metric}"
    level = level_of(bar, env)
    return Check(bar.setting, subject, mean, confidence, len(episodes), level, "; ".join(notes), bar.direction)


def change_checks(
    gate: GateSettings, baseline: Scores, candidate: Scores, confidence: float = CONFIDENCE
) -> list[Check]:
    """A check for each bar that is set against the baseline."""
    return [change_check(bar, baseline, candidate, confidence) for bar in gate.bars() if bar.against_baseline]


def change_check(bar: Bar, baseline: Scores, candidate: Scores, confidence: float = CONFIDENCE) -> Check:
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
    origin = f"{bar.level} of the baseline's mean, {mean:g}" if isinstance(bar.level, str) else ""
    change, count = intervals.mean(pairs.differences, confidence), len(pairs.env_seed)
    level = -bar.direction * in_return_units(bar.level, mean)
    return Check(bar.setting, "change from the baseline", change, confidence, count, level, origin, bar.direction)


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
