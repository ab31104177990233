"""Scores the checkpoints of training runs, which a trainer may still be writing, and puts them in order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit._util.wording import listed
from evalkit.checkpoints.names import natural_order
from evalkit.evaluators.curve.keep_best import is_kept, require_room
from evalkit.evaluators.curve.settings import CurveSettings
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.jobs.evaluator import Job, Workspace
from evalkit.jobs.training_runs import group_runs
from evalkit.results.compare.scenarios import scenario_names
from evalkit.results.files import load_result
from evalkit.results.own_files import RESULT_FILE
from evalkit.results.sweep import MEANS, Row, checkpoint_of
from evalkit.settings.metrics import Ranking

Version = tuple[int, int] | None
"""A file's size and time of change; None if there is no such file."""


@dataclass(frozen=True)
class Scored:
    """One checkpoint's job, its row, and its file's version before it was scored."""

    job: Job
    row: Row
    version: Version

    def has_changed(self) -> bool:
        """Whether a trainer has written to the checkpoint since, or removed it."""
        return _version(self.job) != self.version

    @property
    def merit(self) -> float:
        return self.job.settings.ranking.merit(self.row)

    def point(self) -> dict[str, Any]:
        """The checkpoint as a point of a learning curve."""
        row = self.row
        where = {"step": row["step"], "policy_path": checkpoint_of(row), "folder": row["folder"]}
        return where | {key: row[key] for key in MEANS}


@dataclass(frozen=True)
class TrainingRun:
    """One run's checkpoints under one setting, by ascending step. Those with no known step come last."""

    name: str
    scenario: str
    checkpoints: list[Scored]

    @property
    def ranking(self) -> Ranking:
        return self.checkpoints[0].job.settings.ranking

    @property
    def settings(self) -> Any:
        """The study's own settings."""
        return self.checkpoints[0].job.settings.evaluator

    def describe(self) -> dict[str, Any]:
        """What every study's details say of a run."""
        first = self.checkpoints[0].row
        points = [checkpoint.point() for checkpoint in self.checkpoints]
        labels = {"env": first["env"], "method": first["method"], "run": first["run"]}
        where = {"env_id": first["env_id"], "scenario": self.scenario, "episodes": first["episodes"]}
        rank_by = self.checkpoints[0].job.settings.rank_by
        return {"name": self.name, **labels, **where, "rank_by": rank_by, "points": points}


def score_runs(jobs: Sequence[Job], workspace: Workspace) -> tuple[list[Row], list[TrainingRun], list[str]]:
    """Every checkpoint's row, the runs that the complete ones form, and warnings."""
    if any(isinstance(job.settings.evaluator, CurveSettings) and job.settings.evaluator.keep_best for job in jobs):
        require_room(workspace.out)
    jobs = [job for job in jobs if not is_kept(job.checkpoint)] or jobs
    jobs = [replace(job, swept=job.swept | {"policy": job.settings.policy.path or ""}, follows=True) for job in jobs]
    versions = [_version(job) for job in jobs]
    if not any(versions):
        load(RunSpec(jobs[0].settings))  # a mistyped folder is bad input, and not a failed checkpoint
    rows, warnings = workspace.run(jobs), []
    checkpoints = [Scored(*parts) for parts in zip(jobs, rows, versions, strict=True)]
    for each in checkpoints:
        cause = (each.row["error"] or "").partition("\n")[0]
        if each.row["status"] == "failed" and (each.row["code"] == "damaged" or each.has_changed()):
            each.row["status"] = "skipped"
            warnings.append(
                f"Skipped {each.job.checkpoint}, which may be half-written: {cause}. A repeat tries it again."
            )
    if gone := _deleted(rows, workspace.out):
        warnings.append(f"Scored earlier but since deleted, and so left out of these findings: {listed(gone)}.")
    scored, scenarios = {each.row["folder"]: each for each in checkpoints}, scenario_names(rows)
    runs = [
        TrainingRun(name, scenarios[members[0]["folder"]], [scored[row["folder"]] for row in members])
        for name, members in group_runs(jobs, rows, warnings, are_series=True)
    ]
    return rows, runs, warnings


def _deleted(rows: list[Row], out: Path) -> list[str]:
    """The checkpoints that have a result in ``out`` and no file, as when a trainer keeps only its latest."""
    current, paths = {row["folder"] for row in rows}, set()
    for file in out.glob(f"*/{RESULT_FILE}"):
        if file.parent.name not in current:
            with suppress(InputError):
                paths.add(load_result(file).policy["path"])
    paths -= {row["policy_path"] for row in rows}
    return sorted((path for path in paths if not existing(path)), key=natural_order)


def _version(job: Job) -> Version:
    path = existing(job.checkpoint)
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return None if status is None else (status.st_size, status.st_mtime_ns)
