"""One result as a table."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from rich.text import Text

from evalkit.report.findings import conditions, estimates_table
from evalkit.results.files import EPISODES_FILE, RESULT_FILE
from evalkit.results.numbers import decimals, number
from evalkit.results.result import Result
from evalkit.results.wording import counted
from evalkit.settings.marks import Mark, marked
from evalkit.settings.run import RunSettings
from evalkit_cli.render.console import has_unicode, say, show, table, text
from evalkit_cli.render.messages import command_with

_BINS = 40
_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
# What a replay of one episode does without.
_NOT_REPLAYED = (*marked(RunSettings, Mark.VERDICT | Mark.NO_NUMBER), "-m", "--multirun", "--json", "--quiet", "-q")


def show_result(result: Result, out: str, arguments: Sequence[str]) -> None:
    """What was measured, the numbers, what was assumed, the verdict, and where it all went."""
    show(text(f"{result.policy['path']} on {result.env['id']}", "bold"))
    say(conditions(result))
    if len(result.episodes):
        summary = result.summary
        places = decimals([summary["return"]["min"], summary["return"]["max"]])
        show("", _estimates(summary, places), "", _spread(result, places), *_histogram(result, places), "")
        say("Intervals cover episode luck for this policy, not training runs.")
    for assumption in result.policy["assumptions"]:
        say(f"Assumed: {assumption}")
    if renderer := details_renderer(result.evaluator):
        renderer.show_details(result)
    if result.gate:
        say(verdict_line(result.gate))
    timing = result.timing
    reused = f"; reused {counted(timing['episodes_reused'], 'episodes')}" if timing["episodes_reused"] else ""
    played = f"{counted(timing['steps'], 'steps')} in {timing['rollout_s']:.2f} s"
    say(f"Saved {Path(out, RESULT_FILE)} and {EPISODES_FILE} ({played}{reused})")
    if "recordings" in result.details:
        from evalkit_cli.render.recordings import show_recordings

        show_recordings(result, out)
    if result.status != "complete":
        show("Resume it:", f"  {command_with(arguments, [f'out={out}'], ['overwrite'])}")
    elif len(result.episodes) > 1:
        show_replay(result, arguments)


def details_renderer(evaluator: str) -> Any:
    """The module here that is named for an evaluator and shows its details, if there is one."""
    name = f"evalkit_cli.render.{evaluator}"
    return import_module(name) if find_spec(name) else None


def verdict_line(gate: Mapping[str, Any]) -> Text:
    """The gate's sentence, which opens with its verdict."""
    return text(gate["sentence"], _VERDICT_STYLES[gate["verdict"]])


def show_replay(result: Result, arguments: Sequence[str], settings: Sequence[str] = ()) -> None:
    """The command that replays the worst episode. ``settings`` pick the job, if it is one of a sweep's."""
    worst = int(result.episodes.returns.argmin())
    sampled = [] if result.config["deterministic"] else ["deterministic=false"]
    left_out = (*_NOT_REPLAYED, "deterministic")
    add = [*(setting for setting in settings if re.split("[.=]", setting)[0] not in left_out), *sampled]
    add += [f"env_seeds=[{result.episodes.env_seed[worst]}]", "record.video=all"]
    show(f"Replay the worst episode (return {result.episodes.returns[worst]:.6g}):")
    show(f"  {command_with(arguments, add, _NOT_REPLAYED)}")


def _estimates(summary: Mapping[str, Any], places: int) -> Any:
    estimates = estimates_table(summary, places)
    mean, *others = estimates.rows
    return table(estimates.headings, [[text(cell, "bold") for cell in mean], *others])


def _spread(result: Result, places: int) -> Any:
    keys = ("mean", "std", "min", "median", "max")
    lengths = result.summary["length"] | {"median": float(np.median(result.episodes.length))}
    rows = [
        [label, *(number(values[key], places) for key in keys)]
        for label, values in (("Return", result.summary["return"]), ("Length", lengths))
    ]
    return table(["", *map(str.capitalize, keys)], rows)


def _histogram(result: Result, places: int) -> list[str]:
    returns = result.episodes.returns
    low, high = returns.min(), returns.max()
    if low == high:
        return []
    counts = np.bincount(np.minimum((returns - low) / (high - low) * _BINS, _BINS - 1).astype(int), minlength=_BINS)
    bars = " ▁▂▃▄▅▆▇█" if has_unicode() else " .:-=+*#@"
    heights = np.ceil(counts / counts.max() * (len(bars) - 1)).astype(int)
    return [
        "",
        f"  Returns  {number(low, places)} |{''.join(bars[height] for height in heights)}| {number(high, places)}",
    ]
