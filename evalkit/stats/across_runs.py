"""Aggregates over tasks and training runs, after Agarwal et al. (2021), the paper behind rliable.

The three levels are never pooled. Episodes make a run's score, runs make a task's, and every task weighs the same,
however many runs it has. ``tasks[t][r]`` is the array of episode scores of run ``r`` on task ``t``.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from evalkit.stats.intervals import CONFIDENCE, Estimate

Tasks = Sequence[Sequence[np.ndarray]]
Level = Literal["episodes", "training runs"]

RESAMPLES = 2000
# With fewer runs per task, a bootstrap over runs gives intervals that are too narrow.
ENOUGH_RUNS = 10


def normalise(returns: np.ndarray, low: float, high: float) -> np.ndarray:
    """Returns as scores: 0 at the reference ``low`` (a random policy, say) and 1 at ``high``."""
    return (np.asarray(returns, np.float64) - low) / (high - low)


def level_covered(tasks: Tasks) -> Level:
    """Whose luck the intervals cover. One run of a task shows nothing of training's, which leaves the episodes'."""
    return "training runs" if all(len(runs) > 1 for runs in tasks) else "episodes"


def aggregates(tasks: Tasks, rng: np.random.Generator) -> dict[str, Estimate]:
    """``iqm``, ``mean`` and ``optimality_gap`` (the mean shortfall from a score of 1) of the runs' scores."""
    scores, weights = np.hstack(_resample(tasks, level_covered(tasks), rng)), _weights(tasks)
    statistics = {
        "iqm": _weighted_iqm(scores, weights),
        "mean": scores @ weights,
        "optimality_gap": np.maximum(1 - scores, 0) @ weights,
    }
    return {name: _percentiles(values, tasks) for name, values in statistics.items()}


def performance_profile(tasks: Tasks, thresholds: Sequence[float], rng: np.random.Generator) -> list[Estimate]:
    """For each threshold, the share of runs that score above it."""
    scores, weights = np.hstack(_resample(tasks, level_covered(tasks), rng)), _weights(tasks)
    return [_percentiles(np.minimum((scores > threshold) @ weights, 1), tasks) for threshold in thresholds]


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
    return _percentiles(np.mean(chances, axis=0), both)


def _resample(tasks: Tasks, level: Level, rng: np.random.Generator) -> list[np.ndarray]:
    """For each task, an array (1 + RESAMPLES, runs) of run scores, whose first row is what was observed."""
    resampled = []
    for runs in tasks:
        scores = np.array([np.mean(episodes) for episodes in runs])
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


def _percentiles(values: np.ndarray, tasks: Tasks) -> Estimate:
    if level_covered(tasks) == "episodes" and any(len(episodes) < 2 for runs in tasks for episodes in runs):
        return Estimate(float(values[0]))
    tail = (1 - CONFIDENCE) / 2
    return Estimate(float(values[0]), *np.quantile(values[1:], [tail, 1 - tail]).tolist())
