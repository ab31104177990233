"""A sweep as one leaderboard for each environment."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from rich.text import Text

from evalkit.report.findings import board_rivals, board_sample, board_table, name_on_board
from evalkit.results.files import load_result
from evalkit.results.ranking import leaderboards
from evalkit.results.sweep import SUMMARY_CSV, SUMMARY_FILE, Row, Sweep, row_name
from evalkit.results.wording import counted
from evalkit.settings.command import assignment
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
    mode = "deterministic actions" if best.config["deterministic"] else "sampled actions"
    modes = [] if "deterministic" in board[0]["settings"] or best.policy["format"] == "random" else [mode]
    show(
        Text.assemble(text(env_id, "bold"), text(", ".join(["", board_sample(board), *modes, best.timing["device"]]))),
        "",
    )
    ranked = board_table(board)
    show(table(ranked.headings, ranked.rows[:_MOST_ROWS]), "")
    if len(board) > _MOST_ROWS:
        say(f"{SUMMARY_CSV} has the other {len(board) - _MOST_ROWS:,} rows.")
    if len(board) > 1:
        say(f"Best: {name_on_board(board[0])}; {board_rivals(board)}.")
    for assumption in best.policy["assumptions"]:
        say(f"Assumed for {name_on_board(board[0])}: {assumption}")
    show("")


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
    return [assignment(key, value) for key, value in row["settings"].items() if key.partition(".")[0] in known]
