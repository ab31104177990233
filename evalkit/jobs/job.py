"""Runs one job: its evaluator, its store and its files."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit.core.registry import EVALUATORS
from evalkit.errors import EvalkitError, InputError, RunError, describe_exception
from evalkit.evaluators.evaluation import Evaluation, Progress
from evalkit.jobs.folders import claimed
from evalkit.jobs.store import FolderStore, write_failure
from evalkit.recording.paths import STEPS_FILES
from evalkit.results.files import write_result
from evalkit.results.result import Result
from evalkit.rollout.cluster import Cluster
from evalkit.rollout.recipe import Recipe


def run_job(
    recipe: Recipe,
    progress: Progress | None = None,
    *,
    refresh: bool = False,
    cluster: Cluster | None = None,
    recorder: Any = None,
) -> Result:
    """Evaluate one policy, resuming from and writing to ``settings.out`` if that is set.

    Whatever stops the run midway, Ctrl-C included, is raised again with the partial result, which has been written,
    as its attribute ``result``. ``refresh`` is as for ``FolderStore``, and ``cluster`` is a sweep's, if it has one.
    """
    settings = recipe.settings
    with ExitStack() as stack:
        out = store = None
        if settings.out is not None:
            out = stack.enter_context(claimed(settings.out))
            comparable = recipe.model is None and recipe.env is None
            store = FolderStore(out, settings, comparable=comparable, refresh=refresh)
        if cluster is None and settings.executor.name == "ray":
            cluster = stack.enter_context(Cluster(settings.executor))
        return _evaluate(Evaluation(recipe, store, progress, cluster), out, recorder)


def _evaluate(evaluation: Evaluation, out: Path | None, recorder: Any) -> Result:
    evaluator = EVALUATORS[evaluation.settings.evaluator.name]
    try:
        if evaluation.settings.record.is_on or recorder is not None:
            from evalkit.evaluators.recorded import run_recorded

            result = run_recorded(evaluation, evaluator.run, out, recorder)
        else:
            result = evaluator.run(evaluation)
        result = replace(result, warnings=[*result.warnings, *_stale_steps(result, out)])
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


def _stale_steps(result: Result, out: Path | None) -> list[str]:
    own = result.details.get("recordings", {}).get("steps")
    return [
        f"{name} is from an earlier run in this folder, and may hold other episodes. record.steps={kind} renews it."
        for kind, name in STEPS_FILES.items()
        if out is not None and name != own and (out / name).exists()
    ]


def _write(result: Result, out: Path | None) -> None:
    if out is not None:
        try:
            write_result(result, out)
        except OSError as error:
            raise write_failure(out, error) from error
