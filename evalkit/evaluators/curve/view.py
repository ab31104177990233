"""Learning curves, each with its best checkpoint."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evalkit._util.wording import counted, listed
from evalkit.core.blocks import Block, Closer, Finding, Heading, Lines, Only, Table
from evalkit.results.numbers import Data, whole
from evalkit.settings.metrics import Ranking
from evalkit.views import charts
from evalkit.views.boards import by_what
from evalkit.views.metrics import (
    UNKNOWN,
    estimate_of,
    in_words,
    mean_cells,
    mean_heading,
    metrics_of,
    title_of,
    with_other_metrics,
)
from evalkit.views.parts import OpenJob, actions_of, assumed, long_table
from evalkit.views.sketches import sketch_curve

_MOST_ROWS = 20


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    runs, rows = details["runs"], []
    ranking = ranking_of(runs[0] if runs else {})
    points = [point for run in runs for point in (run["best"], run["best"]["held_out"] or UNKNOWN)]
    written = mean_cells(points, ranking.metric)
    for run, (mean, _), held_out in zip(runs, written[::2], written[1::2], strict=True):
        best, fresh = run["best"], run["best"]["held_out"]
        yield from one_curve(run, "best", lambda point: "tied" * point["tied_with_best"], _finding(run), open_job)
        yield Closer(f"Best checkpoint of {name_of(run)}", (fresh or best)["folder"])
        order = run["env_id"], run.get("scenario", ""), -ranking.merit(fresh or best)
        rows.append((order, [name_of(run), whole(best["step"]), mean, *held_out]))
    headings = ["Run", "Best step", mean_heading(ranking), "On fresh seeds", "95% interval"]
    yield from all_curves(runs, "best", "best checkpoint", headings, [row for _, row in sorted(rows)])


def name_of(run: Data) -> str:
    """A run whose checkpoints lie in the working directory is stored as "."."""
    return "This folder" if run["name"] == "." else run["name"].removesuffix(" .")


def ranking_of(run: Data) -> Ranking:
    return Ranking.of(run.get("rank_by"))


def one_curve(run: Data, key: str, note: Callable[[Data], str], finding: str, open_job: OpenJob) -> Iterator[Block]:
    """A run's checkpoints. The one under ``key`` is starred, and a long table keeps its neighbours."""
    points, chosen = run["points"], _position(run, key)
    result = open_job(points[chosen or 0]["folder"])
    sample = f"{counted(len(points), 'checkpoints')}, {counted(run['episodes'], 'episodes')} each"
    yield Heading(f"{name_of(run)} on {run['env_id']}", f"{sample}, {actions_of(result)}" if result else sample, True)
    ranking = ranking_of(run)
    line = _series(run, key, ranking.metric)
    yield sketch_curve(line.x, [mean for mean, *_ in line.y], line.starred, run.get("reward_threshold"))  # type: ignore[arg-type, misc]
    rows = [
        [Path(point["policy_path"]).name, whole(point["step"]), *own, key if at == chosen else note(point)]
        for at, (point, own) in enumerate(zip(points, mean_cells(points, ranking.metric), strict=True))
    ]
    table = Table(["Checkpoint", "Step", mean_heading(ranking), "95% interval", ""], rows, sortable=True)
    table = with_other_metrics(table, points, [ranking.metric])
    yield from long_table(table, _MOST_ROWS, "checkpoints", len(points) if chosen is None else chosen)
    yield assumed(result, f" for {points[chosen or 0]['policy_path']}")
    yield Finding(finding)
    if result and run[key] and run[key]["kept"]:
        yield Lines([f"Kept {Path(result.config['out']).parent / run[key]['kept']}"])


def all_curves(
    runs: Sequence[Data], key: str, meaning: str, headings: list[str], rows: list[list[str]]
) -> Iterator[Block]:
    """The runs side by side: in a chart for each contest, and in a table if there are several."""
    contests = defaultdict(list)
    for run in runs:
        if any(point["step"] is not None for point in run["points"]):
            place = f"{run['env_id']} ({run['scenario']})" if run.get("scenario") else run["env_id"]
            contests[place, run.get("reward_threshold")].append(run)
    yield Only("report", [Heading("Learning curves")])
    for (place, threshold), members in contests.items():
        caption, first = f"A star marks a run's {meaning}. Bands are 95% intervals.", ranking_of(members[0]).metric
        for metric in dict.fromkeys([first, *metrics_of([point for run in members for point in run["points"]])]):
            title = f"Learning on {place}" if metric == first else f"{title_of(metric)} on {place}"
            lines, labels = [_series(run, key, metric) for run in members], ("Training step", title_of(metric))
            yield from charts.curves(title, caption, labels, lines, threshold if metric == first else None)
    yield Table(headings, rows if len(runs) > 1 else [], sortable=True)
    if runs:
        yield "Intervals cover episode luck for these checkpoints, not training runs."


def _position(run: Data, key: str) -> int | None:
    return next(
        (at for at, point in enumerate(run["points"]) if run[key] and point["folder"] == run[key]["folder"]), None
    )


def _series(run: Data, key: str, metric: str) -> charts.Series:
    points, chosen = [point for point in run["points"] if point["step"] is not None], _position(run, key)
    steps, means = (
        [point["step"] for point in points],
        [charts.estimate(estimate_of(point, metric), "mean") for point in points],
    )
    return charts.Series(name_of(run), steps, means, chosen if chosen is not None and chosen < len(points) else None)


def _finding(run: Data) -> str:
    best = run["best"]
    ties = [point for point in run["points"] if point["tied_with_best"] and point["folder"] != best["folder"]]
    names = [Path(point["policy_path"]).name if point["step"] is None else f"step {point['step']:,}" for point in ties]
    ranking = ranking_of(run)
    said = f"Best{by_what(ranking)}: {best['policy_path']}" + (
        "." if best["step"] is None else f", at step {best['step']:,}."
    )
    if len(run["points"]) > 1:
        said += f" Too close to call: {listed(names)}." if ties else " Every other checkpoint is clearly behind."
    if fresh := best["held_out"]:
        extreme = "highest" if ranking.sign > 0 else "lowest"
        said += f" On fresh seeds it scores {in_words(fresh, ranking.metric)}."
        said += f" Report that: the {extreme} of many scores is optimistic."
    return said
