"""How soon each run reached the threshold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalkit.report.findings import threshold_findings, threshold_table
from evalkit.results.sweep import Sweep
from evalkit_cli.render.console import say, show, table
from evalkit_cli.render.curve import Point, show_curve


def show_study(sweep: Sweep, folder: Path) -> None:
    """Each run's curve and first passing step, then the runs from fastest to slowest."""
    runs = sweep.details["runs"]
    for run in runs:
        _show_run(run, folder)
    if len(runs) > 1:
        ranked = threshold_table(runs)
        show(table(ranked.headings, ranked.rows), "")
    if runs:
        say("Intervals cover episode luck for these checkpoints, not training runs.")


def _show_run(run: Mapping[str, Any], folder: Path) -> None:
    first, threshold = run["first"], run["reward_threshold"]

    def note(point: Point) -> str:
        is_first = first and point["folder"] == first["folder"]
        return "first" if is_first else "reaches" if point["mean"] >= threshold else ""

    show_curve(run, first, folder, note)
    for sentence in threshold_findings(run):
        say(sentence)
    if first and first["kept"]:
        show(f"Kept {folder / first['kept']}")
    show("")
