"""Runs many jobs into one folder, and sums them up."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from evalkit._util import heartbeat
from evalkit._util.errors import InputError, RunError, other_run
from evalkit._util.files import plain, require_exists, writing
from evalkit.checkpoints import hub
from evalkit.checkpoints.names import natural_order
from evalkit.core import plugins
from evalkit.core.registry import EVALUATORS
from evalkit.execution.evaluation import Progress
from evalkit.execution.executor import Executor
from evalkit.execution.executors import open_executor
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.execution.workers import with_timeout
from evalkit.jobs.evaluator import Findings, Job
from evalkit.jobs.expand import left_out_warning
from evalkit.jobs.experiment import labelled, last_checkpoints, run_warnings
from evalkit.jobs.folders import claimed
from evalkit.jobs.job import failed_row, row_of
from evalkit.jobs.scenarios import idle_scenarios, with_own_baselines
from evalkit.jobs.store import FolderStore, clear_outputs
from evalkit.jobs.suite import sum_up
from evalkit.jobs.training_runs import group_runs
from evalkit.results.compare.ranking import rank, shared_statistics
from evalkit.results.experiments.sources import of_sweep
from evalkit.results.files import load_result
from evalkit.results.gates.checks import guaranteed_bars
from evalkit.results.own_files import RESULT_FILE, SUMMARY_CSV, SUMMARY_FILE, holds_a_run, is_own, require_room
from evalkit.results.result import EnvInfo, Status
from evalkit.results.sweep import Row, Sweep, empty_row, load_sweep, write_sweep
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.presets import preset_names


class SweepFolder:
    """The ``Workspace`` of a sweep or a study.

    Attributes:
        jobs, rows: Of every job begun so far, by folder.
    """

    def __init__(self, out: Path, progress: Progress | None, executor: Executor) -> None:
        self.out = out
        self._executor, self._row_of = executor, partial(row_of, executor, {})
        self.jobs: dict[str, Job] = {}
        self.rows: dict[str, Row] = {}
        self._progress = progress or (lambda finished, planned: None)
        self._finished = 0

    def run(self, jobs: Sequence[Job]) -> list[Row]:
        placed = {job.folder: self._placed(job) for job in jobs}
        self._require_no_other_sweep(jobs)
        stored = {folder: _is_stored(job) for folder, job in placed.items()}
        unplayed = [job for folder, job in placed.items() if not stored[folder]]
        _check_settings(unplayed, self._executor)
        self._finished = sum(folder not in placed for folder in self.rows)
        self.jobs |= placed
        self.rows |= {name: labelled(empty_row(name, job.swept, "interrupted"), job) for name, job in placed.items()}
        if any(job.settings.gate.has_bar for job in jobs):
            # Should this process be killed, the next learns from the summary where verdicts lie.
            rows, name = list(self.rows.values()), jobs[0].settings.evaluator.name
            self.write(Sweep(status="interrupted", evaluator=name, details={}, warnings=[], total_s=0, rows=rows))
        self._progress(self._finished, len(self.rows))
        for job in (job for folder, job in placed.items() if stored[folder]):
            self._receive(job, self._row_of(job, job.settings.workers))
        alike = defaultdict(list)
        for job in unplayed:
            alike[job.settings.device, job.settings.workers].append(job)
        for group in alike.values():
            self._executor.map(self._row_of, group, group[0].settings, self._receive)
        rows = [self.rows[job.folder] for job in jobs]
        if rows and all(row["code"] == "no_such_key" for row in rows):  # a mistyped setting, which only playing shows
            raise InputError(*str(rows[0]["error"]).split("\n", 1), code="no_such_key")
        return rows

    def write(self, summary: Sweep) -> None:
        with writing(self.out):
            if holds_a_run(self.out):  # which overwrite has allowed
                clear_outputs(self.out)
            write_sweep(summary, self.out)

    def _placed(self, job: Job) -> Job:
        evaluator = EvaluatorSettings() if job.settings.evaluator.is_study else job.settings.evaluator
        return replace(job, settings=replace(job.settings, evaluator=evaluator, out=str(self.out / job.folder)))

    def _receive(self, job: Job, outcome: Row | RunError) -> None:
        self.rows[job.folder] = labelled(failed_row(job, outcome) if isinstance(outcome, RunError) else outcome, job)
        self._finished += 1
        self._progress(self._finished, len(self.rows))

    def _require_no_other_sweep(self, jobs: Sequence[Job]) -> None:
        if self.rows or not jobs or any(job.settings.overwrite for job in jobs):
            return
        other_sweep = False
        if is_own(self.out / SUMMARY_FILE):
            earlier = load_sweep(self.out)
            folders = {row["folder"] for row in earlier.rows if (self.out / row["folder"]).exists()}
            # A trainer that is being followed may have replaced every one of its checkpoints by now.
            follows = jobs[0].follows and earlier.evaluator == jobs[0].settings.evaluator.name
            other_sweep = bool(folders) and not follows and folders.isdisjoint(job.folder for job in jobs)
        if other_sweep or holds_a_run(self.out):
            why = ": none of its jobs has the swept settings and paths of one of these" if other_sweep else ""
            raise other_run(f"{self.out} already holds the results of other runs{why}")


def run_sweep(jobs: Sequence[Job], out: str, progress: Progress | None = None) -> Sweep:
    """Run or resume the jobs, or the study that they name, and write summary.json and summary.csv.

    After Ctrl-C the summary so far is written, and is the attribute ``result`` of the KeyboardInterrupt.

    Raises:
        InputError: A setting of any job is bad, or ``out`` holds other runs. Nothing was played.
    """
    evaluator, started = jobs[0].settings.evaluator, perf_counter()
    _require_one_kind(jobs)
    by_method = any(job.by_method for job in jobs) and (not evaluator.is_study or evaluator.name == "curve")
    commits: dict[tuple[str, str], str] = {}
    jobs = [replace(job, settings=hub.pinned(job.settings, commits)) for job in with_own_baselines(jobs)]
    matched = {path for paths in {id(job.left_out): job.left_out for job in jobs}.values() for path in paths}
    left_out = sorted(matched - {job.settings.policy.path for job in jobs}, key=natural_order)

    def finish(findings: Findings, status: Status) -> Sweep:
        warnings = [
            *dict.fromkeys(warning for job in jobs for warning in job.warnings),
            *findings.warnings,
            *shared_statistics(findings.rows, folder),
            *idle_scenarios(findings.rows, folder),
        ]
        warnings += [text for text in plugins.failures() if all(text not in row["warnings"] for row in findings.rows)]
        warnings += [left_out_warning(left_out)] if left_out else []
        rows = rank(findings.rows, lambda name: load_result(folder / name), jobs[0].settings.ranking)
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
        return finish(findings, "failed" if any(row["status"] == "failed" for row in findings.rows) else "complete")


def _summed_up(findings: Findings, workspace: SweepFolder, by_method: bool, is_suite: bool) -> Findings:
    """With what there is to say across training runs. In a suite, each counts with its last checkpoint."""
    rows, details, warnings = findings.rows, findings.details, findings.warnings
    if by_method:
        so_far = Sweep(status="complete", evaluator="reward", details={}, warnings=[], total_s=0, rows=rows)
        experiment = of_sweep(str(workspace.out), so_far)
        rows, warnings = last_checkpoints(experiment), [*warnings, *run_warnings(experiment, workspace.out)]
    if is_suite and rows:
        suite = sum_up([workspace.jobs[row["folder"]] for row in rows], rows, workspace.out)
        details, warnings = details | suite.details, [*warnings, *suite.warnings]
    return Findings(findings.rows, details, warnings)


def _require_one_kind(jobs: Sequence[Job]) -> None:
    def kind(job: Job) -> dict[str, object]:
        settings = job.settings
        return {
            "evaluators": settings.evaluator.name,
            "values of rank_by": settings.rank_by,
            "executors": settings.executor,
            "output folders": settings.out,
            "suites and single environments": job.entry is None,
        }

    first = kind(jobs[0])
    for what in (what for job in jobs for what, value in kind(job).items() if value != first[what]):
        raise InputError(f"one sweep cannot mix {what}", "Run a command for each.")


def _is_stored(job: Job) -> bool:
    """Whether the job looks as if it needs no new episode. Raises InputError if its folder holds a different run."""
    settings, folder = job.settings, Path(str(job.settings.out))
    stored = FolderStore(folder, settings, refresh=True).load() if folder.exists() else None
    if stored is None or settings.record.is_on:
        return False
    return (folder / RESULT_FILE).exists() and (
        settings.episodes == "auto" or len(stored[1]) >= settings.planned_episodes
    )


def _check_settings(jobs: Sequence[Job], executor: Executor) -> None:
    """Refuse what can't work with any checkpoint. This also pays for the imports, once, before any fork."""
    if not jobs:
        return
    from evalkit.envs.lookup import require_known

    if any(job.settings.policy.path is None for job in jobs):
        raise InputError("no policy was given", "Name checkpoints with policy=GLOB, or try:", ["policy=random"])
    for name in {job.settings.baseline_policy.path for job in jobs} - {None, *preset_names("policy")}:
        if name and ":" not in name:
            require_exists(name)
    envs = {repr(job.settings.env): job.settings.env for job in jobs if job.settings.env.id}
    for env in envs.values():
        require_known(env)
    from evalkit.envs.opening import open_env
    from evalkit.execution.executors.local import play  # noqa: F401

    def described(job: Job) -> EnvInfo:
        try:
            return with_timeout(partial(open_env, job.settings.env, metrics=job.settings.metrics)).info
        except InputError as error:
            with suppress(InputError):  # the arguments that it lacks may be recorded in the checkpoint
                return load(RunSpec(job.settings)).backend.info
            raise error

    infos: dict[str, EnvInfo] = {}
    for job in (job for job in jobs if job.settings.env.id):
        if repr(job.settings.env) not in infos:
            infos[repr(job.settings.env)] = described(job)
        config = {"metrics": job.settings.metrics}
        guaranteed_bars(job.settings.gate, config, infos[repr(job.settings.env)], is_sequential=False)
    for job in {repr((job.settings.env, job.settings.record)): job for job in jobs}.values():
        if job.settings.record.is_on:
            from evalkit.recording.recorded import require_recordable

            require_recordable(job.settings)
    for device in {job.settings.device.name for job in jobs}:
        executor.require_device(device)
