"""What the views of several evaluators say alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Only, Table
from evalkit.results.own_files import SUMMARY_CSV
from evalkit.results.result import Result

OpenJob = Callable[[str], Result | None]
"""Gives the result in a row's folder, if that can be read. "" stands for the first row's."""


def actions_of(result: Result) -> str:
    mode = "deterministic" if result.config["deterministic"] else "sampled"
    return f"{'random' if result.policy['format'] == 'random' else mode} actions"


def conditions(result: Result) -> str:
    """The sample and how it was played."""
    config, count = result.config, len(result.episodes)
    episodes = counted(count, "episodes")
    if (each := len(result.env.get("game", {}).get("seats", ()))) > 1:
        episodes += f" ({count * each:,} games)"
    if rows := result.env.get("num_envs"):
        episodes += f" in waves of {rows:,}"
    if backend := result.env.get("backend"):
        episodes += f" on {backend}"
    if result.status != "complete":
        episodes = f"PARTIAL ({result.status}): {count:,} of {counted(result.episodes_planned, 'episodes')}"
    seeds = "given seeds" if config["env_seeds"] else f"seed {config['seed'] or 0}"
    if config["baseline"] and config["seed"] is None and count and result.episodes.env_seed[0] != 0:
        seeds = "the baseline's seeds"
    return f"{episodes}, {seeds}, {actions_of(result)}, {result.timing['device']}"


def assumed(result: Result | None, whose: str = "") -> Only:
    """A policy's assumptions. A report has a section for all of them."""
    return Only("terminal", [f"Assumed{whose}: {text}" for text in (result.policy["assumptions"] if result else [])])


def table_of(columns: Mapping[str, Callable[[Any], str]], things: Sequence[Any]) -> Table:
    """A row for each thing."""
    return Table(list(columns), [[cell(thing) for cell in columns.values()] for thing in things], sortable=True)


def long_table(table: Table, most: int, things: str, centre: int = 0) -> Iterator[Block]:
    """The terminal gets only ``most`` rows, around the one at ``centre``."""
    start, left_out = max(0, min(centre - most // 2, len(table.rows) - most)), len(table.rows) - most
    note = [f"{SUMMARY_CSV} has the other {counted(left_out, things)}."] if left_out > 0 else []
    yield Only("terminal", [replace(table, rows=table.rows[start : start + most]), *note])
    yield Only("report", [table])
