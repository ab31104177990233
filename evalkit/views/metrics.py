"""The metrics of a sweep's rows, or of the points that a study makes of them, as cells and columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from evalkit.core.blocks import Table
from evalkit.results.numbers import (
    MISSING,
    Data,
    decimals,
    decimals_of,
    interval,
    mean_in_words,
    number,
    share,
    side_by_side,
)
from evalkit.results.sweep import estimate_in
from evalkit.settings.games import is_minor
from evalkit.settings.metrics import Ranking, subject_of

UNKNOWN = dict.fromkeys(("mean", "ci_low", "ci_high"))
AGGREGATES = {"iqm": "Interquartile mean", "mean": "Mean", "optimality_gap": "Optimality gap"}


def estimate_of(point: Data, metric: str) -> Data:
    return estimate_in(point, metric) or UNKNOWN


def metrics_of(points: Sequence[Data]) -> list[str]:
    """Length is left out where it only repeats the return, or never differs."""
    names = dict.fromkeys(["return", *(name for point in points for name in point.get("metrics", {}))])
    lengths = [estimate_of(point, "length")["mean"] for point in points]
    repeats = all(length == abs(point["mean"] or 0) for length, point in zip(lengths, points, strict=True))
    is_telling = "length" in names and not repeats and len(set(lengths)) > 1
    shown = [name for name in names if not is_minor(name, (estimate_of(point, name)["mean"] for point in points))]
    return [name for name in shown if name != "length"] + ["length"] * is_telling


def title_of(metric: str) -> str:
    """As in "Mean cost"."""
    subject = subject_of(metric)
    return subject[0].upper() + subject[1:]


def heading_of(metric: str) -> str:
    return metric.capitalize() if metric in ("return", "success", "length") else metric


def formatter(metric: str, values: Iterable[float | None]) -> Callable[[float | None], str]:
    """One way of writing a column of a metric's values."""
    places = decimals(values)
    return share if metric == "success" else lambda value: number(value, places)


def change_in_rate(value: float | None) -> str:
    return MISSING if value is None else f"{value:z.1%}"


def bounds(estimate: Data, write: Callable[[float | None], str]) -> str:
    low, high = estimate["ci_low"], estimate["ci_high"]
    return interval(low, high, 0) if low is None or high is None else f"[{write(low)}, {write(high)}]"


def mean_cells(points: Sequence[Data], metric: str) -> list[list[str]]:
    """The mean and its interval, for each point."""
    estimates = [estimate_of(point, metric) for point in points]
    write = share if metric == "success" else partial(number, places=decimals_of(estimates))
    return [[write(estimate["mean"]), bounds(estimate, write)] for estimate in estimates]


def in_words(point: Data, metric: str) -> str:
    """A mean and its interval, for a sentence."""
    if metric != "success":
        return mean_in_words(estimate_of(point, metric))
    return side_by_side(mean_cells([point], metric)[0])


def mean_heading(ranking: Ranking) -> str:
    return "Mean" if ranking.metric == "return" else title_of(ranking.metric)


def with_other_metrics(table: Table, points: Sequence[Data], but: Iterable[str]) -> Table:
    """A table that has a row for each point, with the mean of each metric that it lacks."""
    names = [name for name in metrics_of(points) if name not in {*but}]
    return with_columns(table, [(heading_of(name), [mean for mean, _ in mean_cells(points, name)]) for name in names])


def with_columns(table: Table, columns: Sequence[tuple[str, Sequence[str]]]) -> Table:
    """With these as spare columns. One that is the same in every row becomes a few words beneath."""
    varying = [(heading, cells) for heading, cells in columns if len(set(cells)) > 1 or len(cells) == 1]
    alike = [f"{name} {cells[0]}" for name, cells in columns if cells and (name, cells) not in varying]
    return replace(
        table,
        headings=[*table.headings, *(heading for heading, _ in varying)],
        rows=[[*row, *(cells[at] for _, cells in varying)] for at, row in enumerate(table.rows)],
        spare_columns=table.spare_columns + len(varying),
        note=f"{table.note.removesuffix('.') + ',' if table.note else 'The same in all:'} {', '.join(alike)}."
        if alike
        else table.note,
    )


def difference_cells(compared: Data, metric: str) -> list[str]:
    """From an entry of a comparison's "metrics": both means, the difference, its interval, and what it shows."""
    places = decimals_of([{**compared, "mean": compared[key]} for key in ("candidate_mean", "baseline_mean")])
    write: Callable[[float | None], str] = partial(number, places=places)
    change = write
    if metric == "success":
        write, change = share, change_in_rate
    shows = "" if compared["verdict"] == "too close to call" else compared["verdict"]
    means = map(write, (compared["candidate_mean"], compared["baseline_mean"]))
    return [*means, change(compared["difference"]), bounds(compared, change), shows]


def compared_metrics(comparison: Data) -> dict[str, Data]:
    """Those that say something. Length does not where it only repeats the return, or never differs."""
    metrics = {
        name: each
        for name, each in comparison.get("metrics", {}).items()
        if name == comparison["metric"] or not is_minor(name, (each["baseline_mean"], each["candidate_mean"]))
    }
    length, returns = metrics.get("length"), metrics.get("return")
    if length and comparison["metric"] != "length":
        repeats = returns and all(length[key] == abs(returns[key]) for key in ("baseline_mean", "candidate_mean"))
        if repeats or length["ci_low"] == length["ci_high"] == 0:
            del metrics["length"]
    return metrics
