"""How soon did training reach a given return, and which run was fastest?"""

from typing import Any

from evalkit.evaluators.curve.keep_best import keep
from evalkit.evaluators.curve.training_runs import Scored, TrainingRun, score_runs
from evalkit.jobs.evaluator import Findings, Job, Workspace


def run(jobs: list[Job], workspace: Workspace) -> Findings:
    """Score every checkpoint, and find each run's first whose mean reaches the threshold."""
    rows, runs, warnings = score_runs(jobs, workspace)
    firsts = [_first(run) for run in runs]
    to_keep = [first.row for run, first in zip(runs, firsts, strict=True) if first and run.settings.keep_best]
    copies, keep_warnings = keep(to_keep, workspace.out) if to_keep else ({}, [])
    described = [
        run.describe()
        | {
            "reward_threshold": run.settings.reward_threshold,
            "step": _step(first),
            "step_low": _step(_first(run, 1)),
            "step_high": _step(_first(run, -1)),
            "first": first and first.point() | {"kept": copies.get(first.row["folder"])},
        }
        for run, first in zip(runs, firsts, strict=True)
    ]
    for run in described:
        run["rank"] = _rank(run, described)
    described.sort(key=lambda run: (_contest(run), run["rank"] is None, run["rank"]))
    return Findings(rows, {"runs": described}, warnings + keep_warnings)


def _first(run: TrainingRun, end: int = 0) -> Scored | None:
    """The earliest checkpoint with a known step that reaches the threshold. ``end`` is as for ``Ranking.reaches``."""
    stepped = (each for each in run.checkpoints if each.row["step"] is not None)
    return next((each for each in stepped if run.ranking.reaches(each.row, run.settings.reward_threshold, end)), None)


def _step(checkpoint: Scored | None) -> int | None:
    return None if checkpoint is None else checkpoint.row["step"]


def _contest(run: dict[str, Any]) -> tuple[str, str, float]:
    return run["env_id"], run["scenario"], run["reward_threshold"]


def _rank(run: dict[str, Any], runs: list[dict[str, Any]]) -> int | None:
    if run["step"] is None:
        return None
    rivals = [other["step"] for other in runs if _contest(other) == _contest(run) and other["step"] is not None]
    return 1 + sum(step < run["step"] for step in rivals)
