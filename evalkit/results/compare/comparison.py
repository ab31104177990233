"""Differences in a metric's mean, paired by seed wherever both sides provably played the same episodes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit._util.wording import counted, listed
from evalkit.metrics.summary import unseen_failures
from evalkit.results.compare.scores import Scores
from evalkit.results.env_names import in_one_spelling, is_same_env
from evalkit.results.result import env_conditions
from evalkit.results.wording import what_would_settle, with_interval
from evalkit.settings.games import swaps_seats
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.settings.parsing import dotted
from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate
from evalkit.stats.planning import size_to_settle

_REGRESSIONS_KEPT = 5
_SAME_GAME = (
    "Play both against one opponent, with the same swap_seats, env settings and seeds. Give the baseline as a "
    "checkpoint or a policy, not as a result, and it is played so. An opponent counts as another after any edit to "
    "its module, even for the sake of a policy in it."
)


class PairingError(InputError):
    """Two sides did not play the same episodes; the message says what differs."""


class Pairs(NamedTuple):
    """The episodes that two sides share, by ascending seed."""

    env_seed: np.ndarray
    baseline: np.ndarray
    candidate: np.ndarray

    @property
    def differences(self) -> np.ndarray:
        return self.candidate - self.baseline


@dataclass(frozen=True, eq=False)
class Comparison:
    """A candidate's mean less a baseline's. Without ``pairs``, ``unpaired_because`` says why.

    Attributes:
        sign: 1 if higher is better, -1 if lower is, and 0 if nobody has said.
    """

    baseline: Scores
    candidate: Scores
    difference: Estimate
    confidence: float
    pairs: Pairs | None
    unpaired_because: str | None
    sign: int = 1

    @property
    def verdict(self) -> str:
        """ "better" or "worse", or for want of a sign "higher" or "lower"; or else "too close to call"."""
        words = {1: ("better", "worse"), -1: ("worse", "better"), 0: ("higher", "lower")}[self.sign]
        return words[0] if self.difference.low > 0 else words[1] if self.difference.high < 0 else "too close to call"

    @property
    def size(self) -> int:
        """How many pairs the difference rests on, or how many values the smaller side has."""
        return len(self.pairs.env_seed) if self.pairs else min(len(self.baseline.values), len(self.candidate.values))

    @property
    def sentence(self) -> str:
        """The finding in plain words."""
        baseline, candidate, level = self.baseline.name, self.candidate.name, self.baseline.level
        sample = f"over {counted(self.size, f'paired {level}')}" if self.pairs else "unpaired"
        subject = subject_of(self.baseline.metric)
        finding = f"the difference in {subject} is {with_interval(self.difference, self.confidence)}, {sample}"
        if math.isnan(self.difference.low):
            finding += f"; an interval needs two {level} on each side"
        elif self.difference.low == self.difference.high:
            finding += f"; it never varied, but {unseen_failures(self.size)}"
        elif self.verdict == "too close to call":
            finding += f"; {what_would_settle(self._size_to_settle(), f'{level} each')}"
        if self.verdict == "too close to call":
            return f"{candidate} and {baseline} are too close to call: {finding}."
        return f"{candidate} is {self.verdict} than {baseline}: {finding}."

    @property
    def warnings(self) -> list[str]:
        """What weakens this comparison, beyond each side's own warnings."""
        names = f"{self.candidate.name} and {self.baseline.name}"
        ours, theirs, warnings = self.baseline.code, self.candidate.code, []
        if changes := [f"{n} ({ours[n]}, then {theirs[n]})" for n in ours if theirs.get(n, ours[n]) != ours[n]]:
            warnings.append(
                f"{names} were played with different code or data: {listed(changes, 10)}. If that changed the task, "
                "the difference is not the policy's. Evaluate the baseline again, or give its checkpoint."
            )
        if self.pairs is None:
            return [*warnings, f"{names} are compared unpaired: {self.unpaired_because}."]
        if self.size < max(len(self.baseline.values), len(self.candidate.values)):
            warnings.append(f"{names} are compared on the {self.size:,} seeds that they share, and on no others.")
        if self.baseline.first_obs_hash is None or self.candidate.first_obs_hash is None:
            warnings.append(f"{names} are paired by seed alone: there are no first observations to check.")
        return warnings

    def as_dict(self) -> dict[str, Any]:
        """The comparison as JSON data. What only pairing can give is None without it."""
        data = {
            "baseline": self.baseline.name,
            "candidate": self.candidate.name,
            "metric": self.baseline.metric,
            "verdict": self.verdict,
            "sentence": self.sentence,
            "difference": self.difference.value,
            "ci_low": self.difference.low,
            "ci_high": self.difference.high,
            "confidence": self.confidence,
            "intervals_cover": self.baseline.level,
            "size": self.size,
            "size_to_settle": self._size_to_settle(),
            "paired": self.pairs is not None,
            "unpaired_because": self.unpaired_because,
        }
        return plain(
            data
            | (
                _tally(self.pairs, self.sign)
                if self.pairs
                else dict.fromkeys(("wins", "losses", "ties", "regressions"))
            )
        )

    def _size_to_settle(self) -> int | None:
        undecided = self.verdict == "too close to call"
        return size_to_settle(self.difference, 0, self.size, self.confidence) if undecided else None


def compare(baseline: Scores, candidate: Scores, confidence: float = CONFIDENCE, sign: int = 1) -> Comparison:
    """Compare two sides, paired if ``pair`` allows it and otherwise as independent samples.

    Raises:
        InputError: They are of different environments, or one is of episodes and the other of training runs.
    """
    require_comparable(baseline, candidate)
    if baseline.lacks_variety and candidate.lacks_variety:
        baseline, candidate = baseline.first_alone(), candidate.first_alone()
    try:
        pairs = pair(baseline, candidate)
    except PairingError as error:
        skewed = baseline.level == "episodes"
        difference = intervals.difference_of_means(candidate.values, baseline.values, confidence, skewed=skewed)
        return Comparison(baseline, candidate, difference, confidence, None, error.message, sign)
    change = mean_change(pairs, max(baseline, candidate, key=lambda side: side.is_outcome), confidence)
    return Comparison(baseline, candidate, change, confidence, pairs, None, sign)


def mean_change(pairs: Pairs, side: Scores, confidence: float) -> Estimate:
    """``side`` tells what kind of values they are."""
    changes = pairs.differences
    if side.is_outcome:
        return intervals.share(changes, confidence, floor=-1)
    if side.is_rate:
        return intervals.paired_rates(changes[changes > 0].sum(), -changes[changes < 0].sum(), len(changes), confidence)
    return intervals.mean(changes, confidence)


def compare_all(
    baseline: Scores, candidate: Scores, confidence: float, ranking: Ranking
) -> tuple[dict[str, Any], list[str]]:
    """The comparison by what ranks as JSON data, with that of every shared metric under "metrics"; and warnings."""
    main = compare(baseline.by(ranking.metric), candidate.by(ranking.metric), confidence, ranking.sign)
    metrics, warnings = {}, main.warnings
    for name in (name for name in candidate.measured if name in baseline.measured):
        sides = baseline.by(name), candidate.by(name)
        if unlike := _unlike_definitions(*sides):
            warnings.append(f"{unlike}, so it is not compared.")
            continue
        signs = {"return": 1, "success": 1} | ({"win": 1, "loss": -1} if name in candidate.game_metrics else {})
        sign = ranking.sign if name == ranking.metric else signs.get(name, 0)
        each = compare(*sides, confidence, sign)
        means = [side.values.mean() for side in sides] if each.pairs is None else np.mean(each.pairs[1:], axis=1)
        data = each.as_dict()
        metrics[name] = plain({"baseline_mean": means[0], "candidate_mean": means[1]}) | {
            key: data[key] for key in ("difference", "ci_low", "ci_high", "verdict", "sentence")
        }
    return main.as_dict() | {"metrics": metrics}, warnings


def compare_with_best(best: Scores, other: Scores, ranked: int, ranking: Ranking) -> Comparison:
    """Compare one of ``ranked`` results with the one whose mean is best. It is tied unless the verdict is "worse".

    The best was picked from these very episodes, so any pair could have come up, and all are corrected for.
    """
    confidence = intervals.corrected(math.comb(ranked, 2))
    return compare(best.by(ranking.metric), other.by(ranking.metric), confidence, ranking.sign)


def require_comparable(baseline: Scores, candidate: Scores) -> None:
    """Refuse two sides whose difference would mean nothing."""
    ids = baseline.env.get("id"), candidate.env.get("id")
    if all(ids) and not is_same_env(baseline.env, candidate.env):
        raise InputError(
            f"{baseline.name} and {candidate.name} are of different environments: {ids[0]} and {ids[1]}",
            "Returns of different environments cannot be compared. Evaluate both policies on one.",
        )
    if baseline.level != candidate.level:
        raise InputError(
            f"{baseline.name} holds {baseline.level}, but {candidate.name} holds {candidate.level}",
            "Compare episodes with episodes, or training runs with training runs.",
        )
    if unlike := _unlike_definitions(baseline, candidate):
        raise InputError(unlike, "Evaluate both with the same settings for it.")


def _unlike_definitions(baseline: Scores, candidate: Scores) -> str:
    ours, theirs = baseline.definition, candidate.definition
    # A live function is written down with its address in memory, which says nothing.
    if None in (ours, theirs) or len({re.sub(r" at 0x\w+", "", str(each)) for each in (ours, theirs)}) == 1:
        return ""
    return f"{baseline.name} measures {baseline.metric} by {ours}, and {candidate.name} by {theirs}"


def pair(baseline: Scores, candidate: Scores) -> Pairs:
    """The episodes with the same seed on both sides.

    Raises:
        PairingError: The env settings differ, too few seeds are shared, or one seed gave different starts.
    """
    sides = baseline.game_metrics, candidate.game_metrics
    differences, swaps = [env_differences(baseline.env, candidate.env)], [swaps_seats(each) for each in sides]
    if all(sides) and swaps[0] != swaps[1]:
        differences.append(_differs("swap_seats", *(str(each).lower() for each in swaps)))
    if any(differences):
        raise PairingError("; ".join(filter(None, differences)), _SAME_GAME if "win" in (*sides[0], *sides[1]) else "")
    if baseline.env_seed is None or candidate.env_seed is None:
        raise PairingError(f"{(baseline if baseline.env_seed is None else candidate).name} has no episode seeds")
    seeds, ours, theirs = np.intersect1d(baseline.env_seed, candidate.env_seed, return_indices=True)
    # A few seeds in common by accident must not stand in for two large samples.
    smaller = min(len(baseline.values), len(candidate.values))
    if not len(seeds) or 2 * len(seeds) < smaller:
        raise PairingError(f"their seeds differ ({len(seeds):,} of {smaller:,} are shared)")
    if baseline.first_obs_hash is not None and candidate.first_obs_hash is not None:
        differing = seeds[baseline.first_obs_hash[ours] != candidate.first_obs_hash[theirs]]
        if len(differing):
            raise PairingError(
                f"the first observation differs for {len(differing):,} of {len(seeds):,} shared seeds (seed "
                f"{differing[0]} is one), so the environment has changed or ignores its seed"
            )
    return Pairs(seeds, baseline.values[ours], candidate.values[theirs])


def env_differences(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> str:
    """The env settings that both sides know and that differ, in words; "" when there are none."""
    # Only a backend whose seeds may name other episodes than Gymnasium's is stated. A table of scores states no limit.
    baseline, candidate = (
        {"backend": "gymnasium", "options": {}, "starts": {}, **env} if "time_limit" in env else env
        for env in (baseline, candidate)
    )
    both = [name for name in env_conditions(baseline) if name in candidate]
    if "id" in both and is_same_env(baseline, candidate):
        both.remove("id")
    ours, theirs = (
        _as_settings({name: in_one_spelling(plain(env[name])) for name in both}) for env in (baseline, candidate)
    )
    return "; ".join(
        "an opponent was a live object that cannot be hashed, so nothing shows that both met the same one"
        if name == "opponent.unknown"
        else _differs(name, ours.get(name, "unset"), theirs.get(name, "unset"))
        for name in sorted(ours | theirs)
        if name not in ours or name not in theirs or ours[name] != theirs[name]
    )


def _as_settings(conditions: dict[str, Any]) -> dict[str, Any]:
    """By the names that a user would set. A game's metrics follow from the rest."""
    if not (game := conditions.pop("game", None)):
        return dotted(conditions, "env.")
    own = {"agents": game["seats"][0], "possible_agents": game["agents"], "random_openings": game["random_openings"]}
    return dotted({"env": conditions | own, "opponent": game.get("opponent", {})})


def _differs(name: str, ours: Any, theirs: Any) -> str:
    return re.sub(
        r"\b([0-9a-f]{8})[0-9a-f]{56}\b", r"\1", f"{name} differs ({ours} in the baseline, {theirs} in the other)"
    )


def _tally(pairs: Pairs, sign: int) -> dict[str, Any]:
    differences = pairs.differences * (sign or 1)
    return {
        "wins": (differences > 0).sum(),
        "losses": (differences < 0).sum(),
        "ties": (differences == 0).sum(),
        "regressions": [
            {name: column[position] for name, column in pairs._asdict().items()}
            for position in np.argsort(differences, kind="stable")[:_REGRESSIONS_KEPT]
            if differences[position] < 0
        ],
    }
