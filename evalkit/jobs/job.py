"""Runs one job: its evaluator, its store and its files."""

import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, Notice, RunError, describe_exception
from evalkit._util.files import writing
from evalkit.checkpoints import hub
from evalkit.core.registry import EVALUATORS
from evalkit.execution.evaluation import Evaluation, Progress
from evalkit.execution.executor import Executor
from evalkit.execution.executors import open_executor
from evalkit.execution.spec import RunSpec
from evalkit.jobs.evaluator import Job
from evalkit.jobs.folders import claimed
from evalkit.jobs.store import FolderStore
from evalkit.jobs.tracking import require_trackable, track_jobs
from evalkit.recording.paths import STEPS_FILES
from evalkit.results.files import write_result
from evalkit.results.own_files import is_own
from evalkit.results.result import Result
from evalkit.results.sweep import Row, empty_row, result_row
from evalkit.settings.run import RunSettings


def run_job(
    spec: RunSpec,
    progress: Progress | None = None,
    *,
    refresh: bool = False,
    executor: Executor | None = None,
    recorder: Any = None,
    trials: dict[str, Any] | None = None,
) -> Result:
    """Evaluate one policy, resuming from and writing to ``settings.out`` if that is set.

    Whatever stops the run midway, Ctrl-C included, is raised again with the partial result, which has been written,
    as its attribute ``result``. ``refresh`` is as for ``FolderStore``, and ``executor`` and ``trials`` are a sweep's.
    """
    settings = hub.pinned(spec.settings, {})
    spec = replace(spec, settings=settings)
    require_trackable(settings)
    with ExitStack() as stack:
        stack.enter_context(heartbeat.limited(settings.timeout_s))
        out = store = None
        if settings.out is not None:
            out = stack.enter_context(claimed(settings.out))
            store = FolderStore(out, settings, comparable=not spec.is_live, refresh=refresh)
        executor = executor or stack.enter_context(open_executor(settings.executor))
        result = _evaluate(Evaluation(spec, store, progress, executor, trials), out, recorder)
        if settings.logger.name and (problems := _track(settings, result)):
            _write(result := replace(result, warnings=[*result.warnings, *problems]), out)
        return result


def _track(settings: RunSettings, result: Result) -> list[str]:
    job = Job(replace(settings, policy=replace(settings.policy, path=result.policy["path"])))
    row = result_row("", {}, result) | {"method": settings.policy.name}
    return track_jobs(settings, [job], [row], settings.out)


def _evaluate(evaluation: Evaluation, out: Path | None, recorder: Any) -> Result:
    evaluator = EVALUATORS[evaluation.settings.evaluator.name]
    try:
        if evaluation.settings.record.is_on or recorder is not None:
            from evalkit.recording.recorded import run_recorded

            result = run_recorded(evaluation, evaluator.run, out, recorder)
        else:
            result = evaluator.run(evaluation)
        idle = _idle_info_keys(evaluation) if recorder is None else []
        result = replace(result, warnings=[*result.warnings, *_stale_steps(result, out), *idle])
        _write(result, out)
    except BaseException as error:
        if evaluation.has_begun and not isinstance(error, InputError):
            if isinstance(error, KeyboardInterrupt):
                partial = evaluation.partial("interrupted", "the run was interrupted")
            else:
                reason = error.message if isinstance(error, EvalkitError) else describe_exception(error)
                partial = evaluation.partial("failed", reason)
            error.result = partial  # type: ignore[attr-defined]
            with suppress(RunError):
                _write(partial, out)
        raise
    return result


def _idle_info_keys(evaluation: Evaluation) -> list[str]:
    keys = evaluation.settings.env.info_keys
    if not keys or evaluation.settings.record.steps:
        return []
    text = "env.info_keys has no effect, as no steps are recorded. record.steps=csv saves them"
    return [Notice("no_effect", f"{text}, and metrics.{keys[0]}=sum measures an entry.")]


def _stale_steps(result: Result, out: Path | None) -> list[str]:
    own = result.details.get("recordings", {}).get("steps")
    return [
        Notice(
            "recording",
            f"{name} is from an earlier run in this folder, and may hold other episodes. "
            f"record.steps={kind} renews it.",
        )
        for kind, name in STEPS_FILES.items()
        if out is not None and name != own and is_own(out / name)
    ]


def _write(result: Result, out: Path | None) -> None:
    if out is not None:
        with writing(out):
            write_result(result, out)


def row_of(executor: Executor, trials: dict[str, Any], job: Job, workers: Any) -> Row:
    """Run a job whose ``out`` is set. Whatever goes wrong is in its row."""
    spec = RunSpec(replace(job.settings, workers=workers))
    try:
        return result_row(job.folder, job.swept, run_job(spec, refresh=True, executor=executor, trials=trials))
    except EvalkitError as error:
        return failed_row(job, error)
    except (Exception, SystemExit) as error:
        return failed_row(job, RunError(describe_exception(error), traceback.format_exc(), code="crashed"))


def failed_row(job: Job, error: EvalkitError) -> Row:
    row = empty_row(job.folder, job.swept, "failed", f"{error.message}\n{error.hint}".strip())
    row |= {"code": error.code, "retry_with": list(error.retry_with)}
    return row | {"env_id": job.settings.env.id, "policy_path": job.settings.policy.path}
