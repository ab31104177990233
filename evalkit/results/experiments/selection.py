"""One number for each run of an experiment, and the table of task by method that they make."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import plain
from evalkit._util.wording import counted, listed
from evalkit.results.experiments.experiment import Experiment, TrainingRun, what_is_missing
from evalkit.results.numbers import Data
from evalkit.results.sweep import estimate_in, range_of
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.settings.parsing import require
from evalkit.stats import across_runs, intervals
from evalkit.stats.intervals import Estimate


@dataclass(frozen=True)
class Selection:
    """Each run's last checkpoint, or its best as scored on fresh seeds, by one metric.

    Attributes:
        chosen: By task and method, the estimate of the metric for each run that has one.
        warnings: What is missing or was left out.
    """

    experiment: Experiment
    select: str
    ranking: Ranking
    chosen: dict[tuple[str, str], list[Data]]
    warnings: list[str]

    @cached_property
    def tasks(self) -> list[str]:
        scored = {task for task, _ in self.chosen}
        return [task for task in self.experiment.tasks if task in scored]

    @cached_property
    def methods(self) -> list[str]:
        scored = {method for _, method in self.chosen}
        return [method for method in self.experiment.methods if method in scored]

    @property
    def covers(self) -> across_runs.Level:
        """Whose luck the table's intervals cover."""
        return "training runs" if any(len(runs) > 1 for runs in self.chosen.values()) else "episodes"

    @property
    def measured(self) -> str:
        """What the table's numbers are, in words."""
        (metric, sign), runs = self.ranking, [run for runs in self.chosen.values() for run in runs]
        said = subject_of(metric) + ("" if sign > 0 else " (lower is better)")
        if self.select == "best":
            by = Ranking.of(self.experiment.chosen_by or metric).metric
            said += f" of each run's best checkpoint{f' by {by}' * (by != metric)}, scored again on fresh seeds"
        elif any(len(run.points) > 1 for run in self.experiment.runs):
            said += " of each run's last checkpoint"
        if len(episodes := {run["episodes"] for run in runs}) == 1 and None not in episodes:
            said += f", over {counted(episodes.pop(), 'episodes')}"
        return said[0].upper() + said[1:]

    def values(self, task: str, method: str) -> np.ndarray:
        return np.array([run["mean"] for run in self.chosen[task, method]])

    def ends(self, task: str) -> tuple[float, float]:
        """The least and the most that the metric can be."""
        return range_of(self.ranking.metric, self.experiment.tasks[task].return_range)

    @cached_property
    def table(self) -> list[dict[str, Any]]:
        """A cell for each task and method that has runs. It is ``tied_with_best`` unless it is shown to be worse."""
        return [plain(cell) for task in self.tasks for cell in self._cells(task)]

    def _cells(self, task: str) -> Iterator[dict[str, Any]]:
        means = {method: self._mean(task, method) for method in self.methods if (task, method) in self.chosen}
        best = max(means, key=lambda method: self.ranking.sign * means[method].value)
        for method, mean in means.items():
            yield {
                "env": task,
                "method": method,
                "runs": len(self.chosen[task, method]),
                **dict(zip(("mean", "ci_low", "ci_high"), mean, strict=True)),
                "best": mean.value == means[best].value,
                "tied_with_best": not self._is_behind(task, method, best, len(means) - 1),
            }

    def _mean(self, task: str, method: str) -> Estimate:
        if self.covers == "episodes":
            return Estimate(
                *np.array([self.chosen[task, method][0][key] for key in ("mean", "ci_low", "ci_high")], float)
            )
        return intervals.mean(self.values(task, method), skewed=False).within(*self.ends(task))

    def _is_behind(self, task: str, method: str, best: str, rivals: int) -> bool:
        """The truly best method has ``rivals`` others that could seem to beat it, and all are corrected for."""
        if self.covers == "episodes":
            ours, theirs = self._mean(task, method), self._mean(task, best)
            return ours.high < theirs.low or ours.low > theirs.high
        gap = across_runs.gap(self.values(task, method), self.values(task, best), intervals.corrected(rivals))
        return gap.high < 0 or gap.low > 0


def select_from(experiment: Experiment, select: str = "last", rank_by: str | None = None) -> Selection:
    """Raises InputError if no run has the metric, or for "best" if runs were not scored on fresh seeds."""
    ranking, left_out = Ranking.of(rank_by or experiment.chosen_by), defaultdict(list)
    chosen: dict[tuple[str, str], list[Data]] = defaultdict(list)
    require(select in ("last", "best"), "select", "last or best", select)
    if select == "best":
        _require_fresh_scores(experiment.runs)
    for run in experiment.runs:
        has_choice = select == "best" and (run.best or len(run.points) > 1)
        point = run.best if has_choice else run.last
        if point is None:
            left_out[_why_no_score(run, bool(has_choice))].append(run.title)
        elif estimate := estimate_in(point, ranking.metric):
            chosen[run.task, run.method].append({**estimate, "step": point["step"], "episodes": point.get("episodes")})
        else:
            left_out[f"{ranking.metric} was not measured"].append(run.title)
    warnings = [f"Left out, as {reason}: {listed(titles)}." for reason, titles in left_out.items()]
    if not chosen:
        known = ["return", *dict.fromkeys(name for run in experiment.runs for p in run.points for name in p["metrics"])]
        close = did_you_mean(ranking.metric, known) or f"There are {', '.join(known)}."
        hint = " ".join(warnings) if ranking.metric in known else close
        raise InputError(f"no run of {experiment.name} has a {ranking.metric} to show", hint)
    warnings = list(dict.fromkeys([*experiment.warnings, *what_is_missing(experiment), *warnings]))
    return Selection(experiment, select, ranking, dict(chosen), warnings)


def _require_fresh_scores(runs: list[TrainingRun]) -> None:
    if not any(run.best for run in runs) and any(len(run.points) > 1 for run in runs):
        raise InputError(
            "select=best needs each run's best checkpoint scored again on fresh seeds, as the highest of many scores "
            "is optimistic",
            "Run evaluator=curve to its end; with the same out it plays only those. Or use select=last.",
        )


def _why_no_score(run: TrainingRun, wants_best: bool) -> str:
    if wants_best:
        return "the best checkpoint has no score on fresh seeds"
    return "what may be the last checkpoint has no score" if run.unscored else "several checkpoints could be the last"
