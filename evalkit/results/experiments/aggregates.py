"""Puts an experiment's tasks on one scale, and compares its methods across them."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evalkit._util.files import plain
from evalkit._util.wording import listed
from evalkit.results.experiments.selection import Selection
from evalkit.results.sweep import estimate_in
from evalkit.stats import across_runs
from evalkit.stats.intervals import Estimate

FORMAT_VERSION = 1

# Of more methods, only the first is set against the others.
_MOST_IN_PAIRS = 10


class Ends(NamedTuple):
    """The values that count as a score of 0 and of 1, and where they are from: "reference", "rate" or "runs"."""

    low: float
    high: float
    source: str


@dataclass(frozen=True)
class Scale:
    """For each task that every method has."""

    selection: Selection
    tasks: dict[str, Ends]

    def scores(self, values: list[np.ndarray]) -> across_runs.Tasks:
        """From an array of the runs' values for each task. A run is one number here, and shows no episode's luck."""
        return [
            list(across_runs.normalise(each, low, high)[:, None])
            for each, (low, high, _) in zip(values, self.tasks.values(), strict=True)
        ]

    @property
    def ranges(self) -> np.ndarray:
        """The least and the greatest score that each task can give."""
        return np.sort([across_runs.normalise(np.array(self.selection.ends(t)), *e[:2]) for t, e in self.tasks.items()])

    @property
    def sentence(self) -> str:
        metric, sources = self.selection.ranking.metric, {ends.source for ends in self.tasks.values()}
        said = {
            "rate": "A score is the success rate."
            if self.selection.ranking.sign > 0
            else "A score is the failure rate.",
            "reference": f"A score is 0 at a task's low reference {metric} and 1 at its high one. "
            + self.selection.experiment.references,
            "runs": f"a score is 0 at the worst mean {metric} of any checkpoint here on that task, and 1 at the best. "
            "Scores therefore change with the runs that are compared.",
        }
        bare = [task for task, ends in self.tasks.items() if ends.source == "runs"]
        said["runs"] = f"With no reference scores{'' if len(sources) == 1 else f' for {listed(bare)}'}, {said['runs']}"
        return " ".join(text for source, text in said.items() if source in sources)


def scale_of(selection: Selection) -> Scale:
    shared = [task for task in selection.tasks if all((task, m) in selection.chosen for m in selection.methods)]
    return Scale(selection, {task: _ends(selection, task) for task in shared})


def _ends(selection: Selection, task: str) -> Ends:
    (metric, sign), reference = selection.ranking, selection.experiment.tasks[task].reference
    if reference and reference.metric == metric and sign * (reference.high - reference.low) > 0:
        return Ends(reference.low, reference.high, "reference")
    if metric == "success":
        return Ends(float(sign < 0), float(sign > 0), "rate")
    # All checkpoints count, so that the table and the curves share a scale, whichever is selected.
    runs = [run for run in selection.experiment.runs if run.task == task]
    points = [point for run in runs for point in (*run.points, run.best) if point]
    values = [estimate["mean"] for point in points if (estimate := estimate_in(point, metric))]
    low, high = (min(values), max(values))[::sign]
    return Ends(low if low != high else high - sign * max(1, abs(high)), high, "runs")


def compare_methods(selection: Selection) -> dict[str, Any]:
    """The contents of comparison.json for ``by=method``. docs/experiments.md describes them."""
    scale, warnings = scale_of(selection), list(selection.warnings)
    if others := [task for task in selection.tasks if task not in scale.tasks]:
        warnings.append(f"The aggregates leave out {listed(others, 10)}, which not every method has.")
    scores = {
        method: scale.scores([selection.values(task, method) for task in scale.tasks])
        for method in (selection.methods if scale.tasks else [])
    }
    aggregates = {method: across_runs.aggregates(tasks, rng(), scale.ranges) for method, tasks in scores.items()}
    order = sorted(scores, key=lambda method: -aggregates[method]["iqm"].value)
    pairs = [pair for pair in itertools.combinations(order, 2) if len(order) <= _MOST_IN_PAIRS or pair[0] == order[0]]
    metric, sign = selection.ranking
    data = {
        "format_version": FORMAT_VERSION,
        "by": "method",
        "rank_by": metric if sign > 0 else f"-{metric}",
        "select": selection.select,
        "intervals_cover": selection.covers,
        "measured": selection.measured,
        "table": selection.table,
        "scale": {"sentence": scale.sentence, "tasks": [{"env": t, **e._asdict()} for t, e in scale.tasks.items()]},
        "methods": [
            {
                "name": method,
                "runs": sum(map(len, scores[method])),
                "aggregates": {name: entry(estimate) for name, estimate in aggregates[method].items()},
            }
            for method in order
        ],
        "improvements": [_improvement(ours, theirs, scores) for ours, theirs in pairs],
        "warnings": warnings,
    }
    return plain(data)


def _improvement(method: str, over: str, scores: dict[str, across_runs.Tasks]) -> dict[str, Any]:
    chance = across_runs.probability_of_improvement(scores[method], scores[over], rng())
    verdict = "better" if chance.low > 0.5 else "worse" if chance.high < 0.5 else "too close to call"
    return {"method": method, "over": over, **entry(chance), "verdict": None if math.isnan(chance.low) else verdict}


def entry(estimate: Estimate) -> dict[str, float]:
    return {"value": estimate.value, "ci_low": estimate.low, "ci_high": estimate.high}


def rng() -> np.random.Generator:
    """The same draws every time, so that a repeat reports the same intervals."""
    return np.random.default_rng(0)
