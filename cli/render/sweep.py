"""A sweep, its problems, and what to do next."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from rich.text import Text

from evalkit._util.errors import code_of
from evalkit._util.files import expanded
from evalkit._util.wording import counted, listed
from evalkit.results.compare.ranking import leaderboards
from evalkit.results.files import load_result
from evalkit.results.own_files import SUMMARY_CSV, SUMMARY_FILE
from evalkit.results.sweep import Row, Sweep, row_name
from evalkit.settings.command import assignment
from evalkit.settings.metrics import Ranking
from evalkit.settings.run import RunSettings
from evalkit.views.boards import MOST_ROWS
from evalkit.views.result import verdict_blocks
from evalkit.views.sweep import sweep_blocks
from evalkit_cli.render.blocks import show_blocks
from evalkit_cli.render.console import show, text
from evalkit_cli.render.messages import command_with, show_warnings
from evalkit_cli.render.result import show_replay

_NAMES_IN_A_WARNING = 3
_OF_THE_SAMPLE = ("few_episodes", "no_spread")


def show_problems(sweep: Sweep, arguments: Sequence[str]) -> None:
    """Every job that failed, and each warning once, on stderr."""
    jobs_by_warning: dict[str, dict[str, str]] = defaultdict(dict)
    # A table over training runs shows no interval over episodes, and so needs no word on how far to trust one.
    is_over_runs = sweep.by_method and len({row["run"] for row in sweep.rows}) > 1
    for row in sweep.rows:
        for warning in row["warnings"]:
            is_of_sample = code_of(warning) in _OF_THE_SAMPLE
            if not (is_of_sample and is_over_runs and not row["gate"]):
                cause = re.sub(r"-?\d[\d.,]*", "", warning) if is_of_sample else warning
                jobs_by_warning[cause][row_name(row)] = warning
    for said in list(jobs_by_warning.values())[:MOST_ROWS]:
        (name, warning), *others = said.items()
        if len(set(said.values())) > 1:
            show_warnings([f"{name}, and likewise {counted(len(others), 'other jobs')}: {warning}"])
        else:
            who = "every job" if len(said) == len(sweep.rows) else listed(list(said), _NAMES_IN_A_WARNING)
            show_warnings([f"{who}: {warning}"])
    if len(jobs_by_warning) > MOST_ROWS:
        show_warnings([f"{SUMMARY_FILE} has {len(jobs_by_warning) - MOST_ROWS:,} more warnings."])
    show_warnings(sweep.warnings)
    _show_errors(sweep.rows, arguments)


def _show_errors(rows: list[Row], arguments: Sequence[str]) -> None:
    """Each distinct fix comes once as a command: the whole sweep's if every job needs it, or else one job's."""
    shown = set()
    for row in (row for row in rows if row["status"] == "failed"):
        name, error = row_name(row), str(row["error"])
        named = error if error.startswith((f"{name} ", f"{name}:")) else f"{name}: {error}"
        show(Text.assemble(("error: ", "bold red"), text(named)), stderr=True)
        fix = row["retry_with"]
        if tuple(fix) in shown:
            show(f"  with {shlex.join(fix)}", stderr=True)
        elif fix:
            shown.add(tuple(fix))
            if row["code"] == "other_run" or all(other["retry_with"] == fix for other in rows):
                command = command_with(arguments, fix)
            else:
                fixed = {setting.partition("=")[0] for setting in fix}
                own = [setting for setting in _as_settings(row) if setting.partition("=")[0] not in fixed]
                command = command_with(arguments, [*own, *fix], ["-m", "--multirun", "suite", "out"])
            show(f"  {command}", stderr=True)


def show_sweep(sweep: Sweep, out: str, arguments: Sequence[str]) -> None:
    """The leaderboards, or a study's own view, then the verdicts and where it all went."""
    folder = expanded(out)
    gates = [(row_name(row), gate) for row in sweep.rows if (gate := row["gate"]) and gate["verdict"] != "pass"]
    verdicts = [block for name, gate in gates[:MOST_ROWS] for block in verdict_blocks(gate, f"{name}: ")]
    closers = show_blocks([*sweep_blocks(sweep, lambda name: load_result(folder / name)), *verdicts])
    show(f"Saved {Path(out, SUMMARY_FILE)} and {SUMMARY_CSV} ({_totals(sweep)})")
    if sweep.status == "interrupted":
        show("Resume it:", f"  {command_with(arguments, [f'out={out}'], ['overwrite'])}")
    elif closers and not any("replay" in gate for _, gate in gates):
        rows = [row for row in sweep.rows if row["folder"] == closers[0].folder]
        row, *_ = rows or next(iter(leaderboards(sweep.rows, Ranking.of(sweep.rank_by)).values()))
        settings = [setting for setting in _as_settings(row) if not setting.startswith(("seed=", "episodes="))]
        show_replay(load_result(folder / row["folder"]), arguments, settings)


def _totals(sweep: Sweep) -> str:
    statuses = [row["status"] for row in sweep.rows]
    reused = sum(row["episodes_reused"] or 0 for row in sweep.rows)
    parts = [
        counted(len(statuses), "jobs"),
        *(f"{statuses.count(name):,} {name}" for name in ("failed", "interrupted", "skipped") if name in statuses),
        *([f"reused {counted(reused, 'episodes')}"] if reused else []),
        f"{sweep.total_s:.1f} s",
    ]
    return ", ".join(parts)


def _as_settings(row: Row) -> list[str]:
    """The arguments that pick this job. A study also tells its jobs apart by labels that are no settings."""
    known = {field.name for field in fields(RunSettings)} - {"suite"}
    return [assignment(key, value) for key, value in row["settings"].items() if key.partition(".")[0] in known]
