"""Decides what a report says of some runs and sweeps, and in which order."""

from collections.abc import Sequence
from pathlib import Path

from evalkit._util.wording import counted
from evalkit.core.blocks import Command, Finding
from evalkit.report.document import Document, Section
from evalkit.report.facts import RunFacts
from evalkit.report.runs import as_one_section, run_blocks
from evalkit.report.sources import SavedRun, SavedSweep
from evalkit.results.compare.ranking import leaderboards, rank
from evalkit.results.sweep import result_row, row_name
from evalkit.settings.metrics import Ranking
from evalkit.views.boards import board_blocks, board_finding
from evalkit.views.sweep import sweep_blocks

MAX_CLOSER_LOOKS = 8


def compose(runs: Sequence[SavedRun], sweeps: Sequence[SavedSweep]) -> Document:
    """The report. Single runs of one environment share a leaderboard; each sweep keeps its own."""
    is_alone = len(runs) + len(sweeps) == 1
    document, facts = Document(_title(runs, sweeps)), RunFacts()
    for run in runs:
        facts.note(run.name, run.result)
        facts.warn(run.name, run.result.warnings)
    for saved in sweeps:
        _note_jobs(facts, saved, is_alone)
    facts.add_warnings(document)

    if not is_alone:
        _add_shared_boards(document, runs)
    for run in runs:
        if is_alone:
            document.take(run_blocks(run, is_alone))
        else:
            document.take(as_one_section(run, run.name, folded=len(runs) > 2), f"{run.name}: ")
    for saved in sweeps:
        if not is_alone:
            document.sections.append(Section(saved.name, _kind(saved), [], folded=False))
        _state_jobs(document, saved, "" if is_alone else f"{saved.name}: ")
        _add_sweep(document, saved)
    facts.add_rest(document)
    return document


def _title(runs: Sequence[SavedRun], sweeps: Sequence[SavedSweep]) -> str:
    if len(runs) + len(sweeps) > 1:
        counts = {"runs": len(runs), "sweeps": len(sweeps)}
        return " and ".join(counted(count, things) for things, count in counts.items() if count)
    if runs:
        return f"{runs[0].result.policy['path']} on {runs[0].result.env['id']}"
    return f"{sweeps[0].name}: {_kind(sweeps[0])}"


def _kind(saved: SavedSweep) -> str:
    sweep = saved.sweep
    kind = (
        "suite" if "suite" in sweep.details else "sweep" if sweep.evaluator == "reward" else f"{sweep.evaluator} study"
    )
    return f"{kind} of {counted(len(sweep.rows), 'jobs')}"


def _note_jobs(facts: RunFacts, saved: SavedSweep, is_alone: bool) -> None:
    facts.warn(saved.name, saved.sweep.warnings)
    for row in (row for row in saved.sweep.rows if row["status"] == "complete"):
        name = row_name(row) if is_alone else f"{saved.name}: {row_name(row)}"
        facts.warn(name, row["warnings"])
        if job := saved.job(row["folder"]):
            facts.note(name, job.result)
        else:
            facts.warn(name, ["Its result cannot be read from the sweep's folder, so only its row is shown."])


def _add_shared_boards(document: Document, runs: Sequence[SavedRun]) -> None:
    by_file = {str(run.file): run.result for run in runs}
    rows = [result_row(str(run.file), {"policy": run.name}, run.result) for run in runs]
    rankings = {run.result.ranking for run in runs}
    ranking = rankings.pop() if len(rankings) == 1 else Ranking()
    for title, board in leaderboards(rank(rows, Path(), ranking), ranking).items():
        table = board_blocks(title, board, ranking, by_file.get) if board[1:] else []
        document.take([*board_finding(title, board, ranking), *table])


def _state_jobs(document: Document, saved: SavedSweep, prefix: str) -> None:
    """What is unfinished, and the gates' verdicts."""
    rows = saved.sweep.rows
    statuses = [row["status"] for row in rows]
    if unfinished := [f"{statuses.count(s):,} {s}" for s in ("failed", "interrupted", "skipped") if s in statuses]:
        finished = f"{statuses.count('complete'):,} of {counted(len(rows), 'jobs')} finished"
        document.state(
            "incomplete", f"{prefix}Only {finished} ({', '.join(unfinished)}). The numbers are theirs alone."
        )
    elif saved.sweep.status != "complete":
        document.state("incomplete", f"{prefix}The sweep stopped before its end ({saved.sweep.status}).")
    for row in rows:
        name, error = row_name(row), row["error"]
        if error:
            document.state("incomplete", prefix + (error if error.startswith(name) else f"{name}: {error}"))
    gated = [(row_name(row), row["gate"]) for row in rows if row["gate"]]
    passed = sum(gate["verdict"] == "pass" for _, gate in gated)
    # Across scenarios a gate holds in all or not at all, which their own view says.
    if passed and not any("scenario" in row["settings"] for row in rows):
        document.state("pass", f"{prefix}Passed by {passed:,} of {counted(len(rows), 'jobs')}.")
    for name, gate in gated:
        if gate["verdict"] != "pass" or passed == len(rows):
            document.state(gate["verdict"], f"{prefix}{name}: {gate['sentence']}")
    replays = [Command(name, gate["replay"]) for name, gate in gated if "replay" in gate]
    document.add("Replay the episodes that failed the gate", replays[:MAX_CLOSER_LOOKS], folded=True)


def _add_sweep(document: Document, saved: SavedSweep) -> None:
    chosen = document.take(sweep_blocks(saved.sweep, lambda folder: getattr(saved.job(folder), "result", None)))
    for heading, folder in chosen[:MAX_CLOSER_LOOKS]:
        if job := saved.job(folder):
            blocks = as_one_section(job, heading, folded=len(chosen) > 1)
            document.take(block for block in blocks if not isinstance(block, Finding))
