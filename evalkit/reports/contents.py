"""Decides what a report says of some runs and sweeps, and in which order."""

from collections.abc import Sequence

from evalkit._util.wording import counted
from evalkit.core.blocks import Command, Finding
from evalkit.reports.document import Document, Section
from evalkit.reports.facts import RunFacts
from evalkit.reports.runs import as_one_section, run_blocks
from evalkit.reports.sources import SavedRun, SavedSweep
from evalkit.results.causes import failures, warnings_of
from evalkit.results.compare.ranking import leaderboards, rank_results
from evalkit.results.experiments.aggregates import compare_methods
from evalkit.results.experiments.selection import Selection
from evalkit.results.names import job_names
from evalkit.results.result import Result
from evalkit.results.saved import Saved
from evalkit.results.sweep import Sweep, result_row
from evalkit.settings.metrics import Ranking, agreed
from evalkit.views import experiment
from evalkit.views.boards import board_blocks, board_finding
from evalkit.views.sweep import sweep_blocks

MAX_CLOSER_LOOKS = 8


def compose(sources: Sequence[Saved]) -> Document:
    """The report. Single runs of one environment share a leaderboard; each sweep keeps its own."""
    (runs, sweeps), is_alone = _split(sources), len(sources) == 1
    document, facts = Document(_title(runs, sweeps)), _facts(runs)
    for saved in sweeps:
        facts.warn(saved.name, saved.sweep.warnings)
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


def compose_experiment(sources: Sequence[Saved], selection: Selection, with_facts: bool) -> Document:
    """It opens with the table, and its warnings come after the figures."""
    (runs, sweeps), comparison = _split(sources), compare_methods(selection)
    document = Document(experiment.title(selection), warnings=comparison["warnings"])
    for saved in sweeps:
        _state_jobs(document, saved, "" if len(sources) == 1 else f"{saved.name}: ")
    document.take(experiment.experiment_blocks(selection, comparison), in_order=True)
    if with_facts:
        facts = _facts(runs)
        facts.warn(selection.experiment.name, document.warnings)
        for saved in sweeps:
            _note_jobs(facts, saved, len(sources) == 1)
        facts.add_warnings(document)
        facts.add_rest(document)
    return document


def _split(sources: Sequence[Saved]) -> tuple[list[SavedRun], list[SavedSweep]]:
    runs = [SavedRun(name, each, folder) for name, each, folder in sources if isinstance(each, Result)]
    return runs, [SavedSweep(name, each, folder) for name, each, folder in sources if isinstance(each, Sweep)]


def _facts(runs: Sequence[SavedRun]) -> RunFacts:
    facts = RunFacts()
    for run in runs:
        facts.note(run.name, run.result)
        facts.warn(run.name, run.result.warnings)
    return facts


def _title(runs: Sequence[SavedRun], sweeps: Sequence[SavedSweep]) -> str:
    if len(runs) + len(sweeps) > 1:
        counts = {"runs": len(runs), "sweeps": len(sweeps)}
        return " and ".join(counted(count, things) for things, count in counts.items() if count)
    if runs:
        return runs[0].result.title
    return f"{sweeps[0].name}: {_kind(sweeps[0])}"


def _kind(saved: SavedSweep) -> str:
    sweep = saved.sweep
    kind = (
        "suite" if "suite" in sweep.details else "sweep" if sweep.evaluator == "reward" else f"{sweep.evaluator} study"
    )
    return f"{kind} of {counted(len(sweep.rows), 'jobs')}"


def _note_jobs(facts: RunFacts, saved: SavedSweep, is_alone: bool) -> None:
    names = job_names(saved.sweep.rows)
    for row in (row for row in saved.sweep.rows if row["status"] == "complete"):
        name = f"{saved.name}: " * (not is_alone) + names[row["folder"]]
        facts.warn(name, warnings_of(row))
        if job := saved.job(row["folder"]):
            facts.note(name, job.result)
        elif saved.folder:
            facts.warn(name, ["Its result cannot be read from the sweep's folder, so only its row is shown."])


def _add_shared_boards(document: Document, runs: Sequence[SavedRun]) -> None:
    by_name = {run.name: run.result for run in runs}
    rows = [result_row(run.name, {"policy": run.name}, run.result) for run in runs]
    ranking = Ranking.of(agreed(run.result.config.get("rank_by", "return") for run in runs))
    for title, board in leaderboards(rank_results(rows, by_name, ranking), ranking).items():
        table = board_blocks(title, board, ranking, by_name.get) if board[1:] else []
        document.take([*board_finding(title, board, ranking), *table])


def _state_jobs(document: Document, saved: SavedSweep, prefix: str) -> None:
    """What is unfinished, and the gates' verdicts."""
    rows, names = saved.sweep.rows, job_names(saved.sweep.rows)
    statuses = [row["status"] for row in rows]
    if unfinished := [f"{statuses.count(s):,} {s}" for s in ("failed", "interrupted", "skipped") if s in statuses]:
        finished = f"{statuses.count('complete'):,} of {counted(len(rows), 'jobs')} finished"
        document.state(
            "incomplete", f"{prefix}Only {finished} ({', '.join(unfinished)}). The numbers are theirs alone."
        )
    elif saved.sweep.status != "complete":
        document.state("incomplete", f"{prefix}The sweep stopped before its end ({saved.sweep.status}).")
    for message, hint, _ in failures(rows, names):
        document.state("incomplete", f"{prefix}{message}\n{hint}".strip())
    gated = [(names[row["folder"]], row["gate"]) for row in rows if row["gate"]]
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
    chosen = document.take(sweep_blocks(saved.sweep, saved.result))
    for heading, folder in chosen[:MAX_CLOSER_LOOKS]:
        if job := saved.job(folder):
            blocks = as_one_section(job, heading, folded=len(chosen) > 1)
            document.take(block for block in blocks if not isinstance(block, Finding))
