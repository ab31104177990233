"""Which of many checkpoints is best? Successive halving, with all on the same seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalkit._util.errors import InputError
from evalkit.evaluators.curve.held_out import held_out_of, on_fresh_seeds
from evalkit.evaluators.curve.keep_best import keep
from evalkit.evaluators.curve.training_runs import Scored, checkpoint_jobs, score
from evalkit.jobs.evaluator import Findings, Job, Workspace
from evalkit.jobs.training_runs import group_runs
from evalkit.results.compare.scenarios import scenario_names
from evalkit.results.sweep import Row
from evalkit.settings.record import RecordSettings


@dataclass
class _Race:
    """Those of one environment and scenario, by their folders: who is still in, and who dropped out, the last first."""

    running: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)


def run(jobs: list[Job], workspace: Workspace) -> Findings:
    """All races play their rounds together. A checkpoint's row is of the last round that it played."""
    settings: Any = jobs[0].settings
    _require_one_plan(jobs)
    given = {job.folder: job for job in checkpoint_jobs(jobs, workspace)}
    counts, warnings = settings.evaluator.counts(settings.planned_episodes), list[str]()
    latest, played, races = dict[str, Scored](), Counter[str](), dict[tuple[str, str], _Race]()
    for count in counts:
        running = [folder for race in races.values() for folder in race.running] if latest else list(given)
        in_round = [_in_round(given[folder], count, counts) for folder in running]
        for folder, each in zip(running, score(in_round, workspace, warnings), strict=True):
            latest[folder] = replace(each, job=given[folder])
            played[folder] += (each.row["episodes"] or 0) - (each.row["episodes_reused"] or 0)
        group_runs(list(given.values()), [each.row for each in latest.values()], [], are_series=True)  # for the steps
        races = races or _races([each.row for each in latest.values()])
        for race in races.values():
            _end_round(race, latest, count, is_last=count == counts[-1])
    rows = [each.row for each in latest.values()]
    for row in (row for row in rows if row["status"] == "complete"):
        row["episodes_reused"] = max(0, (row["episodes"] or 0) - played[row["folder"]])
    if settings.env.starts and counts[1:]:
        warnings.append("Early rounds play only the first rows of env.starts. Shuffle them, unless they are alike.")
    details = _details({key: race for key, race in races.items() if race.running}, latest, workspace, rows, warnings)
    return Findings(rows, details, warnings, are_ranked=True)


def _require_one_plan(jobs: Sequence[Job]) -> None:
    plans = {repr((job.settings.planned_episodes, job.settings.seed, job.settings.env_seeds)) for job in jobs}
    if len(plans) > 1 or any(job.settings.evaluator != jobs[0].settings.evaluator for job in jobs):
        hint = "Sweep neither episodes, seed nor evaluator.*."
        raise InputError("a race needs the same seeds and rounds for all its checkpoints", hint)


def _in_round(job: Job, count: int, counts: Sequence[int]) -> Job:
    """Only the first round may start afresh, and only the last records."""
    given = job.settings
    settings = replace(
        given,
        episodes=count,
        env_seeds=given.env_seeds and given.env_seeds[:count],
        overwrite=given.overwrite and count == counts[0],
        record=given.record if count == counts[-1] else RecordSettings(),
    )
    return replace(job, settings=settings)


def _races(rows: Sequence[Row]) -> dict[tuple[str, str], _Race]:
    races, scenarios = defaultdict[tuple[str, str], _Race](_Race), scenario_names(rows)
    for row in (row for row in rows if row["status"] == "complete"):
        races[str(row["env"] or row["env_id"]), scenarios[row["folder"]]].running.append(row["folder"])
    return dict(races)


def _end_round(race: _Race, latest: dict[str, Scored], count: int, is_last: bool) -> None:
    """Of equal means the later step goes on, and then the later path."""
    position = {folder: at for at, folder in enumerate(latest)}
    finished = [folder for folder in race.running if latest[folder].row["status"] == "complete"]
    order = sorted(finished, key=lambda f: (latest[f].merit, latest[f].row["step"] or 0, position[f]), reverse=True)
    # Two stay in, so that the last round always settles something.
    staying = len(order) if is_last else max(2, math.ceil(len(order) / 2))
    race.running, race.dropped = order[:staying], order[staying:] + race.dropped
    dropped = [latest[folder].job.checkpoint for folder in order[staying:]]
    race.rounds.append({"episodes": count, "played": len(order), "dropped": dropped})


def _details(
    races: dict[tuple[str, str], _Race],
    latest: dict[str, Scored],
    workspace: Workspace,
    rows: list[Row],
    warnings: list[str],
) -> dict[str, Any]:
    """Scores the winners on fresh seeds, and adds to ``rows`` and ``warnings`` what goes wrong in that."""
    winners = [latest[race.running[0]] for race in races.values()]
    fresh_rows = workspace.run([on_fresh_seeds(winner) for winner in winners])
    settings: Any = next(iter(latest.values())).job.settings
    to_keep = [winner.row for winner in winners if settings.evaluator.keep_best]
    copies, keep_warnings = keep(to_keep, workspace.out) if to_keep else ({}, [])
    described = []
    for ((env, scenario), race), winner, fresh in zip(races.items(), winners, fresh_rows, strict=True):
        held_out = held_out_of(winner, fresh, workspace, rows, warnings)
        best = _point(winner) | {"held_out": held_out, "kept": copies.get(winner.row["folder"])}
        standings = _standings(race, latest, workspace)
        where = {"env": env, "scenario": scenario, "rank_by": settings.rank_by}
        described.append(where | {"best": best, "rounds": race.rounds, "standings": standings})
    warnings += keep_warnings
    return {"best": described[0]["best"] if len(described) == 1 else None, "races": described}


def _standings(race: _Race, latest: dict[str, Scored], workspace: Workspace) -> list[dict[str, Any]]:
    """This also ranks the rows. Means of different episodes have no gap, so only the finalists get one."""
    entrants, winner = [latest[folder] for folder in (*race.running, *race.dropped)], latest[race.running[0]]
    ranking = winner.job.settings.ranking
    for rank, each in enumerate(entrants, 1):
        each.row["rank"], each.row["interval_counts"] = rank, rank <= len(race.running)
        if rank <= len(race.running):
            each.row["gap_to_best"] = ranking.sign * (each.merit - winner.merit) + 0.0
            each.row["tied_with_best"] = rank == 1 or workspace.is_tied(winner.row, each.row, len(entrants), ranking)
    return [_point(each) | {"tied_with_best": each.row["tied_with_best"]} for each in entrants]


def _point(entrant: Scored) -> dict[str, Any]:
    return {"path": entrant.job.checkpoint, "episodes": entrant.row["episodes"], **entrant.point()}
