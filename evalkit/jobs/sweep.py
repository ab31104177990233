"""Runs many jobs into one folder, and sums them up."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from time import perf_counter

from evalkit.errors import InputError
from evalkit.evaluators.evaluation import Progress
from evalkit.evaluators.study import Findings, Job
from evalkit.files import plain
from evalkit.jobs.folders import claimed, slug
from evalkit.jobs.pool import row_of, run_jobs
from evalkit.jobs.ranking import rank, shared_statistics
from evalkit.jobs.store import FolderStore, write_failure
from evalkit.results.files import RESULT_FILE
from evalkit.results.result import Status
from evalkit.results.sweep import SUMMARY_FILE, Row, Sweep, empty_row, load_sweep, write_sweep
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.run import DEFAULT_EPISODES

_LONGEST_NAME = 80


class SweepFolder:
    """The ``Workspace`` of a sweep or a study.

    Attributes:
        rows: Of every job begun so far, by folder.
    """

    def __init__(self, out: Path, progress: Progress | None) -> None:
        self.out = out
        self.rows: dict[str, Row] = {}
        self._progress = progress or (lambda finished, planned: None)
        self._finished = 0

    def folder_of(self, job: Job) -> str:
        name = slug(" ".join(str(value) if key == "policy" else f"{key}={value}" for key, value in job.swept.items()))
        digest = hashlib.sha256(json.dumps(plain(job.swept), sort_keys=True).encode()).hexdigest()[:8]
        return f"{slug(name[-_LONGEST_NAME:]) or 'run'}-{digest}"

    def run(self, jobs: Sequence[Job]) -> list[Row]:
        placed = {self.folder_of(job): self._placed(job) for job in jobs}
        self._require_no_other_sweep(placed)
        stored = {folder: _is_stored(job) for folder, job in placed.items()}
        unplayed = [job for folder, job in placed.items() if not stored[folder]]
        _check_settings(unplayed)
        self._finished = sum(folder not in placed for folder in self.rows)
        self.rows |= {folder: empty_row(folder, job.swept, "interrupted") for folder, job in placed.items()}
        self._progress(self._finished, len(self.rows))
        for job in (job for folder, job in placed.items() if stored[folder]):
            self._receive(row_of(job))
        if unplayed:
            run_jobs(unplayed, self._receive)
        return [self.rows[self.folder_of(job)] for job in jobs]

    def _placed(self, job: Job) -> Job:
        evaluator = EvaluatorSettings() if job.settings.evaluator.is_study else job.settings.evaluator
        return replace(
            job, settings=replace(job.settings, evaluator=evaluator, out=str(self.out / self.folder_of(job)))
        )

    def _receive(self, row: Row) -> None:
        self.rows[row["folder"]] = row
        self._finished += 1
        self._progress(self._finished, len(self.rows))

    def _require_no_other_sweep(self, placed: dict[str, Job]) -> None:
        if self.rows or not placed or any(job.settings.overwrite for job in placed.values()):
            return
        earlier = [row["folder"] for row in load_sweep(self.out).rows] if (self.out / SUMMARY_FILE).exists() else []
        other_sweep = any((self.out / folder).exists() for folder in earlier) and placed.keys().isdisjoint(earlier)
        if other_sweep or (self.out / RESULT_FILE).exists():
            hint = "Choose another out, or replace what is there:"
            raise InputError(f"{self.out} already holds the results of other runs", hint, ["overwrite=true"])


def run_sweep(jobs: Sequence[Job], out: str, progress: Progress | None = None) -> Sweep:
    """Run or resume the jobs, or the study that they name, and write summary.json and summary.csv.

    After Ctrl-C the summary so far is written, and is the attribute ``result`` of the KeyboardInterrupt.

    Raises:
        InputError: A setting of any job is bad, or ``out`` holds other runs. Nothing was played.
    """
    evaluator, started = jobs[0].settings.evaluator, perf_counter()
    if any(job.settings.evaluator.name != evaluator.name for job in jobs):
        raise InputError("one sweep cannot mix evaluators", "Run a command for each.")

    def finish(findings: Findings, status: Status) -> Sweep:
        warnings = [*findings.warnings, *shared_statistics(findings.rows, folder)]
        rows = rank(findings.rows, folder)
        summary = Sweep(
            status=status,
            evaluator=evaluator.name,
            details=plain(findings.details),
            warnings=warnings,
            total_s=perf_counter() - started,
            rows=rows,
        )
        try:
            (folder / RESULT_FILE).unlink(missing_ok=True)  # only ever there under overwrite=true
            write_sweep(summary, folder)
        except OSError as error:
            raise write_failure(folder, error) from error
        return summary

    with claimed(out) as folder:
        workspace = SweepFolder(folder, progress)
        try:
            if evaluator.is_study:
                findings = import_module(f"evalkit.evaluators.{evaluator.name}").study(list(jobs), workspace)
            else:
                findings = Findings(workspace.run(jobs))
        except KeyboardInterrupt as interrupt:
            if workspace.rows:
                interrupt.result = finish(Findings(list(workspace.rows.values())), "interrupted")  # type: ignore[attr-defined]
            raise
        return finish(findings, "failed" if any(row["status"] == "failed" for row in findings.rows) else "complete")


def _is_stored(job: Job) -> bool:
    """Whether the job looks as if it needs no new episode. Raises InputError if its folder holds a different run."""
    settings, folder = job.settings, Path(str(job.settings.out))
    stored = FolderStore(folder, settings, refresh=job.refresh).load() if folder.exists() else None
    wanted = len(settings.env_seeds or []) or (settings.episodes or DEFAULT_EPISODES)
    return stored is not None and (folder / RESULT_FILE).exists() and (wanted == "auto" or len(stored[1]) >= wanted)


def _check_settings(jobs: Sequence[Job]) -> None:
    """Refuse an environment or a device that can't work. This also pays for the imports, once, before any fork."""
    if not jobs:
        return
    from evalkit.envs.registry import find_env

    envs = {repr(job.settings.env): job.settings.env for job in jobs if job.settings.env.id}
    for env in envs.values():
        find_env(str(env.id))
    from evalkit.envs.maker import EnvMaker
    from evalkit.rollout import local, setup  # noqa: F401
    from evalkit.rollout.devices import find_device

    for name in {job.settings.device.name for job in jobs}:
        find_device(name)
    for env in envs.values():
        maker = EnvMaker(env)
        maker.dispose(maker.make())
