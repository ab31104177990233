"""Learning curves over an experiment's runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evalkit.results.experiments.aggregates import Scale, rng
from evalkit.results.experiments.experiment import TrainingRun
from evalkit.results.experiments.selection import Selection
from evalkit.results.sweep import estimate_in
from evalkit.stats import across_runs, intervals
from evalkit.stats.intervals import Estimate

_MOST_STEPS, _MOST_RESAMPLED_STEPS = 200, 30
_ENOUGH_FOR_INTERVALS = 5

_Line = tuple[np.ndarray, np.ndarray]
"""One run's steps, in ascending order, and its value at each."""


class Curve(NamedTuple):
    steps: np.ndarray
    estimates: list[Estimate]


class Curves:
    """A curve spans the steps that all its runs reach, or it would rise as the weaker ones drop out.

    Between its own checkpoints, a run is taken to move in a straight line.

    Attributes:
        has_intervals: The bands are 95% intervals. Those of very few runs would fill the figure and hide the lines,
            so there they span the runs themselves.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._lines: dict[tuple[str, str], list[_Line]] = defaultdict(list)
        for run in selection.experiment.runs:
            if len((line := _line(run, selection.ranking.metric))[0]) > 1:
                self._lines[run.task, run.method].append(line)
        self.has_intervals = all(len(lines) >= _ENOUGH_FOR_INTERVALS for lines in self._lines.values())

    def on_task(self, task: str, method: str) -> Curve | None:
        """The mean over runs."""
        lines = self._lines[task, method]
        if not len(steps := _shared_steps(lines, _MOST_STEPS)):
            return None
        if not self.has_intervals:
            return Curve(steps, [Estimate(at.mean(), at.min(), at.max()) for at in _at(steps, lines)])
        means = [intervals.mean(values, skewed=False) for values in _at(steps, lines)]
        return Curve(steps, [mean.within(*self._selection.ends(task)) for mean in means])

    def across_tasks(self, scale: Scale, method: str) -> Curve | None:
        """The interquartile mean of the scores."""
        tasks = [self._lines[task, method] for task in scale.tasks]
        steps = _shared_steps([line for lines in tasks for line in lines], _MOST_RESAMPLED_STEPS)
        if not all(tasks) or not len(steps):
            return None
        by_step = zip(*(_at(steps, lines) for lines in tasks), strict=True)
        scores = (scale.scores([*at]) for at in by_step)
        if not self.has_intervals:
            return Curve(steps, [Estimate(across_runs.iqm(at), *_between_runs(at)) for at in scores])
        return Curve(steps, [across_runs.aggregates(at, rng(), scale.ranges)["iqm"] for at in scores])


def _between_runs(tasks: across_runs.Tasks) -> list[float]:
    """The interquartile mean if every run scored as its task's lowest, and as its highest."""
    return [across_runs.iqm([[end(runs, axis=0)] * len(runs) for runs in tasks]) for end in (np.min, np.max)]


def _line(run: TrainingRun, metric: str) -> _Line:
    """Checkpoints of one step, such as the last and a copy that is called final, count as their mean."""
    known = [(p["step"], mean["mean"]) for p in run.points if p["step"] is not None if (mean := estimate_in(p, metric))]
    steps, which = np.unique([step for step, _ in known], return_inverse=True)
    return steps, np.bincount(which, [value for _, value in known]) / np.bincount(which)


def _shared_steps(lines: Sequence[_Line], most: int) -> np.ndarray:
    if not lines:
        return np.array([])
    first, last = max(steps[0] for steps, _ in lines), min(steps[-1] for steps, _ in lines)
    every = np.unique(np.concatenate([steps for steps, _ in lines]))
    shared = every[(first <= every) & (every <= last)]
    return shared[np.linspace(0, len(shared) - 1, min(most, len(shared))).round().astype(int)]


def _at(steps: np.ndarray, lines: Sequence[_Line]) -> np.ndarray:
    """An array (steps, runs)."""
    return np.array([np.interp(steps, *line) for line in lines]).T
