"""How did the return grow during training, and which checkpoint is best?"""

from typing import Any

from evalkit.evaluators.curve.held_out import held_out_of, on_fresh_seeds
from evalkit.evaluators.curve.keep_best import keep
from evalkit.evaluators.curve.training_runs import Scored, TrainingRun, score_runs
from evalkit.jobs.evaluator import Findings, Job, Workspace


def run(jobs: list[Job], workspace: Workspace) -> Findings:
    """Score every checkpoint, then each run's best again on fresh seeds."""
    rows, runs, warnings = score_runs(jobs, workspace)
    # The later checkpoint wins a tie, as it does during training.
    winners = [
        max(reversed(run.checkpoints), key=lambda each: (each.merit, each.row["step"] is not None)) for run in runs
    ]
    fresh_jobs = [on_fresh_seeds(winner) for winner in winners]
    fresh_rows = workspace.run(fresh_jobs)
    to_keep = [winner.row for run, winner in zip(runs, winners, strict=True) if run.settings.keep_best]
    copies, keep_warnings = keep(to_keep, workspace.out) if to_keep else ({}, [])
    described = []
    for run, winner, fresh in zip(runs, winners, fresh_rows, strict=True):
        held_out = held_out_of(winner, fresh, workspace, rows, warnings)
        best = winner.point() | {"held_out": held_out, "kept": copies.get(winner.row["folder"])}
        described.append(_with_ties(run, winner, workspace) | {"best": best})
    return Findings(rows, {"runs": described}, warnings + keep_warnings)


def _with_ties(run: TrainingRun, winner: Scored, workspace: Workspace) -> dict[str, Any]:
    described, ranked = run.describe(), len(run.checkpoints)
    for each, point in zip(run.checkpoints, described["points"], strict=True):
        point["tied_with_best"] = each is winner or workspace.is_tied(winner.row, each.row, ranked, run.ranking)
    return described
