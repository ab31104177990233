"""Runs what ``evalkit run`` composed, and hands the outcome to the terminal and to CI."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from evalkit.execution.evaluation import Progress
from evalkit.execution.spec import RunSpec
from evalkit.jobs.evaluator import Job
from evalkit.jobs.folders import new_folder
from evalkit.jobs.job import run_job
from evalkit.jobs.sweep import run_sweep
from evalkit.results.files import result_json
from evalkit.results.own_files import RESULT_FILE, SUMMARY_FILE
from evalkit.results.result import Result
from evalkit.results.sweep import Sweep, row_name, sweep_json
from evalkit.settings.run import RunSettings
from evalkit_cli import process
from evalkit_cli.ci import Verdicts
from evalkit_cli.exits import Exit, worst
from evalkit_cli.render.messages import show_warnings
from evalkit_cli.render.progress import progress_bar
from evalkit_cli.render.result import show_result
from evalkit_cli.render.sweep import show_problems, show_sweep

T = TypeVar("T", Result, Sweep)


@dataclass(frozen=True)
class Output:
    """How the user wants to be answered, and what they typed."""

    arguments: Sequence[str]
    verdicts: Verdicts
    as_json: bool
    quiet: bool


def run_one(settings: RunSettings, output: Output) -> int:
    """Evaluate one policy, and return the exit code."""
    out = _begin([settings], output)

    def publish(result: Result) -> None:
        told = output.verdicts.tell([(f"{result.policy['path']} on {result.env['id']}", result.gate, result.error)])
        show_warnings([*result.warnings, *told])
        if output.as_json:
            sys.stdout.writelines(result_json(result))
        elif not output.quiet:
            show_result(result, Path(out, RESULT_FILE), output.arguments)

    spec = RunSpec(replace(settings, out=out))
    result = _run(lambda progress: run_job(spec, progress), "episodes", publish, output)
    return _exit_code(result.status, result.gate)


def run_many(jobs: list[Job], output: Output) -> int:
    """Run a sweep or a study, and return the exit code."""
    out = _begin([job.settings for job in jobs], output)

    def publish(sweep: Sweep) -> None:
        unfinished = ("failed", "interrupted")
        outcomes = [
            (row_name(row), row["gate"], row["error"] or row["status"] if row["status"] in unfinished else None)
            for row in sweep.rows
        ]
        show_warnings(output.verdicts.tell(outcomes))
        show_problems(sweep, output.arguments)
        if output.as_json:
            sys.stdout.write(sweep_json(sweep))
        elif not output.quiet:
            show_sweep(sweep, Path(out, SUMMARY_FILE), output.arguments)

    sweep = _run(lambda progress: run_sweep(jobs, out, progress), "jobs", publish, output)
    return worst(_exit_code(row["status"], row["gate"]) for row in sweep.rows)


def _begin(runs: Sequence[RunSettings], output: Output) -> str:
    """The output folder."""
    out, process.timeout_s = runs[0].out or new_folder(), runs[0].timeout_s
    output.verdicts.expect(out, any(settings.gate.has_bar for settings in runs))
    return out


def _run(work: Callable[[Progress], T], unit: str, publish: Callable[[T], None], output: Output) -> T:
    """Publish what ``work`` returns, or the partial outcome that its failure carries."""
    try:
        # Whatever an environment prints must not end up in the JSON.
        with progress_bar(unit, output.quiet) as progress, redirect_stdout(sys.stderr):
            outcome = work(progress)
    except BaseException as error:
        if isinstance(partial := getattr(error, "result", None), Result | Sweep):
            publish(partial)  # type: ignore[arg-type]
        raise
    publish(outcome)
    return outcome


def _exit_code(status: str, gate: dict[str, Any] | None) -> int:
    if status in ("failed", "interrupted"):
        return Exit.FAILED if status == "failed" else Exit.INTERRUPTED
    return gate["exit_code"] if gate else Exit.OK
