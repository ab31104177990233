"""Runs many jobs into one folder, and sums them up."""

import math
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter

from evalkit._util import heartbeat
from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit.checkpoints import hub
from evalkit.checkpoints.names import natural_order
from evalkit.core import plugins
from evalkit.core.registry import EVALUATORS
from evalkit.execution.evaluation import Progress
from evalkit.execution.executors import open_executor
from evalkit.jobs.evaluator import Findings, Job
from evalkit.jobs.expand import left_out_warning
from evalkit.jobs.experiment import last_checkpoints, run_warnings
from evalkit.jobs.folders import claimed
from evalkit.jobs.scenarios import idle_scenarios, with_own_baselines
from evalkit.jobs.suite import sum_up
from evalkit.jobs.tracking import require_trackable, track_jobs
from evalkit.jobs.training_runs import group_runs
from evalkit.jobs.workspace import SweepFolder
from evalkit.results.compare.ranking import rank, shared_statistics
from evalkit.results.experiments.sources import of_rows
from evalkit.results.own_files import SUMMARY_CSV, SUMMARY_FILE, require_room
from evalkit.results.result import Status
from evalkit.results.sweep import Sweep, without_held_out
from evalkit.settings.run import RunSettings


def run_sweep(jobs: Sequence[Job], out: str, progress: Progress | None = None) -> Sweep:
    """Run or resume the jobs, or the study that they name, and write summary.json and summary.csv.

    After Ctrl-C the summary so far is written, and is the attribute ``result`` of the KeyboardInterrupt.

    Raises:
        InputError: A setting of any job is bad, or ``out`` holds other runs. Nothing was played.
    """
    evaluator, started = jobs[0].settings.evaluator, perf_counter()
    _require_one_kind(jobs)
    require_trackable(replace(jobs[0].settings, out=out))
    by_method = any(job.by_method for job in jobs) and (not evaluator.is_study or evaluator.name == "curve")
    commits: dict[tuple[str, str], str] = {}
    jobs = [replace(job, settings=hub.pinned(job.settings, commits)) for job in with_own_baselines(jobs)]
    matched = {path for paths in {id(job.left_out): job.left_out for job in jobs}.values() for path in paths}
    left_out = sorted(matched - {job.settings.policy.path for job in jobs}, key=natural_order)

    def finish(findings: Findings, status: Status) -> Sweep:
        warnings = [
            *dict.fromkeys(warning for job in jobs for warning in job.warnings),
            *findings.warnings,
            *shared_statistics(findings.rows, workspace.policy_of),
            *idle_scenarios(findings.rows, folder),
        ]
        warnings += [text for text in plugins.failures() if all(text not in row["warnings"] for row in findings.rows)]
        warnings += [left_out_warning(left_out)] if left_out else []
        rows = (
            findings.rows if findings.are_ranked else rank(findings.rows, workspace.is_tied, jobs[0].settings.ranking)
        )
        summary = Sweep(
            status=status,
            evaluator=evaluator.name,
            details=plain(findings.details),
            warnings=warnings,
            total_s=perf_counter() - started,
            rows=rows,
            left_out=left_out,
            rank_by=jobs[0].settings.rank_by,
            by_method=by_method,
            folder=folder,
        )
        workspace.write(summary)
        return summary

    limit = max(job.settings.timeout_s or math.inf for job in jobs)
    with claimed(out) as folder, open_executor(jobs[0].settings.executor) as executor, heartbeat.limited(limit):
        require_room([folder / SUMMARY_FILE, folder / SUMMARY_CSV])
        workspace = SweepFolder(folder, progress, executor)
        try:
            if evaluator.is_study:
                findings = EVALUATORS[evaluator.name].run(list(jobs), workspace)
            else:
                findings = Findings(workspace.run(jobs))
            if by_method and not evaluator.is_study:
                group_runs(jobs, findings.rows, findings.warnings, are_series=False)
            findings = _summed_up(findings, workspace, by_method, is_suite=jobs[0].entry is not None)
        except KeyboardInterrupt as interrupt:
            if workspace.rows:
                interrupt.result = finish(Findings(list(workspace.rows.values())), "interrupted")  # type: ignore[attr-defined]
            raise
        summary = finish(findings, "failed" if any(row["status"] == "failed" for row in findings.rows) else "complete")
        if jobs[0].settings.logger.name and (problems := _track(jobs[0].settings, summary, workspace)):
            workspace.write(summary := replace(summary, warnings=[*summary.warnings, *problems]))
        return summary


def _track(settings: RunSettings, summary: Sweep, workspace: SweepFolder) -> list[str]:
    rows = without_held_out(summary.rows)
    return track_jobs(settings, [workspace.jobs[row["folder"]] for row in rows], rows, str(workspace.out))


def _summed_up(findings: Findings, workspace: SweepFolder, by_method: bool, is_suite: bool) -> Findings:
    """With what there is to say across training runs. In a suite, each counts with its last checkpoint."""
    rows, details, warnings = findings.rows, findings.details, findings.warnings
    if by_method:
        experiment = of_rows(str(workspace.out), rows)
        rows, warnings = last_checkpoints(experiment), [*warnings, *run_warnings(experiment, workspace)]
    if is_suite and rows:
        suite = sum_up([workspace.jobs[row["folder"]] for row in rows], rows, workspace)
        details, warnings = details | suite.details, [*warnings, *suite.warnings]
    agents = details.get("suite", {}).get("agents", [])
    repeated = {name for agent in agents for task in agent["tasks"] if task["runs"] > 1 for name in task["folders"]}
    is_over_runs = by_method and len({row["run"] for row in findings.rows}) > 1
    for row in (row for row in findings.rows if is_over_runs or row["folder"] in repeated):
        row["interval_counts"] = False
    return replace(findings, details=details, warnings=warnings)


def _require_one_kind(jobs: Sequence[Job]) -> None:
    def kind(job: Job) -> dict[str, object]:
        settings = job.settings
        return {
            "evaluators": settings.evaluator.name,
            "values of rank_by": settings.rank_by,
            "executors": settings.executor,
            "loggers": settings.logger,
            "output folders": settings.out,
            "suites and single environments": job.entry is None,
        }

    first = kind(jobs[0])
    for what in (what for job in jobs for what, value in kind(job).items() if value != first[what]):
        raise InputError(f"one sweep cannot mix {what}", "Run a command for each.")
