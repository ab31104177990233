"""Scores a winner again on seeds that had no part in choosing it: the highest of many noisy means is optimistic."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from evalkit._util.errors import code_of
from evalkit.evaluators.curve.training_runs import Scored
from evalkit.jobs.evaluator import Job, Workspace
from evalkit.results.files import load_result
from evalkit.results.sweep import HELD_OUT_SEED, MEANS, Row
from evalkit.rollout.plan import Plan
from evalkit.settings.run import SEED_LIMIT


def on_fresh_seeds(winner: Scored) -> Job:
    """The winner's job under the next seed that shares no episode with it."""
    settings, episodes = winner.job.settings, winner.row["episodes"] or 1
    used = settings.env_seeds or []
    later = (seed % SEED_LIMIT for seed in count((settings.seed or 0) + 1))
    seed = next(seed for seed in later if not np.isin(Plan.of_run(seed, episodes).env_seed, used).any())
    fresh = replace(settings, seed=seed, env_seeds=None, episodes=episodes)
    return replace(winner.job, settings=fresh, swept=winner.job.swept | {HELD_OUT_SEED: seed})


def held_out_of(
    winner: Scored, fresh: Row, workspace: Workspace, rows: list[Row], warnings: list[str]
) -> dict[str, Any] | None:
    """None if there is no such score. Then ``rows`` gets the one that failed, or ``warnings`` the reason."""
    if fresh["status"] == "failed" and not winner.has_changed():
        rows.append(fresh)
        return None
    if fresh["status"] != "complete" or workspace.policy_of(winner.row) != workspace.policy_of(fresh):
        warnings.append(f"{winner.job.checkpoint} changed before it was scored on fresh seeds. Repeat the run.")
        return None
    if _replays_its_starts(winner.row, fresh, workspace):
        warnings.append(
            f"{winner.job.checkpoint} has no score on fresh episodes, as the environment gives the same starts under "
            "any seed. Its own score chose it, and is optimistic."
        )
        return None
    where = {"seed": fresh["settings"][HELD_OUT_SEED], "folder": fresh["folder"], "episodes": fresh["episodes"]}
    return where | {key: fresh[key] for key in MEANS}


def _replays_its_starts(winner: Row, fresh: Row, workspace: Workspace) -> bool:
    if not {"in_order", "fixed_starts"} & set(map(code_of, fresh["warnings"])):
        return False
    own, other = (load_result(workspace.out / row["folder"]).episodes.first_obs_hash for row in (winner, fresh))
    return np.array_equal(own, other) and len(set(own)) > 1
