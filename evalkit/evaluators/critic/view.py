"""The critic's errors, its calibration, and what they come to."""

from collections.abc import Iterator

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Finding, Heading, Table
from evalkit.results.numbers import Data, cells, decimals, number
from evalkit.views import charts


def view(details: Data) -> Iterator[Block]:
    bins, bias = details["calibration"], details["bias"]
    places = decimals([*(row["mean_value"] for row in bins), details["rmse"]["value"]]) + 1
    scaled = "" if details["reward_scale"] == 1 else f", values multiplied by {details['reward_scale']:.4g}"
    sample = f"{counted(details['steps'], 'steps')}, discount {details['discount']:g}{scaled}"
    yield Heading("Critic", f"V(s) against the return from s: {sample}")
    rows = [
        ["Bias (V less return)", *cells(bias, places)],
        ["RMSE", *cells(details["rmse"], places)],
        ["Explained variance", *cells(details["explained_variance"], 3)],
    ]
    yield Table(["", "Estimate", "95% interval"], rows)
    rows = [
        [
            f"{number(row['value_low'], places)} to {number(row['value_high'], places)}",
            f"{row['steps']:,}",
            number(row["mean_value"], places),
            *cells(row["mean_return"], places),
        ]
        for row in bins
    ]
    yield Table(["V(s)", "Steps", "Mean V", "Mean return", "95% interval"], rows, text_columns=0)
    values, returns = [row["mean_value"] for row in bins], [charts.estimate(row["mean_return"]) for row in bins]
    caption, line = "Below the dotted line, the critic overestimates.", charts.Series("Mean return", values, returns)
    labels = ("Mean V(s) in each quantile bin", "Discounted return from s")
    yield from charts.curves("Critic calibration", caption, labels, [line], diagonal=True)

    size = number(abs(bias["value"]), places)
    if bias["ci_low"] is None:
        yield Finding("One episode cannot tell a bias from luck.")
    elif bias["ci_low"] <= 0 <= bias["ci_high"] or not float(size):
        yield Finding("These episodes show no overall bias in the critic.")
    else:
        yield Finding(f"The critic {'over' if bias['value'] > 0 else 'under'}estimates returns by {size} on average.")
