"""Learning curves, each with its best checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from evalkit.report.findings import cells, curve_findings, step_of
from evalkit.results.files import load_result
from evalkit.results.numbers import decimals
from evalkit.results.sweep import SUMMARY_CSV, Sweep
from evalkit.results.wording import counted
from evalkit_cli.render.chart import chart
from evalkit_cli.render.console import say, show, table, text

Point = Mapping[str, Any]

_MOST_ROWS = 20


def show_study(sweep: Sweep, folder: Path) -> None:
    """Each run's curve and winner, then the winners side by side."""
    runs = sweep.details["runs"]
    for run in runs:
        _show_run(run, folder)
    scored = [(run, run["best"]["held_out"]) for run in runs if run["best"]["held_out"]]
    if len(scored) > 1:
        scored.sort(key=lambda pair: (pair[0]["env_id"], -pair[1]["mean"]))
        places = decimals(fresh["mean"] for _, fresh in scored)
        rows = [[run["name"], step_of(run["best"]["step"]), *cells(fresh, places, "mean")] for run, fresh in scored]
        show(table(["Run", "Best step", "On fresh seeds", "95% interval"], rows), "")
    if runs:
        say("Intervals cover episode luck for these checkpoints, not training runs.")


def show_curve(run: Mapping[str, Any], chosen: Point | None, folder: Path, note: Callable[[Point], str]) -> None:
    """A run's heading, chart and table. ``chosen`` gets the chart's star; a long table keeps its neighbours."""
    points = run["points"]
    position = next((i for i, point in enumerate(points) if chosen and point["folder"] == chosen["folder"]), None)
    result = load_result(folder / points[position or 0]["folder"])
    mode = "deterministic" if result.config["deterministic"] else "sampled"
    sample = f"{counted(len(points), 'checkpoints')}, {counted(run['episodes'], 'episodes')} each, {mode} actions"
    show(Text.assemble(text(f"{run['name']} on {run['env_id']}", "bold"), text(f", {sample}")), "")
    drawn = [point for point in points if point["step"] is not None]
    if drawn:
        marked = position if position is not None and position < len(drawn) else None
        show(*chart([p["step"] for p in drawn], [p["mean"] for p in drawn], marked, run.get("reward_threshold")))
    centre = len(points) if position is None else position
    start = max(0, min(centre - _MOST_ROWS // 2, len(points) - _MOST_ROWS))
    places = decimals(point["mean"] for point in points)
    rows = [
        [Path(point["policy_path"]).name, step_of(point["step"]), *cells(point, places, "mean"), note(point)]
        for point in points[start : start + _MOST_ROWS]
    ]
    show(table(["Checkpoint", "Step", "Mean", "95% interval", ""], rows), "")
    if len(points) > len(rows):
        say(f"{SUMMARY_CSV} has the other {counted(len(points) - len(rows), 'checkpoints')}.")
    for assumption in result.policy["assumptions"]:
        say(f"Assumed for {result.policy['path']}: {assumption}")


def _show_run(run: Mapping[str, Any], folder: Path) -> None:
    best = run["best"]

    def note(point: Point) -> str:
        return "best" if point["folder"] == best["folder"] else "tied" if point["tied_with_best"] else ""

    show_curve(run, best, folder, note)
    for sentence in curve_findings(run):
        say(sentence)
    if best["kept"]:
        show(f"Kept {folder / best['kept']}")
    show("")
