"""Gates: bars that a run must clear, and the verdict on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit.metrics.summary import mean_of
from evalkit.results.compare.comparison import PairingError, Pairs, mean_change, pair, require_comparable
from evalkit.results.compare.scores import Scores
from evalkit.results.gates import guarantee
from evalkit.results.gates.check import Check, NeverCheck, Verdict
from evalkit.results.numbers import decimals, number
from evalkit.settings.command import replay_of
from evalkit.settings.gate import Bar, GateSettings, as_number
from evalkit.settings.metrics import subject_of
from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate

_EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 4}
_OPENINGS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}


def level_of(bar: Bar, env: Mapping[str, Any]) -> float:
    """The level of a bar that needs no baseline, as a number.

    Raises:
        InputError: It is "solved", and the environment has no threshold.
    """
    if bar.level == "solved" and env.get("reward_threshold") is None:
        raise InputError(
            f"{bar.setting}=solved needs a reward threshold, and {env.get('id', 'a table')} registers none "
            "for these episodes",
            f"Give {bar.setting} a number. A registered threshold doesn't hold under a shorter step limit.",
        )
    return float(env["reward_threshold"] if bar.level == "solved" else bar.level)


def guaranteed_bars(gate: GateSettings, config: Mapping[str, Any], env: Mapping[str, Any], is_sequential: bool) -> int:
    """How many bars the guaranteed test will judge.

    Raises:
        InputError: The gate could not be judged. This shows before anything is played.
    """
    for bar in gate.bars():
        if not bar.against_baseline:
            level_of(bar, env)
    ranges = {bar: guarantee.known_range(Scores("", {}, env, config=config, metric=bar.metric)) for bar in gate.bars()}
    return sum(guarantee.is_guaranteed(gate, bar, known, is_sequential) for bar, known in ranges.items())


def run_checks(
    gate: GateSettings,
    candidate: Scores,
    baseline: Scores | None = None,
    confidence: float = CONFIDENCE,
    looks: int | None = None,
) -> list[Check]:
    """A check for each bar that ``gate`` sets. ``looks`` is how many times episodes=auto may come to ask.

    Raises:
        InputError: The episodes cannot answer one of them.
    """
    checks: list[Check] = []
    each_look, risk = intervals.corrected(looks or 1, confidence), (1 - confidence) / 2
    for bar in gate.bars():
        require_complete(candidate)
        sides = [candidate.by(bar.metric, bar.setting)]
        if bar.against_baseline:
            assert baseline is not None
            sides.append(baseline.by(bar.metric, bar.setting))
        pairs = require_pairs(sides[1], sides[0], bar.setting) if bar.against_baseline else None
        check = _change_check(bar, pairs, sides[0], each_look) if pairs else _level_check(bar, sides[0], each_look)
        known = guarantee.known_range(replace(sides[0], env={**sides[-1].env, **sides[0].env}))
        is_guaranteed = guarantee.is_guaranteed(gate, bar, known, looks is not None)
        # What the user says of the range is held to in any case.
        ends = guarantee.range_of(gate, bar.metric, known if is_guaranteed else guarantee.UNBOUNDED)
        for side in sides:
            guarantee.require_within(side, ends)
        is_binary = sides[0].is_rate and not sides[0].is_share
        if candidate.lacks_variety:
            check = replace(check, estimate=Estimate(check.estimate.value), is_exact=False, lacks_variety=True)
        elif is_binary and not pairs and not looks and gate.statistic != "mean":
            check = replace(check, is_exact=True)
        elif is_guaranteed and pairs:
            check = replace(check, bets=guarantee.change_bets(pairs, bar, ends, risk))
        elif is_guaranteed:
            check = replace(check, bets=guarantee.level_bets(sides[0].values, ends, bar.direction, risk))
        elif looks and gate.statistic is None and not bar.in_every_episode:
            check = replace(check, approximate_without=guarantee.missing_ends(gate, bar, known))
        checks.append(check)
    return checks


def _level_check(bar: Bar, scores: Scores, confidence: float) -> Check:
    count = len(scores.values)
    if bar.in_every_episode:
        share = intervals.rate(int(np.count_nonzero(scores.values)), count, confidence)
        return NeverCheck(bar, bar.metric, share, confidence, count, 0.0, is_exact=True, scores=scores)
    notes = ["solved"] if bar.level == "solved" else []
    if scores.capped and bar.metric != "success":
        notes.append(f"{scores.capped:,} episodes were cut at {scores.env['max_steps']:,} steps")
    mean = mean_of(scores.values, scores.is_rate, confidence)
    return Check(bar, subject_of(bar.metric), mean, confidence, count, level_of(bar, scores.env), "; ".join(notes))


def _change_check(bar: Bar, pairs: Pairs, scores: Scores, confidence: float) -> Check:
    """The paired non-inferiority test."""
    mean = intervals.mean(pairs.baseline).value
    origin = (
        f"{bar.level} of the baseline's mean, {number(mean, decimals([mean]))}" if isinstance(bar.level, str) else ""
    )
    subject = "change from the baseline" if bar.metric == "return" else f"change in {bar.metric} from the baseline"
    change, level = mean_change(pairs, scores, confidence), -bar.direction * as_number(bar.level, mean)
    return Check(bar, subject, change, confidence, len(pairs.env_seed), level, origin)


def require_pairs(baseline: Scores, candidate: Scores, setting: str) -> Pairs:
    """Raises InputError unless a bar against the baseline can be judged on these."""
    require_comparable(baseline, candidate)
    require_complete(baseline)
    try:
        return pair(baseline, candidate)
    except PairingError as error:
        raise InputError(
            f"{setting} needs paired episodes, and {candidate.name} cannot be paired with {baseline.name}: "
            f"{error.message}",
            error.hint or "Evaluate both policies with the same env settings and seeds.",
        ) from error


def require_complete(side: Scores) -> None:
    """Refuse to judge by a run that was cut short."""
    if not side.complete:
        raise InputError(
            f"{side.name} is a partial run, and a gate needs whole ones", "Repeat its command to finish it."
        )


def judge(gate: GateSettings, checks: Sequence[Check]) -> dict[str, Any] | None:
    """The "gate" of result.json, or None without checks."""
    if not checks:
        return None
    verdict = overall(gate, checks)
    counts_as = gate.inconclusive if verdict == "inconclusive" else None
    counts_as = None if counts_as == "pass" and checks[0].lacks_variety else counts_as
    opening = _OPENINGS[verdict]
    if counts_as:
        opening += f", counted as a {counts_as}"
    elif gate.statistic == "mean":
        opening += " on the plain mean"
    sentence = f"{opening}: {'; '.join(c.clause(gate) for c in checks if c.verdict(gate) == verdict)}."
    if wanted := list(dict.fromkeys(name for check in checks for name in check.approximate_without)):
        sentence += (
            f" This is approximate, and can miss a rare failure: with {' and '.join(wanted)} to say how far an episode "
            "can go, a pass is guaranteed."
        )
    breaches = [check for check in checks if isinstance(check, NeverCheck) and check.env_seed is not None]
    replays = [replay_of(check.scores.config, check.env_seed) for check in breaches if check.scores.stands_alone]
    return plain(
        {
            "verdict": verdict,
            "exit_code": _EXIT_CODES[counts_as or verdict],
            "sentence": sentence,
            **({"replay": replays[0]} if replays and replays[0] else {}),
            "checks": [check.as_dict(gate) for check in checks],
        }
    )


def overall(gate: GateSettings, checks: Sequence[Check]) -> Verdict:
    """One failed check fails a gate, and a pass needs them all."""
    verdicts = {check.verdict(gate) for check in checks}
    if "fail" in verdicts:
        return "fail"
    return "inconclusive" if "inconclusive" in verdicts else "pass"
