"""Gates: bars that a run must clear, and the verdict on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit._util.wording import counted
from evalkit.core.episodes import Episodes
from evalkit.metrics.summary import mean_of, unseen_failures
from evalkit.results.compare.comparison import PairingError, Pairs, pair, require_comparable
from evalkit.results.compare.scores import Scores
from evalkit.results.gates import guarantee
from evalkit.results.wording import decimals_for, what_would_settle, with_interval
from evalkit.settings.gate import Bar, GateSettings, in_return_units
from evalkit.stats import intervals
from evalkit.stats.betting import Bets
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
        bets: If it passes only by the guaranteed test. They then give the end of the interval that faces the bar.
        is_exact: The interval itself is guaranteed.
        approximate_without: The settings for want of which a sequential test is not guaranteed.
    """

    setting: str
    subject: str
    estimate: Estimate
    confidence: float
    episodes: int
    bar: float
    origin: str = ""
    direction: int = 1
    bets: Bets | None = None
    is_exact: bool = False
    approximate_without: Sequence[str] = ()

    @cached_property
    def shown(self) -> Estimate:
        """The estimate with the interval that the verdict rests on."""
        if self.bets is None:
            return self.estimate
        end = self.direction * self.bets.lower_bound()
        return self.estimate._replace(low=end) if self.direction > 0 else self.estimate._replace(high=end)

    def verdict(self, gate: GateSettings) -> Verdict:
        value, low, high = self.estimate
        if gate.statistic == "mean":
            low = high = value
        worst, best = (self.direction * (end - self.bar) for end in (low, high)[:: self.direction])
        if self.bets.show_above(self.direction * self.bar) if self.bets else worst >= 0:
            return "pass"
        return "fail" if best < 0 else "inconclusive"

    def clause(self, gate: GateSettings) -> str:
        verdict = self.verdict(gate)
        estimate = with_interval(self.estimate, self.confidence, self.bar)
        if self.bets and verdict != "fail":
            end = self.shown.low if self.direction > 0 else self.shown.high
            places = decimals_for(Estimate(self.estimate.value, *sorted((end, self.estimate.value))), self.bar)
            side = "at least" if self.direction > 0 else "at most"
            estimate = f"{self.estimate.value:.{places}f} ({side} {end:.{places}f} by the guaranteed test)"
        bar = f"the bar of {self.bar + 0:g} ({self.origin})" if self.origin else f"the bar of {self.bar + 0:.12g}"
        relation = _RELATIONS.get(verdict, "is below" if self.direction > 0 else "is above")
        clause = f"{self.subject} {estimate} over {counted(self.episodes, 'episodes')} {relation} {bar}"
        if self.bets:
            size = self.bets.size_to_show(self.direction * self.bar) if verdict == "inconclusive" else None
            return f"{clause}, and {what_would_settle(size)}" if verdict == "inconclusive" else clause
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
        guarantee.is_guaranteed(gate, bar, env, is_sequential=False)
        if not bar.against_baseline:
            level_of(bar, env)


def run_checks(
    gate: GateSettings,
    episodes: Episodes,
    env: Mapping[str, Any],
    baseline: Scores | None = None,
    looks: int | None = None,
) -> list[Check]:
    """A check for each bar that ``gate`` sets. ``looks`` is how many times episodes=auto may come to ask.

    Raises:
        InputError: The episodes cannot answer one of them.
    """
    levels = [_level_check(gate, bar, episodes, env, looks) for bar in gate.bars() if not bar.against_baseline]
    candidate = Scores.of_episodes("this run", episodes, env)
    return levels + (change_checks(gate, baseline, candidate, looks=looks) if baseline else [])


def _level_check(gate: GateSettings, bar: Bar, episodes: Episodes, env: Mapping[str, Any], looks: int | None) -> Check:
    """A metric's mean against a fixed level."""
    confidence = intervals.corrected(looks or 1)
    mean, notes = mean_of(episodes, bar.metric, confidence), ["solved"] if bar.level == "solved" else []
    is_rate = bar.metric == "success"
    if is_rate and math.isnan(mean.value):
        raise InputError(
            f"{bar.setting} needs a success flag, and no episode of {env['id']} ended with one",
            "Name the info entry with env.success_key, or the return that counts with env.success_return.",
        )
    if not is_rate and (capped := int(episodes.capped.sum())):
        notes.append(f"{capped:,} episodes were cut at {env['max_steps']:,} steps")
    subject = "success rate" if is_rate else f"mean {bar.metric}"
    check = Check(
        bar.setting, subject, mean, confidence, len(episodes), level_of(bar, env), "; ".join(notes), bar.direction
    )
    values = (episodes.success == 1).astype(float) if is_rate else episodes.named()[bar.metric]
    ends = _checked_range(gate, bar, env, looks, [("this run", values, episodes.env_seed)])
    if is_rate and not looks:
        return replace(check, is_exact=gate.statistic != "mean")
    if ends is None:
        return _approximate(check, gate, bar, env, looks)
    return replace(check, bets=guarantee.level_bets(values, ends, bar.direction, _risk(CONFIDENCE)))


def change_checks(
    gate: GateSettings, baseline: Scores, candidate: Scores, confidence: float = CONFIDENCE, looks: int | None = None
) -> list[Check]:
    """A check for each bar that is set against the baseline."""
    bars = [bar for bar in gate.bars() if bar.against_baseline]
    return [_change_check(gate, bar, baseline, candidate, confidence, looks) for bar in bars]


def _change_check(
    gate: GateSettings, bar: Bar, baseline: Scores, candidate: Scores, confidence: float, looks: int | None
) -> Check:
    """The paired non-inferiority test.

    Raises:
        InputError: A side is a partial run, or the episodes cannot be paired.
    """
    pairs, each_look = require_pairs(baseline, candidate), intervals.corrected(looks or 1, confidence)
    mean = intervals.mean(pairs.baseline).value
    origin = f"{bar.level} of the baseline's mean, {mean:g}" if isinstance(bar.level, str) else ""
    change, count = intervals.mean(pairs.differences, each_look), len(pairs.env_seed)
    level = -bar.direction * in_return_units(bar.level, mean)
    check = Check(bar.setting, "change from the baseline", change, each_look, count, level, origin, bar.direction)
    env = {**baseline.env, **candidate.env}
    sides = [(side.name, side.returns, side.env_seed) for side in (baseline, candidate)]
    if (ends := _checked_range(gate, bar, env, looks, sides)) is None:
        return _approximate(check, gate, bar, env, looks)
    return replace(check, bets=guarantee.change_bets(pairs, bar, ends, _risk(confidence)))


def _checked_range(
    gate: GateSettings, bar: Bar, env: Mapping[str, Any], looks: int | None, sides: Sequence[tuple[str, Any, Any]]
) -> guarantee.Range | None:
    """The range, if the bar is for the guaranteed test. What the user says of it is held to in any case."""
    is_guaranteed = guarantee.is_guaranteed(gate, bar, env, looks is not None)
    ends = guarantee.range_of(gate, bar.metric, env if is_guaranteed else {})
    for name, values, seeds in sides:
        guarantee.require_within(values, seeds, ends, name)
    return ends if is_guaranteed else None


def _approximate(check: Check, gate: GateSettings, bar: Bar, env: Mapping[str, Any], looks: int | None) -> Check:
    is_in_want = looks is not None and gate.statistic is None
    return replace(check, approximate_without=guarantee.missing_ends(gate, bar, env)) if is_in_want else check


def _risk(confidence: float) -> float:
    """Of a false pass, which is one side of an interval's."""
    return (1 - confidence) / 2


def require_pairs(baseline: Scores, candidate: Scores) -> Pairs:
    """Raises InputError unless a bar against the baseline can be judged on these."""
    require_comparable(baseline, candidate)
    for side in (baseline, candidate):
        require_complete(side)
    try:
        return pair(baseline, candidate)
    except PairingError as error:
        raise unpairable(baseline.name, candidate.name, error.message) from error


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
    sentence = f"{opening}: {'; '.join(c.clause(gate) for c in checks if c.verdict(gate) == verdict)}."
    if wanted := list(dict.fromkeys(name for check in checks for name in check.approximate_without)):
        sentence += (
            f" This is approximate, and can miss a rare failure: with {' and '.join(wanted)} to say how far a return "
            "can go, a pass is guaranteed."
        )
    return plain(
        {
            "verdict": verdict,
            "exit_code": _EXIT_CODES[counts_as or verdict],
            "sentence": sentence,
            "checks": [
                {
                    "setting": check.setting,
                    "verdict": check.verdict(gate),
                    "bar": check.bar,
                    "value": check.estimate.value,
                    "ci_low": check.shown.low,
                    "ci_high": check.shown.high,
                    "guaranteed": check.is_exact or check.bets is not None,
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
