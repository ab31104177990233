"""Learning curves, each with its best checkpoint."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evalkit._util.wording import counted, listed
from evalkit.core.blocks import Block, Closer, Finding, Heading, Lines, Only, Table
from evalkit.results.numbers import MISSING, Data, cells, decimals, mean_in_words, number, whole
from evalkit.views import charts
from evalkit.views.parts import OpenJob, actions_of, assumed, long_table
from evalkit.views.sketches import sketch_curve

_MOST_ROWS = 20


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    runs, rows = details["runs"], []
    places = decimals(run["best"]["mean"] for run in runs)
    for run in runs:
        best, fresh = run["best"], run["best"]["held_out"]
        yield from one_curve(run, "best", lambda point: "tied" * point["tied_with_best"], _finding(run), open_job)
        yield Closer(f"Best checkpoint of {run['name']}", (fresh or best)["folder"])
        held_out = cells(fresh, places, "mean") if fresh else [MISSING] * 2
        order = run["env_id"], -(fresh or best)["mean"]
        rows.append((order, [run["name"], whole(best["step"]), number(best["mean"], places), *held_out]))
    headings = ["Run", "Best step", "Mean", "On fresh seeds", "95% interval"]
    yield from all_curves(runs, "best", "best checkpoint", headings, [row for _, row in sorted(rows)])


def one_curve(run: Data, key: str, note: Callable[[Data], str], finding: str, open_job: OpenJob) -> Iterator[Block]:
    """A run's checkpoints. The one under ``key`` is starred, and a long table keeps its neighbours."""
    points, chosen = run["points"], _position(run, key)
    result = open_job(points[chosen or 0]["folder"])
    sample = f"{counted(len(points), 'checkpoints')}, {counted(run['episodes'], 'episodes')} each"
    yield Heading(f"{run['name']} on {run['env_id']}", f"{sample}, {actions_of(result)}" if result else sample, True)
    line = _series(run, key)
    yield sketch_curve(line.x, [mean for mean, *_ in line.y], line.starred, run.get("reward_threshold"))  # type: ignore[arg-type, misc]
    places = decimals(point["mean"] for point in points)
    rows = [
        [Path(p["policy_path"]).name, whole(p["step"]), *cells(p, places, "mean"), key if at == chosen else note(p)]
        for at, p in enumerate(points)
    ]
    table = Table(["Checkpoint", "Step", "Mean", "95% interval", ""], rows, sortable=True)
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
        if (line := _series(run, key)).x:
            contests[run["env_id"], run.get("reward_threshold")].append(line)
    yield Only("report", [Heading("Learning curves")])
    for (env_id, threshold), lines in contests.items():
        caption = f"A star marks a run's {meaning}. Bands are 95% intervals."
        yield from charts.curves(f"Learning on {env_id}", caption, ("Training step", "Mean return"), lines, threshold)
    yield Table(headings, rows if len(runs) > 1 else [], sortable=True)
    if runs:
        yield "Intervals cover episode luck for these checkpoints, not training runs."


def _position(run: Data, key: str) -> int | None:
    return next(
        (at for at, point in enumerate(run["points"]) if run[key] and point["folder"] == run[key]["folder"]), None
    )


def _series(run: Data, key: str) -> charts.Series:
    points, chosen = [point for point in run["points"] if point["step"] is not None], _position(run, key)
    steps, means = [point["step"] for point in points], [charts.estimate(point, "mean") for point in points]
    return charts.Series(run["name"], steps, means, chosen if chosen is not None and chosen < len(points) else None)


def _finding(run: Data) -> str:
    best = run["best"]
    ties = [point for point in run["points"] if point["tied_with_best"] and point["folder"] != best["folder"]]
    names = [Path(point["policy_path"]).name if point["step"] is None else f"step {point['step']:,}" for point in ties]
    said = f"Best: {best['policy_path']}" + ("." if best["step"] is None else f", at step {best['step']:,}.")
    if len(run["points"]) > 1:
        said += f" Too close to call: {listed(names)}." if ties else " Every other checkpoint is clearly behind."
    if fresh := best["held_out"]:
        said += (
            f" On fresh seeds it scores {mean_in_words(fresh)}. Report that: the highest of many scores is optimistic."
        )
    return said
