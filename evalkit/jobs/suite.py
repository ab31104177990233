"""Suites: a job for each task and checkpoint, and their scores summed up across tasks and training runs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.wording import counted
from evalkit.jobs.evaluator import Findings, Job, SuiteEntry
from evalkit.jobs.step_names import places
from evalkit.results.compare.scenarios import is_of_the_env
from evalkit.results.files import load_result
from evalkit.results.sweep import Row, settings_name
from evalkit.settings.env import EnvSettings, resolve_env
from evalkit.settings.marks import Mark, with_texts
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import SuiteSettings, TaskSettings, read_suite
from evalkit.stats import across_runs, intervals
from evalkit.stats.intervals import Estimate

PLACEHOLDER = "{env}"

_PROFILE_POINTS = 61
# Every pair of agents is compared, up to this many agents.
_MOST_COMPARED = 6


def shipped_env(name: str) -> EnvSettings:
    """What ``env=name`` stands for."""
    return from_keywords(RunSettings, {"env": name}).env


def expand_suites(jobs: Iterable[Job], env_named: Callable[[str], EnvSettings] = shipped_env) -> Iterator[Job]:
    """The jobs, with each that names a suite replaced by one for each of its tasks."""
    for job in jobs:
        settings = job.settings
        if not settings.suite.is_on:
            yield job
            continue
        if settings.env.id is not None:
            raise InputError(f"the suite names the environments, but so does env={settings.env.id}", "Drop one.")
        if settings.evaluator.is_study:
            raise InputError(f"a suite cannot run evaluator={settings.evaluator.name}", "Run it on one env at a time.")
        suite = read_suite(settings.suite)
        agent = settings_name(job.swept) or str(settings.policy.path)
        for task in suite.tasks:
            on_task = replace(settings, suite=SuiteSettings(), env=resolve_env(settings.env, env_named(task.env)))
            on_task = with_texts(on_task, Mark.PATH, partial(_filled, name=task.env))
            on_task = replace(on_task, out=settings.out)  # which all the tasks share
            swept = {"env": task.env, **job.swept}
            if "policy" in swept:
                swept["policy"] = _filled(swept["policy"], task.env)
            yield replace(job, settings=on_task, swept=swept, entry=SuiteEntry(suite, task, agent))


def _filled(path: Any, name: str) -> Any:
    return path.replace(PLACEHOLDER, name) if isinstance(path, str) else path


def sum_up(jobs: Sequence[Job], rows: list[Row], out: Path) -> Findings:
    """The findings of a suite's jobs, which ``rows`` match one for one. docs/sweeps.md describes the details."""
    by_agent: dict[str, dict[TaskSettings, list[Row]]] = defaultdict(lambda: defaultdict(list))
    suites, scenarios = {}, {}
    for job, row in zip(jobs, rows, strict=True):
        assert job.entry is not None
        by_agent[job.entry.agent][job.entry.task].append(row)
        suites[job.entry.agent] = job.entry.suite
        scenarios[job.entry.agent] = {k: v for k, v in job.swept.items() if is_of_the_env(k) and k != "env"}
    agents, warnings, scores = [], [], {}
    for name, tasks in by_agent.items():
        done = {task: [row for row in runs if row["status"] == "complete"] for task, runs in tasks.items()}
        ranges = {task: _range_of(runs, out) for task, runs in done.items()}
        agent = {
            "name": name,
            "suite": suites[name].name,
            "source": suites[name].source,
            "tasks": [_task_row(task, runs, ranges[task]) for task, runs in done.items()],
            **dict.fromkeys(("covers", "aggregates", "profile")),
        }
        if all(done.values()):
            scores[name] = [[_scores(task, out / row["folder"]) for row in runs] for task, runs in done.items()]
            agent |= _across_tasks(scores[name], [across_runs.normalise(ranges[t], t.low, t.high) for t in done])
        agents.append(agent)
        warnings += [f"{name}: {warning}" for warning in (*_warnings(tasks, done), *_dependent(done, out))]
    pairs = itertools.combinations(scores if len(scores) <= _MOST_COMPARED else [], 2)
    improvements = [
        {"agent": a, "over": b, **_entry(across_runs.probability_of_improvement(scores[a], scores[b], _rng()))}
        for a, b in pairs
        if suites[a].tasks == suites[b].tasks and scenarios[a] == scenarios[b]
    ]
    return Findings(rows, {"suite": {"agents": agents, "improvements": improvements}}, warnings)


def _scores(task: TaskSettings, folder: Path) -> np.ndarray:
    return across_runs.normalise(load_result(folder).episodes.returns, task.low, task.high)


def _range_of(runs: list[Row], out: Path) -> np.ndarray:
    """The least and the most that a task's episodes can return."""
    known = load_result(out / runs[0]["folder"]).env.get("return_range") if runs else None
    return np.array(known or [-np.inf, np.inf])


def _task_row(task: TaskSettings, runs: list[Row], ends: np.ndarray) -> dict[str, Any]:
    """With one run, the interval is that run's own, over episodes; with more it is over the runs' means."""
    estimates = np.array([[row["mean"], row["ci_low"], row["ci_high"]] for row in runs], float).reshape(-1, 3)
    returns = Estimate(*estimates[0]) if len(runs) == 1 else intervals.mean(estimates[:, 0], skewed=False)
    returns = returns.within(*ends)
    return {
        **vars(task),
        "runs": len(runs),
        "folders": [row["folder"] for row in runs],
        "return": _entry(returns),
        "score": _entry(Estimate(*across_runs.normalise(np.array(returns), task.low, task.high))),
        "metrics": {
            name: {"mean": np.mean([row["metrics"][name]["mean"] for row in runs])}
            for name in (runs[0]["metrics"] if runs else ())
            if all(name in row["metrics"] for row in runs)
        },
        "run_scores": across_runs.normalise(estimates[:, 0], task.low, task.high),
    }


def _across_tasks(scores: across_runs.Tasks, ranges: list[np.ndarray]) -> dict[str, Any]:
    means = [run.mean() for runs in scores for run in runs]
    thresholds = np.linspace(min(0, *means), max(1, *means), _PROFILE_POINTS).tolist()
    profile = across_runs.performance_profile(scores, thresholds, _rng())
    return {
        "covers": across_runs.level_covered(scores),
        "aggregates": {
            name: _entry(value) for name, value in across_runs.aggregates(scores, _rng(), np.array(ranges)).items()
        },
        "profile": [{"threshold": at, **_entry(share)} for at, share in zip(thresholds, profile, strict=True)],
    }


def _warnings(planned: dict[TaskSettings, list[Row]], done: dict[TaskSettings, list[Row]]) -> Iterator[str]:
    fewest = min(map(len, done.values()))
    failed = sum(map(len, planned.values())) - sum(map(len, done.values()))
    if not fewest:
        missing = ", ".join(task.env for task, runs in done.items() if not runs)
        yield f"there are no aggregates, as no run on {missing} finished."
    elif failed:
        yield f"the scores leave out {counted(failed, 'runs')} that failed."
    if 1 < fewest < across_runs.ENOUGH_RUNS:
        yield (
            f"with {fewest} training runs of a task, a kind of run that is rare is easily missed, and the intervals "
            f"are then too narrow. About {across_runs.ENOUGH_RUNS} runs of each are safer."
        )


def _dependent(done: dict[TaskSettings, list[Row]], out: Path) -> Iterator[str]:
    """Warnings for checkpoints that count as training runs, but look like one run's."""
    for task, runs in done.items():
        named = places([str(row["policy_path"]) for row in runs]).values()
        steps = {place.step for place in named}
        is_series = len({place.run for place in named}) == 1 and len(steps - {None}) > 1
        hashes = [load_result(out / row["folder"]).policy["sha256"] for row in runs]
        if is_series or len(set(hashes)) < len(hashes):
            kind = "steps of one training run" if is_series else "copies of one file"
            yield (
                f"checkpoints for {task.env} look like {kind}, but count as independent runs, so the intervals are "
                "not to be trusted. Match one checkpoint of each run."
            )


def _entry(estimate: Estimate) -> dict[str, float]:
    return {"value": estimate.value, "ci_low": estimate.low, "ci_high": estimate.high}


def _rng() -> np.random.Generator:
    """The same draws every time, so that a repeat reports the same intervals."""
    return np.random.default_rng(0)
