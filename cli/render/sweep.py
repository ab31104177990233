"""A sweep as one leaderboard for each environment."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from rich.text import Text

from evalkit.results.files import load_result
from evalkit.results.numbers import decimals, interval, number, share
from evalkit.results.ranking import leaderboards
from evalkit.results.sweep import SUMMARY_CSV, SUMMARY_FILE, Row, Sweep, row_name
from evalkit.results.wording import counted
from evalkit.settings.run import RunSettings
from evalkit_cli.render.console import say, show, table, text
from evalkit_cli.render.messages import command_with, show_warnings
from evalkit_cli.render.result import details_renderer, show_replay, verdict_line
from evalkit_cli.render.suite import show_suite

_MOST_ROWS = 60
_NAMES_IN_A_WARNING = 3


def show_problems(sweep: Sweep, arguments: Sequence[str]) -> None:
    """Every job that failed, and each warning once, on stderr."""
    jobs_by_warning = defaultdict(list)
    for row in sweep.rows:
        for warning in row["warnings"]:
            jobs_by_warning[warning].append(row_name(row))
    for warning, names in list(jobs_by_warning.items())[:_MOST_ROWS]:
        more = f" and {len(names) - _NAMES_IN_A_WARNING:,} more" if len(names) > _NAMES_IN_A_WARNING else ""
        who = "every job" if len(names) == len(sweep.rows) else ", ".join(names[:_NAMES_IN_A_WARNING]) + more
        show_warnings([f"{who}: {warning}"])
    if len(jobs_by_warning) > _MOST_ROWS:
        show_warnings([f"{SUMMARY_FILE} has {len(jobs_by_warning) - _MOST_ROWS:,} more warnings."])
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
            if fix == ["overwrite=true"] or all(other["retry_with"] == fix for other in rows):
                command = command_with(arguments, fix)
            else:
                fixed = {setting.partition("=")[0] for setting in fix}
                own = [setting for setting in _as_settings(row) if setting.partition("=")[0] not in fixed]
                command = command_with(arguments, [*own, *fix], ["-m", "--multirun", "suite", "out"])
            show(f"  {command}", stderr=True)


def show_sweep(sweep: Sweep, out: str, arguments: Sequence[str]) -> None:
    """The leaderboards, or a study's own view, then the verdicts and where it all went."""
    folder, boards = Path(out).expanduser(), leaderboards(sweep.rows)
    renderer = details_renderer(sweep.evaluator) if sweep.details else None
    if "suite" in sweep.details:
        show_suite(sweep.details["suite"])
    elif hasattr(renderer, "show_study"):
        renderer.show_study(sweep, folder)  # type: ignore[union-attr]
    elif boards:
        for env_id, board in boards.items():
            _show_leaderboard(env_id, board, folder)
        say("Intervals cover episode luck for these policies, not training runs.")
    for row in [row for row in sweep.rows if row["gate"] and row["gate"]["verdict"] != "pass"][:_MOST_ROWS]:
        say(Text.assemble(text(f"{row_name(row)}: "), verdict_line(row["gate"] or {})))
    show(f"Saved {Path(out, SUMMARY_FILE)} and {SUMMARY_CSV} ({_totals(sweep)})")
    if sweep.status == "interrupted":
        show("Resume it:", f"  {command_with(arguments, [f'out={out}'], ['overwrite'])}")
    elif boards and "suite" not in sweep.details and sweep.evaluator != "fitness":
        best = next(iter(boards.values()))[0]
        _show_replay(getattr(renderer, "row_to_replay", lambda sweep: best)(sweep), folder, arguments)


def _show_leaderboard(env_id: str, board: list[Row], folder: Path) -> None:
    best = load_result(folder / board[0]["folder"])
    counts = sorted({row["episodes"] or 0 for row in board})
    sample = counted(counts[0], "episodes") if len(counts) == 1 else f"{counts[0]:,} to {counts[-1]:,} episodes"
    mode = "deterministic actions" if best.config["deterministic"] else "sampled actions"
    modes = [] if "deterministic" in board[0]["settings"] or best.policy["format"] == "random" else [mode]
    show(
        Text.assemble(text(env_id, "bold"), text(", ".join(["", f"{sample} each", *modes, best.timing["device"]]))), ""
    )
    places = decimals(row["mean"] for row in board)
    columns: dict[str, Any] = {
        "Job": _name_on_board,
        "Mean": lambda row: number(row["mean"], places),
        "95% interval": lambda row: interval(row["ci_low"], row["ci_high"], places),
        "Gap": lambda row: "best" if row["rank"] == 1 else number(row["gap_to_best"], places),
        "Tied": lambda row: "yes" if row["tied_with_best"] else "no",
        "Truncated": lambda row: share(row["truncation_rate"]),
    }
    if any(row["success_rate"] is not None for row in board):
        columns["Success"] = lambda row: share(row["success_rate"])
    if any(row["gate"] for row in board):
        columns["Gate"] = lambda row: row["gate"]["verdict"] if row["gate"] else ""
    show(table(list(columns), [[cell(row) for cell in columns.values()] for row in board[:_MOST_ROWS]]), "")
    if len(board) > _MOST_ROWS:
        say(f"{SUMMARY_CSV} has the other {len(board) - _MOST_ROWS:,} rows.")
    if len(board) > 1:
        tied = sum(bool(row["tied_with_best"]) for row in board[1:])
        rivals = f"{tied:,} of the other {len(board) - 1:,} {'is' if tied == 1 else 'are'} too close to call"
        say(f"Best: {_name_on_board(board[0])}; {rivals if tied else 'every other job is clearly behind'}.")
    for assumption in best.policy["assumptions"]:
        say(f"Assumed for {_name_on_board(board[0])}: {assumption}")
    show("")


def _name_on_board(row: Row) -> str:
    settings = {key: value for key, value in row["settings"].items() if key not in ("env", "env.id")}
    return row_name(row | {"settings": settings}) if settings else str(row["policy_path"])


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


def _show_replay(best: Row, folder: Path, arguments: Sequence[str]) -> None:
    settings = [setting for setting in _as_settings(best) if not setting.startswith(("seed=", "episodes="))]
    show_replay(load_result(folder / best["folder"]), arguments, settings)


def _as_settings(row: Row) -> list[str]:
    """The arguments that pick this job. A study also tells its jobs apart by labels that are no settings."""
    known = {field.name for field in fields(RunSettings)} - {"suite"}
    return [f"{key}={_as_typed(value)}" for key, value in row["settings"].items() if key.partition(".")[0] in known]


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    return "null" if value is None else str(value)
