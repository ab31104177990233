"""What the critic evaluator adds to a result's table."""

from collections.abc import Mapping

from evalkit.results.numbers import decimals, interval, number
from evalkit.results.result import Result
from evalkit.results.wording import counted
from evalkit_cli.render.console import say, show, table


def show_details(result: Result) -> None:
    """The critic's errors, its calibration, and what they come to."""
    details = result.details
    if not details:  # the run stopped midway
        return
    rows = details["calibration"]
    places = decimals([*(row["mean_value"] for row in rows), details["rmse"]["value"]]) + 1
    scaled = "" if details["reward_scale"] == 1 else f", values multiplied by {details['reward_scale']:.4g}"
    show("")
    steps = counted(details["steps"], "steps")
    say(f"V(s) against the return from s: {steps}, discount {details['discount']:g}{scaled}")
    errors = [
        ("Bias (V less return)", *_cells(details["bias"], places)),
        ("RMSE", *_cells(details["rmse"], places)),
        ("Explained variance", *_cells(details["explained_variance"], 3)),
    ]
    calibration = [
        (
            f"{number(row['value_low'], places)} to {number(row['value_high'], places)}",
            f"{row['steps']:,}",
            number(row["mean_value"], places),
            *_cells(row["mean_return"], places),
        )
        for row in rows
    ]
    show("", table(["", "Estimate", "95% interval"], errors))
    show("", table(["V(s)", "Steps", "Mean V", "Mean return", "95% interval"], calibration, text_columns=0), "")
    say(_finding(details["bias"], places))


def _cells(estimate: Mapping[str, float], places: int) -> tuple[str, str]:
    return number(estimate["value"], places), interval(estimate["ci_low"], estimate["ci_high"], places)


def _finding(bias: Mapping[str, float], places: int) -> str:
    if bias["ci_low"] is None:
        return "One episode cannot tell a bias from luck."
    size = number(abs(bias["value"]), places)
    if bias["ci_low"] <= 0 <= bias["ci_high"] or not float(size):
        return "These episodes show no overall bias in the critic."
    return f"The critic {'over' if bias['value'] > 0 else 'under'}estimates returns by {size} on average."
