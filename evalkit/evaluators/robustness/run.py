"""How much return does the policy lose to noise, delay and changed physics?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit.evaluators.robustness.settings import DEFAULT_FACTORS, DEFAULT_LEVELS, RobustnessSettings
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.jobs.evaluator import Findings, Job, Workspace
from evalkit.results.compare.comparison import Pairs, mean_change
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.result import Result
from evalkit.results.sweep import MEANS, Row, row_name
from evalkit.settings.env import PerturbSettings
from evalkit.settings.metrics import Ranking
from evalkit.settings.parsing import nested, parse
from evalkit.stats.intervals import CONFIDENCE

Levels = Mapping[str, Sequence[float]]
"""For each setting under ``env.perturb``, its levels in ascending order, the one that changes nothing among them."""


def run(jobs: list[Job], workspace: Workspace) -> Findings:
    """Play each job as it is and at every level, always on the same seeds."""
    plans = [(job, _levels(job, is_alone=len(jobs) == 1)) for job in jobs]
    wanted = [each for job, levels in plans for each in _jobs(job, levels)]
    rows = {row["folder"]: row for row in workspace.run(wanted)}
    policies = []
    for job, levels in plans:
        clean = rows[_unperturbed(job).folder]
        if clean["status"] == "complete":
            played = {
                name: {level: rows[_at_level(job, name, level).folder] for level in values}
                for name, values in levels.items()
            }
            policies.append(_policy(job, clean, played, workspace.out))
    return Findings(list(rows.values()), {"policies": policies})


def _settings(job: Job) -> RobustnessSettings:
    assert isinstance(job.settings.evaluator, RobustnessSettings)
    return job.settings.evaluator


def _nominal(name: str) -> int:
    return int(name.startswith("physics."))


def _levels(job: Job, is_alone: bool) -> Levels:
    """What to play. Raises InputError for a level that the environment cannot take, before anything is played."""
    if job.settings.env.perturb.active():
        raise InputError(
            "evaluator=robustness sets env.perturb itself",
            "Leave env.perturb out, and list levels as in evaluator.action_delay=[1,2,4].",
        )
    try:
        # Only the checkpoint may know the environment.
        backend = load(RunSpec(job.settings)).backend
    except InputError:
        if is_alone:
            raise
        return {}  # the unperturbed job's row will tell why
    from evalkit.envs.opening import open_env

    given = _settings(job).levels()
    for name, values in given.items():
        for level in values:
            open_env(replace(backend.settings, perturb=_perturbation(name, level)))
    levels = given or DEFAULT_LEVELS | {f"physics.{name}": DEFAULT_FACTORS for name in backend.physics(DEFAULT_FACTORS)}
    return {name: sorted({*values, _nominal(name)}) for name, values in levels.items()}


def _perturbation(name: str, level: float) -> PerturbSettings:
    return parse(PerturbSettings, nested(name, level), "env.perturb.")


def _jobs(job: Job, levels: Levels) -> list[Job]:
    perturbed = [(name, level) for name, values in levels.items() for level in values if level != _nominal(name)]
    return [_unperturbed(job), *(_at_level(job, name, level) for name, level in perturbed)]


def _unperturbed(job: Job) -> Job:
    return replace(job, swept=job.swept | {"perturbation": "none"})


def _at_level(job: Job, name: str, level: float) -> Job:
    if level == _nominal(name):
        return _unperturbed(job)
    env = replace(job.settings.env, perturb=_perturbation(name, level))
    return Job(replace(job.settings, env=env), job.swept | {f"env.perturb.{name}": level})


def _policy(job: Job, row: Row, played: Mapping[str, Mapping[float, Row]], out: Path) -> dict[str, Any]:
    clean = load_result(out / row["folder"])
    threshold, ranking = _settings(job).reward_threshold, job.settings.ranking
    threshold = clean.env["reward_threshold"] if threshold is None and ranking == Ranking() else threshold
    curves = []
    for name, rows in played.items():
        points = [_point(level, each, clean, out) for level, each in rows.items() if each["status"] == "complete"]
        below = [point["level"] for point in points if threshold is not None and not ranking.reaches(point, threshold)]
        # Physics can be pushed both ways, and each way has its own first failure.
        nominal = _nominal(name)
        firsts = {
            max((level for level in below if level <= nominal), default=None),
            min((level for level in below if level >= nominal), default=None),
        }
        falls = sorted(level for level in firsts if level is not None)
        curves.append({"perturbation": name, "nominal": nominal, "points": points, "falls_below_at": falls})
    return {
        "name": row_name(row | {"settings": {"policy": row["policy_path"]} | job.swept}),
        "env_id": row["env_id"],
        "reward_threshold": threshold,
        "rank_by": job.settings.rank_by,
        "unperturbed": {"folder": row["folder"], "episodes": row["episodes"], **{key: row[key] for key in MEANS}},
        "curves": curves,
    }


def _point(level: float, row: Row, clean: Result, out: Path) -> dict[str, Any]:
    # Both hold the same seeds in the same order, so their episodes pair up as they stand.
    pairs = Pairs(clean.episodes.env_seed, load_result(out / row["folder"]).merits(), clean.merits())
    drop = mean_change(pairs, Scores.of_result("", clean).by(clean.ranking.metric), CONFIDENCE)
    return {
        "level": level,
        "folder": row["folder"],
        **{key: row[key] for key in MEANS},
        "drop": drop.value,
        "drop_ci_low": drop.low,
        "drop_ci_high": drop.high,
    }
