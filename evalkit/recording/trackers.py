"""Hands scores to TensorBoard, MLflow, W&B or CSV files, through TorchRL's loggers."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import InputError, Notice, describe_exception
from evalkit._util.files import expanded, read_text, write_text
from evalkit._util.imports import missing_extra
from evalkit.settings.logger import LoggerSettings

_FOLDER, _PROJECT = "logs", "evalkit"


class TrackedRun(NamedTuple):
    """A training run. Its name is a relative path, and ``scores`` has each step's values by their names."""

    name: str
    tags: Mapping[str, str]
    scores: Mapping[int, Mapping[str, float]]


_Open = Callable[[LoggerSettings, Path, TrackedRun, dict[str, Any]], AbstractContextManager[Any]]


def require_tracker(settings: LoggerSettings, out: str | None) -> None:
    """Refuse, before anything is played, a tracker that cannot work."""
    if settings.name not in (None, "csv") and find_spec(str(settings.name)) is None:
        raise missing_extra(str(settings.name), f"logger={settings.name}")
    if settings.name and not (settings.dir or out):
        raise InputError(f"logger={settings.name} writes files, and out is not set", "Give logger.dir or out.")


def track(settings: LoggerSettings, out: str | None, runs: Sequence[TrackedRun]) -> list[str]:
    """Log the scores that the tracker's folder has no note of. Gives a warning if that fails, and raises nothing."""
    from filelock import FileLock

    folder = expanded(settings.dir or Path(str(out), _FOLDER)).absolute()
    notes = folder / f".evalkit-{settings.name}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{notes}.lock"):
            sent = json.loads(read_text(notes)) if notes.exists() else {}
            try:
                for run in runs:
                    _log(settings, folder, run, sent.setdefault(f"{settings.project or ''}:{run.name}", {"steps": {}}))
            finally:
                write_text(notes, json.dumps(sent))
    except (Exception, SystemExit) as error:
        problem = f"logger={settings.name} failed ({describe_exception(error)})."
        return [Notice("logger", f"{problem} No result is lost, and a repeat with this out logs what is missing.")]
    return []


def _log(settings: LoggerSettings, folder: Path, run: TrackedRun, note: dict[str, Any]) -> None:
    digests = {step: hashlib.sha256(repr(values).encode()).hexdigest()[:16] for step, values in run.scores.items()}
    if new := sorted(step for step in digests if note["steps"].get(str(step)) != digests[step]):
        with _LOGGERS[str(settings.name)](settings, folder, run, note) as logger:
            for step in new:
                logger.log_metrics(dict(run.scores[step]), step=step)
                note["steps"][str(step)] = digests[step]


@contextmanager
def _in_files(settings: LoggerSettings, folder: Path, run: TrackedRun, note: dict[str, Any]) -> Iterator[Any]:
    from torchrl.record.loggers import CSVLogger, TensorboardLogger

    logger = (CSVLogger if settings.name == "csv" else TensorboardLogger)(run.name, log_dir=str(folder))
    try:
        yield logger
    finally:
        logger.close()


@contextmanager
def _in_mlflow(settings: LoggerSettings, folder: Path, run: TrackedRun, note: dict[str, Any]) -> Iterator[Any]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow
    from torchrl.record.loggers import MLFlowLogger

    if mlflow.active_run():
        raise RuntimeError("your program has an MLflow run open, and TorchRL's logger cannot start one beside it")
    # MLflow keeps these for the whole process, in its environment too.
    theirs = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    before = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
    uri = theirs if theirs and not settings.dir else f"sqlite:///{folder / 'mlflow.db'}"
    project = settings.project or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _PROJECT
    os.environ.update({"MLFLOW_RUN_ID": note[uri]} if uri in note else {})
    try:
        logger = MLFlowLogger(project, uri, artifact_location=None if uri == theirs else str(folder / "artifacts"))
        with logger.experiment as active:
            note[uri] = active.info.run_id
            mlflow.set_tags({"mlflow.runName": run.name, **run.tags})
            yield logger
    finally:
        mlflow.set_tracking_uri(theirs)  # type: ignore[arg-type]
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _in_wandb(settings: LoggerSettings, folder: Path, run: TrackedRun, note: dict[str, Any]) -> Iterator[Any]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from torchrl.record.loggers import WandbLogger

    logger = WandbLogger(
        run.name,
        save_dir=str(folder),
        id=note.get("id"),
        project=settings.project or os.environ.get("WANDB_PROJECT") or _PROJECT,
        log_env_packages=False,
        group=run.name.rpartition("/")[0] or None,
        config=dict(run.tags),
        mode="offline" if settings.offline else None,
        reinit="create_new",  # the user's program may have a run of its own
        settings={"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True},
    )
    note["id"] = logger.experiment.id
    try:
        yield logger
    finally:
        logger.close()


_LOGGERS: dict[str, _Open] = {"csv": _in_files, "tensorboard": _in_files, "mlflow": _in_mlflow, "wandb": _in_wandb}
