"""One result as blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evalkit.core.blocks import Block, Finding, Table
from evalkit.core.registry import EVALUATORS
from evalkit.results.numbers import Data, cells, decimals, interval, number, share
from evalkit.results.result import Result
from evalkit.views import charts
from evalkit.views.parts import assumed
from evalkit.views.sketches import sketch_histogram


def entry_of(evaluator: str) -> Any:
    """The entry of a stored result's evaluator. It may be a plugin's that is gone, and those all extend reward."""
    return EVALUATORS[evaluator if evaluator in EVALUATORS else "reward"]


def places_of(result: Result) -> int:
    return decimals([result.summary["return"]["min"], result.summary["return"]["max"]])


def result_blocks(result: Result) -> Iterator[Block]:
    """The numbers, what was assumed, what the evaluator found, and the verdict."""
    if len(result.episodes):
        yield from _returns(result, places_of(result))
    yield assumed(result)
    entry = entry_of(result.evaluator)
    if result.status == "complete" and not entry.settings.is_study:
        yield from entry.view(result.details)
    if result.gate:
        yield Finding(result.gate["sentence"], result.gate["verdict"])


def regressions(comparison: Data) -> Iterator[Block]:
    """The seeds on which the candidate lost most, if it lost any."""
    if worst := comparison["regressions"]:
        returns = {
            row["env_seed"]: (row["baseline"], row["candidate"], row["candidate"] - row["baseline"]) for row in worst
        }
        places = decimals(change for _, _, change in returns.values())
        rows = [[str(seed), *(number(value, places) for value in values)] for seed, values in returns.items()]
        yield f"{comparison['candidate']} regressed most on:"
        yield Table(["env_seed", "Baseline", "Return", "Difference"], rows, text_columns=0)


def _returns(result: Result, places: int) -> Iterator[Block]:
    summary, returns = result.summary, result.summary["return"]
    rows = [["Mean return", *cells(returns, places, "mean")]]
    for label, key in (("Median", "median"), ("Interquartile mean", "iqm"), ("Worst 10% mean", "worst_10pct")):
        bounds = interval(returns[f"{key}_ci_low"], returns[f"{key}_ci_high"], places)
        rows.append([label, number(returns[key], places), bounds])
    for label, key in (("Success rate", "success_rate"), ("Truncated", "truncation_rate")):
        if summary[key] is not None:
            bounds = f"[{share(summary[f'{key}_ci_low'])}, {share(summary[f'{key}_ci_high'])}]"
            rows.append([label, share(summary[key]), bounds])
    yield Table(["", "Estimate", "95% interval"], rows, bold_row=0)

    keys = ("mean", "std", "min", "median", "max")
    spreads = {"Return": returns, "Length": summary["length"] | {"median": float(np.median(result.episodes.length))}}
    rows = [[label, *(number(values[key], places) for key in keys)] for label, values in spreads.items()]
    yield Table(["", *map(str.capitalize, keys)], rows)

    marks, threshold = {"Mean": returns["mean"]}, result.env["reward_threshold"]
    if threshold is not None and returns["min"] <= threshold <= returns["max"]:
        marks[f"Solved at {threshold:g}"] = threshold
    yield sketch_histogram("Returns", result.episodes.returns, places)
    yield charts.histogram("Return distribution", "", "Return", result.episodes.returns, marks)
    yield "Intervals cover episode luck for this policy, not training runs."
