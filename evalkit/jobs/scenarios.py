"""A job for each scenario, each with its own part of a saved baseline."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, plain
from evalkit._util.wording import listed
from evalkit.jobs.evaluator import Job
from evalkit.results.compare.scenarios import of_the_env, player_name
from evalkit.results.files import load_result
from evalkit.results.own_files import SUMMARY_FILE, is_own
from evalkit.results.sweep import Row, load_sweep, settings_name
from evalkit.settings.env import EnvSettings
from evalkit.settings.files import replaced_sweep
from evalkit.settings.parsing import dotted
from evalkit.settings.scenarios import read_scenarios


def expand_scenarios(jobs: Iterable[Job]) -> Iterator[Job]:
    """The jobs, with each that names scenarios replaced by one for each."""
    for job in jobs:
        if job.settings.scenarios is None:
            yield job
            continue
        for name, env in read_scenarios(job.settings.scenarios, job.settings.env).items():
            _require_swept_values(job, name, env)
            settings = replace(job.settings, env=env, scenarios=None)
            yield replace(job, settings=settings, swept={"scenario": name, **job.swept})


def _require_swept_values(job: Job, scenario: str, env: EnvSettings) -> None:
    before, after = (dotted(asdict(each), "env.") for each in (job.settings.env, env))
    changed = [name for name in before if repr(before[name]) != repr(after.get(name))]
    for key in (key for key in dotted(job.swept) if key.partition(".")[0] == "env"):
        name = key.removeprefix("env.") if key != "env" else "id"
        place = f"env.{name}." if hasattr(env, name.partition(".")[0]) else f"env.kwargs.{name}."  # of a _target_
        if any(place.startswith(f"{each}.") for each in changed):
            raise replaced_sweep(key, f"the scenario {scenario}")


def with_own_baselines(jobs: Sequence[Job]) -> list[Job]:
    """Where the baseline is a saved sweep, each job gets the result of its own environment and scenario in there."""
    saved = {name: _by_task(name) for name in {job.settings.baseline_policy.path for job in jobs} if name}
    placed = []
    for job in jobs:
        name = job.settings.baseline_policy.path
        if name and (folders := saved[name]):
            task = of_the_env(job.swept)
            if len(found := folders.get(_key(task), [])) != 1:
                raise InputError(
                    f"the baseline {name} has {len(found)} results for {settings_name(task) or 'this run'}",
                    "Give a sweep of one policy over the same scenarios, or that policy itself.",
                )
            own = replace(job.settings.baseline_policy, path=found[0])
            job = replace(job, settings=replace(job.settings, baseline=own))
        placed.append(job)
    return placed


def idle_scenarios(rows: Sequence[Row], out: Path) -> list[str]:
    """A warning if scenarios that differ in their settings gave the very same episodes, as a mistyped option does."""
    alike = defaultdict(list)
    for row in (row for row in rows if row["status"] == "complete" and "scenario" in row["settings"]):
        alike[player_name(row), row["env_id"], row["mean"], row["std"], _key(row["metrics"])].append(row)
    names = {
        listed([row["settings"]["scenario"] for row in group], 10)
        for group in alike.values()
        if len({_key(row["env_settings"]) for row in group}) > 1
        and load_result(out / group[0]["folder"]).episodes == load_result(out / group[-1]["folder"]).episodes
    }
    return [
        f"The scenarios {each} gave the very same episodes. Check that the environment reads what differs between them."
        for each in sorted(names)
    ]


def _by_task(name: str) -> dict[str, list[str]]:
    """Empty unless the baseline is a sweep."""
    path, folders = expanded(name), defaultdict[str, list[str]](list)
    summary = path if path.name == SUMMARY_FILE else path / SUMMARY_FILE
    for row in load_sweep(summary).rows if is_own(summary) else []:
        task = of_the_env(row["settings"])
        folders[_key(task)] += [str(summary.parent / row["folder"])] * (row["status"] == "complete")
    return folders


def _key(data: object) -> str:
    return json.dumps(plain(data), sort_keys=True)
