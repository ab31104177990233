"""What the critic evaluator adds to a result's table."""

from evalkit.report.findings import cells, critic_finding, critic_places, critic_sample, critic_table
from evalkit.results.numbers import number
from evalkit.results.result import Result
from evalkit_cli.render.console import say, show, table


def show_details(result: Result) -> None:
    """The critic's errors, its calibration, and what they come to."""
    details = result.details
    if not details:  # the run stopped midway
        return
    rows, places, errors = details["calibration"], critic_places(details), critic_table(details)
    show("")
    say(critic_sample(details))
    calibration = [
        (
            f"{number(row['value_low'], places)} to {number(row['value_high'], places)}",
            f"{row['steps']:,}",
            number(row["mean_value"], places),
            *cells(row["mean_return"], places),
        )
        for row in rows
    ]
    show("", table(errors.headings, errors.rows))
    show("", table(["V(s)", "Steps", "Mean V", "Mean return", "95% interval"], calibration, text_columns=0), "")
    say(critic_finding(details))
