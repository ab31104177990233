"""The folder of a sweep or a study, and the running of jobs in it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from evalkit._util.errors import InputError, RunError, other_run
from evalkit._util.files import require_exists, writing
from evalkit.execution.evaluation import Progress
from evalkit.execution.executor import Executor
from evalkit.execution.load import load, no_policy
from evalkit.execution.spec import RunSpec, at_random
from evalkit.execution.workers import with_timeout
from evalkit.jobs.evaluator import Job
from evalkit.jobs.experiment import labelled
from evalkit.jobs.job import failed_row, row_of
from evalkit.jobs.ledger import Ledger
from evalkit.jobs.store import FolderStore, clear_outputs
from evalkit.results.causes import by_error, error_and_hint
from evalkit.results.gates.checks import guaranteed_bars
from evalkit.results.own_files import RESULT_FILE, SUMMARY_FILE, holds_a_run, is_own
from evalkit.results.result import EnvInfo
from evalkit.results.sweep import Row, Sweep, empty_row, load_sweep, write_sweep
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.games import metrics_in
from evalkit.settings.logger import LoggerSettings
from evalkit.settings.presets import preset_names

_OF_THE_SETTINGS = ("bad_input", "misfit", "untrusted", "missing_extra", "no_such_key")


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
        self._finished, self._ledger = 0, Ledger(out)
        self.policy_of, self.is_tied = self._ledger.policy_of, self._ledger.is_tied

    def run(self, jobs: Sequence[Job]) -> list[Row]:
        placed = {job.folder: self._placed(job) for job in jobs}
        self._require_no_other_sweep(jobs)
        unchanged = {folder: row for folder, job in placed.items() if (row := self._ledger.row_of(job))}
        stored = {folder: folder in unchanged or _is_stored(job) for folder, job in placed.items()}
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
            self._receive(job, unchanged.get(job.folder) or self._row_of(job, job.settings.workers))
        alike = defaultdict(list)
        for job in unplayed:
            alike[job.settings.device, job.settings.workers].append(job)
        for group in alike.values():
            self._executor.map(self._row_of, group, group[0].settings, self._receive)
        _refuse_shared_mistake(list(self.rows.values()))
        return [self.rows[job.folder] for job in jobs]

    def write(self, summary: Sweep) -> None:
        with writing(self.out):
            if holds_a_run(self.out):  # which overwrite has allowed
                clear_outputs(self.out)
            write_sweep(summary, self.out)
        if summary.status != "interrupted":
            self._ledger.save()

    def _placed(self, job: Job) -> Job:
        evaluator = EvaluatorSettings() if job.settings.evaluator.is_study else job.settings.evaluator
        own = replace(job.settings, evaluator=evaluator, logger=LoggerSettings(), out=str(self.out / job.folder))
        return replace(job, settings=own)

    def _receive(self, job: Job, outcome: Row | RunError) -> None:
        row = failed_row(job, outcome) if isinstance(outcome, RunError) else outcome
        self._ledger.note(job, row)
        self.rows[job.folder] = labelled(row, job)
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


def _refuse_shared_mistake(rows: Sequence[Row]) -> None:
    """If every job is refused for one cause, it is the command that is wrong, and no checkpoint."""
    first, *others = next(iter(by_error(rows)), [None])
    if first and len(others) + 1 == len(rows) and first["code"] in _OF_THE_SETTINGS:
        message, hint = error_and_hint(first)
        likewise = f"\nAll {len(rows):,} jobs fail alike." if others else ""
        raise InputError(message + likewise, hint, first["retry_with"], code=str(first["code"]))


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

    for job in (job for job in jobs if job.settings.policy.path is None and not job.settings.team):
        raise no_policy(RunSpec(job.settings))
    named = {own.path for job in jobs for own in (job.settings.baseline_policy, *job.settings.others.values())}
    for name in named - {None, *preset_names("policy")}:
        if name and ":" not in name:
            require_exists(name)
    envs = {repr(job.settings.env): job.settings.env for job in jobs if job.settings.env.id}
    for env in envs.values():
        require_known(env)
    from evalkit.envs.opening import open_env
    from evalkit.execution.executors.local import play  # noqa: F401

    def described(job: Job) -> EnvInfo:
        try:
            if job.settings.others:  # on whom a game's metrics depend
                return load(RunSpec(at_random(job.settings))).backend.info
            return with_timeout(partial(open_env, job.settings.env, metrics=job.settings.metrics)).info
        except InputError as error:
            with suppress(InputError):  # the arguments that it lacks may be recorded in the checkpoint
                return load(RunSpec(job.settings)).backend.info
            raise error

    infos: dict[str, EnvInfo] = {}
    for job in (job for job in jobs if job.settings.env.id):
        if (key := repr((job.settings.env, *job.settings.others, job.settings.swap_seats))) not in infos:
            infos[key] = described(job)
        job.settings.require_measured(metrics_in(infos[key]))
        config = {"metrics": job.settings.metrics}
        guaranteed_bars(job.settings.gate, config, infos[key], is_sequential=False)
    for job in {repr((job.settings.env, job.settings.record)): job for job in jobs}.values():
        if job.settings.record.is_on:
            from evalkit.recording.recorded import require_recordable

            require_recordable(job.settings)
    for device in {job.settings.device.name for job in jobs}:
        executor.require_device(device)
