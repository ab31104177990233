"""How did the return grow during training, and which checkpoint is best?"""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from evalkit.evaluators.curve.keep_best import keep
from evalkit.evaluators.curve.training_runs import Scored, TrainingRun, score_runs
from evalkit.jobs.evaluator import Findings, Job, Workspace
from evalkit.results.sweep import MEANS, Row
from evalkit.rollout.plan import Plan
from evalkit.settings.run import SEED_LIMIT


def run(jobs: list[Job], workspace: Workspace) -> Findings:
    """Score every checkpoint, then each run's best again: the highest of many noisy means is optimistic."""
    rows, runs, warnings = score_runs(jobs, workspace)
    # The later checkpoint wins a tie, as it does during training.
    winners = [
        max(reversed(run.checkpoints), key=lambda each: (each.merit, each.row["step"] is not None)) for run in runs
    ]
    fresh_jobs = [_on_fresh_seeds(winner) for winner in winners]
    fresh_rows = workspace.run(fresh_jobs)
    to_keep = [winner.row for run, winner in zip(runs, winners, strict=True) if run.settings.keep_best]
    copies, keep_warnings = keep(to_keep, workspace.out) if to_keep else ({}, [])
    described = []
    for run, winner, fresh in zip(runs, winners, fresh_rows, strict=True):
        held_out = _held_out(winner, fresh, workspace)
        if fresh["status"] == "failed" and not winner.has_changed():
            rows.append(fresh)
        elif held_out is None:
            warnings.append(f"{winner.row['policy_path']} changed before it was scored on fresh seeds. Repeat the run.")
        best = winner.point() | {"held_out": held_out, "kept": copies.get(winner.row["folder"])}
        described.append(_with_ties(run, winner, workspace) | {"best": best})
    return Findings(rows, {"runs": described}, warnings + keep_warnings)


def _on_fresh_seeds(winner: Scored) -> Job:
    """The winner's job under the next seed that shares no episode with it."""
    settings, episodes = winner.job.settings, winner.row["episodes"] or 1
    used = settings.env_seeds or []
    later = (seed % SEED_LIMIT for seed in count((settings.seed or 0) + 1))
    seed = next(seed for seed in later if not np.isin(Plan.of_run(seed, episodes).env_seed, used).any())
    fresh = replace(settings, seed=seed, env_seeds=None, episodes=episodes)
    return replace(winner.job, settings=fresh, swept=winner.job.swept | {"held_out_seed": seed})


def _held_out(winner: Scored, fresh: Row, workspace: Workspace) -> dict[str, Any] | None:
    if fresh["status"] != "complete" or workspace.policy_of(winner.row) != workspace.policy_of(fresh):
        return None
    where = {"seed": fresh["settings"]["held_out_seed"], "folder": fresh["folder"], "episodes": fresh["episodes"]}
    return where | {key: fresh[key] for key in MEANS}


def _with_ties(run: TrainingRun, winner: Scored, workspace: Workspace) -> dict[str, Any]:
    described, ranked = run.describe(), len(run.checkpoints)
    for each, point in zip(run.checkpoints, described["points"], strict=True):
        point["tied_with_best"] = each is winner or workspace.is_tied(winner.row, each.row, ranked, run.ranking)
    return described
