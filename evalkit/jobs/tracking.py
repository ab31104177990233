"""The training runs that a tracker is told of."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit.jobs.evaluator import Job
from evalkit.jobs.training_runs import group_runs
from evalkit.recording.trackers import TrackedRun, require_tracker, track
from evalkit.results.compare.scenarios import of_the_env
from evalkit.results.experiments.sources import method_of
from evalkit.results.sweep import Row, checkpoint_of, row_name, settings_name
from evalkit.settings.run import RunSettings

_LONGEST_NAME = 200


def require_trackable(settings: RunSettings) -> None:
    require_tracker(settings.logger, settings.out)
    if settings.logger.name and settings.evaluator.is_study and settings.evaluator.name not in ("curve", "threshold"):
        raise InputError(
            f"a logger takes one score for each checkpoint, and evaluator={settings.evaluator.name} has several",
            "Leave the logger out; summary.csv has every score.",
        )


def track_jobs(settings: RunSettings, jobs: Sequence[Job], rows: Sequence[Row], out: str | None) -> list[str]:
    """Log the rows that are complete, which match ``jobs`` one for one. Gives warnings."""
    are_series = settings.evaluator.is_study or not (jobs[0].by_method or jobs[0].entry)
    groups = group_runs(jobs, [row.copy() for row in rows], [], are_series=are_series)
    return track(settings.logger, out, [run for name, members in groups for run in _tracked(name, members)])


def _tracked(name: str, rows: list[Row]) -> Iterator[TrackedRun]:
    """A checkpoint whose step is unknown is a run by itself, at step 0."""
    first, stepped = rows[0], [row for row in rows if row["step"] is not None]
    env, method = first["env"] or first["env_id"], first["method"]
    scenario = settings_name(of_the_env(first["settings"], but="env"))
    tags = {key: value for key, value in {"env": env, "method": method, "run": first["run"]}.items() if value}
    for members in filter(None, [stepped, *([row] for row in rows if row["step"] is None)]):
        if method:
            apart = members is not stepped and len(rows) > 1
            own = [scenario, method_of(first), first["run"], Path(checkpoint_of(members[0])).name * apart]
        else:
            own = [(name if members is stepped else row_name(members[0])).removeprefix(f"env={env} ")]
        path = "/".join(_as_folder(part) for part in (env, *own) if part)
        yield TrackedRun(path, tags, {row["step"] or 0: _scores(row) for row in members})


def _as_folder(name: str) -> str:
    """What a folder's name cannot hold is written as in a URL, so that two names never become one."""
    safe = re.sub(r"[^\w =.,+()-]|^\.", lambda match: "".join(f"%{byte:02X}" for byte in os.fsencode(match[0])), name)
    is_short = len(os.fsencode(safe)) <= _LONGEST_NAME
    return safe if is_short else f"{zlib.crc32(os.fsencode(name)):08x}-{safe[-_LONGEST_NAME // 4 :]}"


def _scores(row: Row) -> dict[str, float]:
    return {
        f"eval/{metric}{ending}": estimate[key]
        for metric, estimate in {"return": row, **row["metrics"]}.items()
        for key, ending in (("mean", ""), ("ci_low", "_ci_low"), ("ci_high", "_ci_high"))
        if estimate[key] is not None
    }
