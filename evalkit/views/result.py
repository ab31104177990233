"""One result as blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evalkit.core.blocks import Block, Command, Finding, Table
from evalkit.core.registry import EVALUATORS
from evalkit.results.numbers import Data, cells, decimals, interval, number, share
from evalkit.results.result import Result
from evalkit.results.wording import percent
from evalkit.views import charts
from evalkit.views.game import game_blocks, other_metrics
from evalkit.views.metrics import compared_metrics, difference_cells, heading_of, title_of
from evalkit.views.parts import assumed
from evalkit.views.sketches import sketch_histogram

_LONGEST_HEADING = 14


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
        yield from verdict_blocks(result.gate)


def verdict_blocks(gate: Data, prefix: str = "") -> Iterator[Block]:
    yield Finding(prefix + gate["sentence"], gate["verdict"])
    if "replay" in gate:
        yield Command(f"{prefix}Replay that episode", gate["replay"])


def differences(comparison: Data) -> Iterator[Block]:
    """Every metric side by side, if there is more than one."""
    metrics = compared_metrics(comparison)
    rows = [[heading_of(name), *difference_cells(each, name)] for name, each in metrics.items()]
    names = [
        name if len(name) <= _LONGEST_HEADING else word
        for name, word in ((comparison["candidate"], "Other"), (comparison["baseline"], "Baseline"))
    ]
    headings = ["Mean", *names, "Difference", f"{percent(comparison['confidence'])} interval", ""]
    yield Table(headings, rows if len(rows) > 1 else [])


def comparison_findings(comparison: Data) -> Iterator[Block]:
    """On the metric that decides, and on success if that is another and clearly differs."""
    yield Finding(comparison["sentence"])
    success = comparison.get("metrics", {}).get("success")
    if success and comparison["metric"] != "success" and success["verdict"] != "too close to call":
        yield Finding(success["sentence"])


def regressions(comparison: Data) -> Iterator[Block]:
    """The seeds on which the candidate lost most, if it lost any."""
    if worst := comparison["regressions"]:
        returns = {
            row["env_seed"]: (row["baseline"], row["candidate"], row["candidate"] - row["baseline"]) for row in worst
        }
        places = decimals(change for _, _, change in returns.values())
        rows = [[str(seed), *(number(value, places) for value in values)] for seed, values in returns.items()]
        yield f"{comparison['candidate']} regressed most on:"
        yield Table(
            ["env_seed", "Baseline", heading_of(comparison.get("metric", "return")), "Difference"], rows, text_columns=0
        )


def _returns(result: Result, places: int) -> Iterator[Block]:
    summary, returns = result.summary, result.summary["return"]
    rows = [["Mean return", *cells(returns, places, "mean")]]
    for label, key in (("Median", "median"), ("Interquartile mean", "iqm"), ("Worst 10% mean", "worst_10pct")):
        bounds = interval(returns[f"{key}_ci_low"], returns[f"{key}_ci_high"], places)
        rows.append([label, number(returns[key], places), bounds])
    metrics = {name: summary["metrics"][name] for name in other_metrics(result)}
    rows += [[title_of(name), *cells(each, decimals([each["mean"]]), "mean")] for name, each in metrics.items()]
    rule = result.config.get("env", {}).get("success_rule", "last")
    rates = {"Success rate": "success_rate"}
    if "success_rate_any" in summary:
        rates = {f"Success, {name} step": f"success_rate_{name}" for name in sorted(("last", "any"), key=rule.__ne__)}
    for label, key in (rates | {"Truncated": "truncation_rate"}).items():
        if summary[key] is not None:
            bounds = f"[{share(summary[f'{key}_ci_low'])}, {share(summary[f'{key}_ci_high'])}]"
            rows.append([label, share(summary[key]), bounds])
    yield Table(["", "Estimate", "95% interval"], rows, bold_row=0)
    yield from game_blocks(result, places)

    keys = ("mean", "std", "min", "median", "max")
    spreads = {"Return": returns, "Length": summary["length"] | {"median": float(np.median(result.episodes.length))}}
    rows = [[label, *(number(values[key], places) for key in keys)] for label, values in spreads.items()]
    for name, each in metrics.items():
        spread = each | {"median": float(np.median(result.episodes.metrics[name]))}
        rows.append([name, *(number(spread[key], decimals([each["min"], each["max"]])) for key in keys)])
    yield Table(["", *map(str.capitalize, keys)], rows)

    marks, threshold = {"Mean": returns["mean"]}, result.env["reward_threshold"]
    if threshold is not None and returns["min"] <= threshold <= returns["max"]:
        marks[f"Solved at {threshold:g}"] = threshold
    yield sketch_histogram("Returns", result.episodes.returns, places)
    yield charts.histogram("Return distribution", "", "Return", result.episodes.returns, marks)
    for name in metrics:
        if np.ptp(values := result.episodes.metrics[name]):
            yield charts.histogram(f"Distribution of {name}", "", name, values, {"Mean": metrics[name]["mean"]})
    if "success_rate_any" in summary:
        where, other = ("the last", "any") if rule == "last" else ("any", "last")
        yield f"Success counts on {where} step here. env.success_rule={other} is the other rule."
    yield "Intervals cover episode luck for this policy, not training runs."
