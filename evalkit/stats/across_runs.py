"""Aggregates over tasks and training runs, after Agarwal et al. (2021), the paper behind rliable.

The three levels are never pooled. Episodes make a run's score, runs make a task's, and every task weighs the same,
however many runs it has. ``tasks[t][r]`` is the array of episode scores of run ``r`` on task ``t``.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from scipy import special

from evalkit.stats import intervals
from evalkit.stats.intervals import CONFIDENCE, Estimate

Tasks = Sequence[Sequence[np.ndarray]]
Level = Literal["episodes", "training runs"]

RESAMPLES = 2000
_NO_END = 1e200  # in place of infinity, which a weight of 0 would turn into NaN
# With fewer runs, one that fails now and then is easily missed, and no interval allows for that.
ENOUGH_RUNS = 10


def normalise(returns: np.ndarray, low: float, high: float) -> np.ndarray:
    """Returns as scores: 0 at the reference ``low`` (a random policy, say) and 1 at ``high``."""
    return (np.asarray(returns, np.float64) - low) / (high - low)


def level_covered(tasks: Tasks) -> Level:
    """Whose luck the intervals cover. One run of a task shows nothing of training's, which leaves the episodes'."""
    return "training runs" if all(len(runs) > 1 for runs in tasks) else "episodes"


def gap(runs: np.ndarray, reference: np.ndarray, confidence: float) -> Estimate:
    """The mean of one task's runs less that of others, with Welch's interval.

    A side with one run has no spread of its own. It is given the other's, as it would have if the two were alike.
    """
    fewer, more = sorted((runs, reference), key=len)
    if len(fewer) > 1 or len(more) == 1:
        return intervals.difference_of_means(runs, reference, confidence, skewed=False)
    error = float(more.std(ddof=1)) * math.sqrt(1 + 1 / len(more))
    return _student(float(runs.mean() - reference.mean()), error, len(more) - 1, confidence)


def aggregates(tasks: Tasks, rng: np.random.Generator, ranges: np.ndarray | None = None) -> dict[str, Estimate]:
    """``iqm``, ``mean`` and ``optimality_gap`` (the mean shortfall from a score of 1) of the runs' scores.

    ``ranges`` has each task's least and greatest possible score, or an infinity.
    """
    scores, weights = np.hstack(_resample(tasks, level_covered(tasks), rng)), _weights(tasks)
    statistics: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "iqm": lambda scores: _weighted_iqm(scores, weights),
        "mean": lambda scores: scores @ weights,
        "optimality_gap": lambda scores: np.maximum(1 - scores, 0) @ weights,
    }
    estimates = {name: _interval(statistic(scores), tasks) for name, statistic in statistics.items()}
    if level_covered(tasks) == "training runs":
        variance = _variances(tasks).sum() / len(tasks) ** 2
        estimates["mean"] = _student(estimates["mean"].value, math.sqrt(variance), _freedom(tasks))
    # Each statistic moves one way with every score, so it is at its ends when they all are.
    known = np.tile([-np.inf, np.inf], (len(tasks), 1)) if ranges is None else ranges
    ends = np.repeat(known.clip(-_NO_END, _NO_END), [len(runs) for runs in tasks], axis=0).T
    return {name: estimates[name].within(*sorted(statistic(ends))) for name, statistic in statistics.items()}


def iqm(tasks: Tasks) -> float:
    """The value of that aggregate alone."""
    return float(_weighted_iqm(np.hstack(_run_scores(tasks))[None], _weights(tasks))[0])


def performance_profile(tasks: Tasks, thresholds: Sequence[float], rng: np.random.Generator) -> list[Estimate]:
    """For each threshold, the share of runs that score above it."""
    scores, weights = np.hstack(_resample(tasks, level_covered(tasks), rng)), _weights(tasks)
    return [_interval(np.minimum((scores > threshold) @ weights, 1), tasks).within(0, 1) for threshold in thresholds]


def probability_of_improvement(tasks: Tasks, reference: Tasks, rng: np.random.Generator) -> Estimate:
    """The chance that a run of ``tasks`` beats one of ``reference`` on a random task; a tie counts half.

    Both list the same tasks in the same order. The interval covers ``level_covered([*tasks, *reference])``.
    """
    both = [*tasks, *reference]
    level = level_covered(both)
    chances = [
        np.mean([np.sign(run[:, None] - theirs).mean(axis=1) for run in ours.T], axis=0) / 2 + 0.5
        for ours, theirs in zip(_resample(tasks, level, rng), _resample(reference, level, rng), strict=True)
    ]
    if level == "episodes":
        return _interval(np.mean(chances, axis=0), both).within(0, 1)
    # Resamples of runs that all win, all win. So each task has at least the variance of a near-certain win, and
    # no number of wins proves more than those of the independent pairs.
    counts = [(len(ours), len(theirs)) for ours, theirs in zip(tasks, reference, strict=True)]
    unseen = sum(max(0, _least_variance(*each) - own.var()) for each, own in zip(counts, chances, strict=True))
    chance = _interval(np.mean(chances, axis=0), both, unseen / len(tasks) ** 2).within(0, 1)
    pairs = sum(map(min, counts))
    surest = intervals.rate(pairs, pairs).low
    return Estimate(chance.value, min(chance.low, surest), max(chance.high, 1 - surest))


def _least_variance(ours: int, theirs: int) -> float:
    """Of the share of pairs won, if its chance is Laplace's estimate after winning them all."""
    pairs = ours * theirs
    chance = (pairs + 1) / (pairs + 2)
    return chance * (1 - chance) / pairs


def _run_scores(tasks: Tasks) -> list[np.ndarray]:
    return [np.array([np.mean(episodes) for episodes in runs]) for runs in tasks]


def _variances(tasks: Tasks) -> np.ndarray:
    """Of each task's mean score."""
    return np.array([runs.var(ddof=1) / len(runs) if np.ptp(runs) else 0.0 for runs in _run_scores(tasks)])


def _freedom(tasks: Tasks) -> float:
    """Welch and Satterthwaite's degrees of freedom, which are few if one task has most of the spread."""
    variances, each = _variances(tasks), np.array([len(runs) - 1 for runs in tasks])
    return float(1 / ((variances / variances.sum()) ** 2 / each).sum() if variances.any() else each.sum())


def _student(value: float, error: float, freedom: float, confidence: float = CONFIDENCE) -> Estimate:
    reach = error * float(special.stdtrit(freedom, (1 + confidence) / 2))
    return Estimate(value, value - reach, value + reach)


def _resample(tasks: Tasks, level: Level, rng: np.random.Generator) -> list[np.ndarray]:
    """For each task, an array (1 + RESAMPLES, runs) of run scores, whose first row is what was observed."""
    resampled = []
    for runs, scores in zip(tasks, _run_scores(tasks), strict=True):
        shape = (RESAMPLES, len(runs))
        if level == "training runs":
            draws = rng.choice(scores, shape)
        else:
            # Drawing each mean from Student's t costs the same at ten episodes as at a million.
            freedom = np.array([max(len(episodes) - 1, 1) for episodes in runs])
            errors = np.array([np.std(episodes) for episodes in runs]) / np.sqrt(freedom)
            draws = scores + errors * rng.standard_t(freedom, shape)
        resampled.append(np.vstack([scores, draws]))
    return resampled


def _weights(tasks: Tasks) -> np.ndarray:
    return np.concatenate([np.full(len(runs), 1 / len(runs) / len(tasks)) for runs in tasks])


def _weighted_iqm(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # Whole runs are cut from each end, so that with equal weights this is the usual trimmed mean.
    cut = len(weights) // 4 / len(weights)
    order = np.argsort(scores, axis=1)
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=1), cut, 1 - cut), axis=1, prepend=cut)
    return (np.take_along_axis(scores, order, axis=1) * kept).sum(axis=1) / (1 - 2 * cut)


def _interval(values: np.ndarray, tasks: Tasks, unseen: float = 0.0) -> Estimate:
    """From a statistic of what was observed, and of each resample. ``unseen`` is variance that those don't show."""
    if level_covered(tasks) == "training runs":
        # Resamples of n runs have (n - 1) / n of the variance that new runs would, and their percentiles are too close.
        fewest = min(map(len, tasks))
        variance = unseen + (float(values[1:].var()) if np.ptp(values) else 0.0)
        error = math.sqrt(variance * fewest / (fewest - 1))
        # Unlike the mean, these statistics rest on a part of the runs: the IQM on half of them.
        return _student(float(values[0]), error, max(fewest - 1, _freedom(tasks) / 2))
    if any(len(episodes) < 2 for runs in tasks for episodes in runs):
        return Estimate(float(values[0]))
    tail = (1 - CONFIDENCE) / 2
    return Estimate(float(values[0]), *np.quantile(values[1:], [tail, 1 - tail]).tolist())
