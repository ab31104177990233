"""What each perturbation costs each policy."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from evalkit.results.files import load_result
from evalkit.results.numbers import decimals, interval, number
from evalkit.results.sweep import Row, Sweep
from evalkit_cli.render.console import say, show, table, text
from evalkit_cli.render.curve import Point, estimate_cells
from evalkit_cli.render.result import conditions


def show_study(sweep: Sweep, folder: Path) -> None:
    """For each policy, a row for each level, and the levels at which it first falls below the threshold."""
    for policy in sweep.details["policies"]:
        clean = load_result(folder / policy["unperturbed"]["folder"])
        heading = text(f"{policy['name']} on {policy['env_id']}", "bold")
        show(Text.assemble(heading, text(f", at each level {conditions(clean)}")), "")
        headings = ["Perturbation", "Level", "Mean", "95% interval", "Paired drop", "95% interval", ""]
        show(table(headings, _rows(policy)), "")
        for assumption in clean.policy["assumptions"]:
            say(f"Assumed: {assumption}")
        for sentence in _findings(policy):
            say(sentence)
        show("")
    if sweep.details["policies"]:
        say("Intervals cover episode luck and noise for this policy, not training runs.")


def row_to_replay(sweep: Sweep) -> Row:
    """The level with the lowest mean, which shows best how the policy fails."""
    return min((row for row in sweep.rows if row["status"] == "complete"), key=lambda row: row["mean"] or 0.0)


def _rows(policy: Mapping[str, Any]) -> Iterator[list[str]]:
    clean, threshold = policy["unperturbed"], policy["reward_threshold"]
    places = decimals([clean["mean"], *(point["mean"] for curve in policy["curves"] for point in curve["points"])])
    yield ["none", "", *estimate_cells(clean, places), "", "", _standing(clean, threshold)]
    for curve in policy["curves"]:
        for position, point in enumerate(point for point in curve["points"] if point["level"] != curve["nominal"]):
            yield [
                "" if position else curve["perturbation"],
                _level(curve, point["level"]),
                *estimate_cells(point, places),
                number(point["drop"], places),
                interval(point["drop_ci_low"], point["drop_ci_high"], places),
                _standing(point, threshold),
            ]


def _level(curve: Mapping[str, Any], level: float) -> str:
    return f"x{level:g}" if curve["nominal"] else f"{level:g}"


def _standing(point: Point, threshold: float | None) -> str:
    if threshold is None:
        return ""
    if point["ci_low"] is not None and point["ci_low"] < threshold <= point["ci_high"]:
        return "close"
    return "below" if point["mean"] < threshold else ""


def _findings(policy: Mapping[str, Any]) -> Iterator[str]:
    threshold, curves = policy["reward_threshold"], policy["curves"]
    if threshold is None:
        yield f"{policy['env_id']} has no reward threshold. Set evaluator.reward_threshold to see where it is missed."
        return
    if policy["unperturbed"]["mean"] < threshold:
        yield f"It is below {threshold:g} even unperturbed. evaluator.reward_threshold sets another bar."
        return
    falls = [
        f"{curve['perturbation']} {' and '.join(_level(curve, level) for level in curve['falls_below_at'])}"
        for curve in curves
        if curve["falls_below_at"]
    ]
    if falls:
        yield f"The mean first falls below {threshold:g} at: {', '.join(falls)}."
    if holds := [curve["perturbation"] for curve in curves if not curve["falls_below_at"] and len(curve["points"]) > 1]:
        yield f"It reaches {threshold:g} at every level shown of: {', '.join(holds)}."
    if any(_standing(point, threshold) == "close" for curve in curves for point in curve["points"]):
        yield f"Rows marked close are too close to call: their interval includes {threshold:g}."
