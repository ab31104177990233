"""An experiment as blocks: the finding, the table of task by method, the curves, and the aggregates."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from evalkit._util.wording import counted, listed
from evalkit.core.blocks import Block, Figure, Finding, Heading, Only, Table
from evalkit.results.experiments.aggregates import scale_of
from evalkit.results.experiments.curves import Curves
from evalkit.results.experiments.selection import Selection
from evalkit.results.numbers import MISSING, Data, cells, side_by_side
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.views import charts
from evalkit.views.metrics import AGGREGATES, mean_cells, title_of
from evalkit.views.panels import Label, Painter

_PLACES = 2
_MOST_PANELS = 16


class Cell(NamedTuple):
    """As it is written. Without an interval, that is ""."""

    mean: str
    interval: str
    runs: int
    is_bold: bool


class _Stored:
    """As much of a ``Selection`` as comparison.json keeps."""

    def __init__(self, comparison: Data) -> None:
        self.table, self.covers = comparison["table"], comparison["intervals_cover"]
        self.ranking, self.measured = Ranking.of(comparison["rank_by"]), comparison["measured"]
        self.tasks, self.methods = (list(dict.fromkeys(cell[key] for cell in self.table)) for key in ("env", "method"))


def grid_of(selection: Selection | _Stored) -> dict[str, dict[str, Cell]]:
    """By task and method. A task's numbers share one precision."""
    metric, grid = selection.ranking.metric, {}
    for task, members in groupby(selection.table, lambda cell: cell["env"]):
        row = list(members)
        written = mean_cells([{**cell, "metrics": {metric: cell}} for cell in row], metric)
        spans = [cell["ci_high"] - cell["ci_low"] for cell in row if cell["ci_low"] is not None]
        if max(abs(cell["mean"]) for cell in row) >= 1000 and min(filter(None, spans), default=0) >= 10:
            written = [cells(cell, 0, "mean") for cell in row]  # tenths would say nothing, and widen every column
        grid[task] = {
            cell["method"]: Cell(mean, ends * (ends != MISSING), cell["runs"], len(row) > 1 and cell["tied_with_best"])
            for cell, (mean, ends) in zip(row, written, strict=True)
        }
    return grid


def counts_differ(grid: dict[str, dict[str, Cell]]) -> bool:
    """Whether each cell needs its own count of runs, as one for each task won't do."""
    return any(len({cell.runs for cell in row.values()}) > 1 for row in grid.values())


def title(selection: Selection | _Stored) -> str:
    return f"{counted(len(selection.methods), 'methods')} on {counted(len(selection.tasks), 'tasks')}"


def caption(selection: Selection | _Stored, marked: str = "Bold") -> str:
    """All that a reader needs to know of the table."""
    said = selection.measured
    if selection.covers == "episodes":
        said += ". There is one run of each, so the 95% intervals cover episode luck and not training."
        test = "whose interval overlaps its own"
    else:
        said += ". Each entry is the mean over training runs, with its 95% Student's t interval."
        test = "that Welch's t-test does not tell from it (95%, Bonferroni-corrected)"
    return said + f" {marked} marks the best on a task, and any {test}." * (len(selection.methods) > 1)


def wide_table(selection: Selection) -> Table:
    """A row for each task, and a column for each method."""
    grid, methods = grid_of(selection), selection.methods
    each_counted = counts_differ(grid)

    def written(cell: Cell | None) -> str:
        return f"{cell.mean} {cell.interval}".strip() + f" (n={cell.runs})" * each_counted if cell else MISSING

    rows = [
        [task, *[str(next(iter(row.values())).runs)] * (not each_counted), *(written(row.get(m)) for m in methods)]
        for task, row in grid.items()
    ]
    first = 1 if each_counted else 2
    bold = {(at, first + methods.index(m)) for at, row in enumerate(grid.values()) for m in row if row[m].is_bold}
    return Table(["Task", "Runs"][:first] + methods, rows, bold_cells=frozenset(bold))


def _long_table(selection: Selection | _Stored) -> Table:
    """A row for each task and method, which fits a terminal however many methods there are."""
    best = {(cell["env"], cell["method"]) for cell in selection.table if cell["best"]}
    rows = [
        [task * (not at), method, str(cell.runs), cell.mean, cell.interval or MISSING, mark * cell.is_bold]
        for task, row in grid_of(selection).items()
        for at, (method, cell) in enumerate(row.items())
        for mark in ["best" if (task, method) in best else "tied"]
    ]
    return Table(["Task", "Method", "Runs", title_of(selection.ranking.metric), "95% interval", ""], rows, 2)


def comparison_of_methods(comparison: Data, in_full: bool = True) -> Iterator[Block]:
    """For the terminal, from what ``compare_methods`` gives. Unless ``in_full``, of the aggregates only the first."""
    stored = _Stored(comparison)
    yield from (Heading(title(stored)), _long_table(stored), caption(stored, "The last column"))
    if comparison["methods"] and (in_full or len(comparison["scale"]["tasks"]) > 1):
        yield from _across_tasks(comparison, in_full)
    yield Finding(finding(stored, comparison))


def experiment_blocks(selection: Selection, comparison: Data, in_full: bool = True) -> Iterator[Block]:
    yield Only("terminal", comparison_of_methods(comparison, in_full))
    yield Only("report", _for_a_report(selection, comparison, in_full))


def _for_a_report(selection: Selection, comparison: Data, in_full: bool) -> Iterator[Block]:
    yield from (Heading("Results"), wide_table(selection), caption(selection))
    painter, curves = _painter(selection)
    yield from _curves(selection, painter, curves)
    if comparison["methods"] and (in_full or len(comparison["scale"]["tasks"]) > 1):
        yield Heading("Across tasks")
        yield from _across_tasks(comparison, in_full)
        yield from _aggregate_figures(selection, comparison, painter, curves)
    yield Finding(finding(selection, comparison))


def finding(selection: Selection | _Stored, comparison: Data) -> str:
    subject, tasks = subject_of(selection.ranking.metric), comparison["scale"]["tasks"]
    if len(selection.tasks) == 1:
        ((task, row),) = grid_of(selection).items()
        best = next(cell["method"] for cell in selection.table if cell["best"])
        mean = f"{row[best].mean} {row[best].interval}".strip()
        if len(row) == 1:
            return f"On {task}, {best} has a {subject} of {mean}."
        verdicts = {m: "too close to call" if cell.is_bold else "better" for m, cell in row.items() if m != best}
        return f"On {task}, {best} has the best {subject}, {mean}{_against(verdicts)}."
    if not tasks:
        return "No task has runs of every method, so nothing is said across tasks."
    first, *others = comparison["methods"]
    score = f"{_in_words(first['aggregates']['iqm'])} over {counted(len(tasks), 'tasks')}"
    if not others:
        return f"{first['name']} has an interquartile mean score of {score}."
    verdicts = {pair["over"]: pair["verdict"] for pair in comparison["improvements"] if pair["method"] == first["name"]}
    return (
        f"{first['name']} has the highest interquartile mean score, {score}{_against(verdicts, 'run against run, ')}."
    )


def _against(verdicts: Data, how: str = "") -> str:
    wording = {
        "better": "it is clearly ahead of {}",
        "too close to call": "it cannot be told from {}",
        "worse": "it is behind {}",
        None: "one run of a task is too few to set it against {}",
    }
    named = {kind: [method for method, verdict in verdicts.items() if verdict == kind] for kind in wording}
    return f"; {how}" + "; ".join(wording[kind].format(_joined(names)) for kind, names in named.items() if names)


def _joined(names: list[str]) -> str:
    return " and ".join(names) if len(names) == 2 else listed(names)


def _in_words(estimate: Data) -> str:
    return side_by_side(cells(estimate, _PLACES))


def _across_tasks(comparison: Data, in_full: bool) -> Iterator[Block]:
    shown = AGGREGATES if in_full else {"iqm": "Interquartile mean score"}
    rows = [[each["name"], *(_in_words(each["aggregates"][key]) for key in shown)] for each in comparison["methods"]]
    yield Table(["Method", *shown.values()], rows, spare_columns=len(shown) - 1)
    rows = [[pair["method"], pair["over"], *cells(pair, _PLACES)] for pair in comparison["improvements"]]
    yield Table(["A run of", "Beats one of", "With probability", "95% interval"], rows if in_full else [], 2)
    has_intervals = all(each["aggregates"]["iqm"]["ci_low"] is not None for each in comparison["methods"])
    covers = "Intervals cover training runs, on these tasks" + ", and need two of each" * (not has_intervals)
    yield f"{comparison['scale']['sentence']} {covers}."


def _painter(selection: Selection) -> tuple[Painter, Curves]:
    steps = [p["step"] for run in selection.experiment.runs for p in run.points if p["step"] is not None] or [0]
    metric, span = selection.ranking.metric, (min(steps) * (min(steps) > max(steps) / 2), max(steps))
    curves = Curves(selection)
    band = "95% interval" if curves.has_intervals else "range of runs"
    return Painter(selection.experiment.methods, span, title_of(metric), metric == "success", band), curves


def _curves(selection: Selection, painter: Painter, curves: Curves) -> Iterator[Block]:
    metric = selection.ranking.metric
    panels = {
        task: drawn
        for task in selection.tasks
        if (drawn := {method: curve for method in selection.methods if (curve := curves.on_task(task, method))})
    }
    if not panels:
        return
    band = "its 95% interval" if curves.has_intervals else "a band from the lowest run to the highest"
    said = f"The mean over runs, with {band}, at the steps that all of a method's runs reach."
    yield Heading("Learning curves")
    tasks, names = list(panels), _file_names(list(panels))
    pages = [tasks[start : start + _MOST_PANELS] for start in range(0, len(tasks), _MOST_PANELS)]
    for number, page in enumerate(pages if len(tasks) > 1 else [], 1):
        name = f"{_slug(metric)}-curves" + f"-{number}" * (len(pages) > 1)
        yield painter.panels(
            Label(name, f"{title_of(metric)} in training", said), {task: panels[task] for task in page}
        )
    if len(tasks) > 1:
        yield Heading("Each task's curves", folded=True)
    for task, name in zip(tasks, names, strict=True):
        label = Label(f"{_slug(metric)}-curve-{name}", f"{title_of(metric)} on {task}", said)
        yield painter.panels(label, {task: panels[task]})


def _aggregate_figures(selection: Selection, comparison: Data, painter: Painter, curves: Curves) -> Iterator[Figure]:
    scale, metric = scale_of(selection), _slug(selection.ranking.metric)
    tasks = counted(len(scale.tasks), "tasks")
    if drawn := {method: curve for method in selection.methods if (curve := curves.across_tasks(scale, method))}:
        band = "its 95% interval" if curves.has_intervals else "a band from each task's lowest run to its highest"
        said = f"The interquartile mean over runs and {tasks}, with {band}, at the steps that all reach."
        label = Label(f"{metric}-aggregate-curve", "Score across tasks in training", said)
        yield painter.panels(label, {f"Across {tasks}": drawn}, "IQM score")
    estimates = {
        name: {each["name"]: charts.estimate(each["aggregates"][key]) for each in comparison["methods"]}
        for key, name in AGGREGATES.items()
    }
    said = f"Of each run's {selection.select} checkpoint over {tasks}, with 95% intervals. A lower gap is better."
    yield painter.intervals(Label(f"{metric}-aggregates-{selection.select}", "Aggregates", said), estimates)


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text))[:80]


def _file_names(tasks: Sequence[str]) -> list[str]:
    """Distinct, even where a file system ignores case."""
    names, seen = [], Counter[str]()
    for name in map(_slug, tasks):
        seen[name.lower()] += 1
        names.append(name + f"_{seen[name.lower()]}" * (seen[name.lower()] > 1))
    return names
