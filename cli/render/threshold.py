"""How soon each run reached the threshold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalkit.results.numbers import MISSING
from evalkit.results.sweep import Sweep
from evalkit_cli.render.console import say, show, table
from evalkit_cli.render.curve import Point, estimate, show_curve, step_of


def show_study(sweep: Sweep, folder: Path) -> None:
    """Each run's curve and first passing step, then the runs from fastest to slowest."""
    runs = sweep.details["runs"]
    for run in runs:
        _show_run(run, folder)
    if len(runs) > 1:
        rows = [
            [
                run["name"],
                run["rank"] or MISSING,
                _reached(run["step"]),
                step_of(run["step_low"]),
                step_of(run["step_high"]),
            ]
            for run in runs
        ]
        show(table(["Run", "Rank", "First step", "Possibly by", "Surely by"], rows), "")
    if runs:
        say("Intervals cover episode luck for these checkpoints, not training runs.")


def _reached(step: int | None) -> str:
    return "not reached" if step is None else step_of(step)


def _show_run(run: Mapping[str, Any], folder: Path) -> None:
    first, threshold = run["first"], run["reward_threshold"]

    def note(point: Point) -> str:
        is_first = first and point["folder"] == first["folder"]
        return "first" if is_first else "reaches" if point["mean"] >= threshold else ""

    show_curve(run, first, folder, note)
    highest = max(run["points"], key=lambda point: point["mean"])
    if first:
        say(f"First reaches {threshold:g} at step {first['step']:,}: {first['policy_path']} scores {estimate(first)}.")
    else:
        scope = " by a checkpoint with a known step" if highest["mean"] >= threshold else ""
        say(f"{threshold:g} is not reached{scope}: the highest is {highest['policy_path']}, {estimate(highest)}.")
    low, high = run["step_low"], run["step_high"]
    if low != high:
        surely = "no checkpoint clearly reaches it" if high is None else f"step {high:,} is the first that clearly does"
        say(f"Too close to call: step {low:,} may reach it, and {surely}. More episodes would narrow that.")
    if first and first["kept"]:
        show(f"Kept {folder / first['kept']}")
    show("")
