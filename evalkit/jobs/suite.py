"""The scores of a suite's jobs, summed up across tasks and training runs."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.wording import counted, listed
from evalkit.jobs.evaluator import Findings, Job, SuiteEntry, Workspace
from evalkit.jobs.experiment import dependent_runs
from evalkit.results.compare.scenarios import of_the_env
from evalkit.results.compare.scores import Scores
from evalkit.results.experiments.aggregates import entry, rng
from evalkit.results.experiments.experiment import suite_title
from evalkit.results.files import load_result
from evalkit.results.sweep import CHECKPOINT_KEYS, Row, estimate_in, range_of, settings_name
from evalkit.settings.metrics import Ranking
from evalkit.settings.suite import Suite, Task
from evalkit.stats import across_runs, intervals
from evalkit.stats.intervals import Estimate

_PROFILE_POINTS = 61
# Every pair of agents is compared, up to this many agents.
_MOST_COMPARED = 6


def sum_up(jobs: Sequence[Job], rows: list[Row], workspace: Workspace) -> Findings:
    """The findings of a suite, from a job and its row for each training run. docs/benchmarks.md describes them."""
    by_agent: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    entries: dict[str, dict[str, SuiteEntry]] = defaultdict(dict)
    scenarios, are_named = {}, any(job.by_method or job.labels.method != jobs[0].labels.method for job in jobs)
    for job, row in zip(jobs, rows, strict=True):
        assert job.entry is not None
        name = _agent_name(job, are_named)
        by_agent[name][job.entry.task.name].append(row)
        entries[name][job.entry.task.name] = job.entry
        scenarios[name] = of_the_env(job.swept, but="env")
    agents, warnings, scores, suites, out = [], [], {}, {}, workspace.out
    for name, planned in by_agent.items():
        suite = suites[name] = next(iter(entries[name].values())).suite
        done = {t.name: [row for row in planned[t.name] if row["status"] == "complete"] for t in suite.tasks}
        metric = Ranking.of(suite.rank_by).metric
        departures = list(dict.fromkeys(setting for each in entries[name].values() for setting in each.departures))
        agent: dict[str, Any] = {
            "name": name,
            "suite": suite.name,
            "version": suite.version,
            "source": suite.source,
            "rank_by": suite.rank_by,
            "departures": departures,
            "tasks": [_task_row(task, done[task.name], metric) for task in suite.tasks],
            **dict.fromkeys(("covers", "aggregates", "profile")),
        }
        if all(done.values()) and all(task.low is not None for task in suite.tasks):
            scores[name] = [[_scores(t, out / row["folder"], metric) for row in done[t.name]] for t in suite.tasks]
            ranges = [sorted(_normalised(_ends(done[task.name], metric), task)) for task in suite.tasks]
            agent |= _across_tasks(scores[name], ranges)
        agents.append(agent)
        doubts = [] if jobs[0].by_method else [*_warnings(planned, done), *dependent_runs(done, workspace)]
        warnings += [*(f"{name}: {warning}" for warning in doubts), *_departed(suite, departures)]
    pairs = itertools.combinations(scores if len(scores) <= _MOST_COMPARED else [], 2)
    improvements = [
        {"agent": a, "over": b, **entry(across_runs.probability_of_improvement(scores[a], scores[b], rng()))}
        for a, b in pairs
        if suites[a].tasks == suites[b].tasks and scenarios[a] == scenarios[b]
    ]
    return Findings(rows, {"suite": {"agents": agents, "improvements": improvements}}, list(dict.fromkeys(warnings)))


def _agent_name(job: Job, is_named: bool) -> str:
    """Its method, and whatever else was swept."""
    named = {"policy": job.labels.method} if is_named else {}
    left_out = {"env", *CHECKPOINT_KEYS} - named.keys()
    return settings_name({k: v for k, v in job.swept.items() if k not in left_out} | named) or str(job.labels.method)


def _departed(suite: Suite, departures: list[str]) -> Iterator[str]:
    """A suite that has a version is a benchmark, and others will set their numbers beside these."""
    if departures and suite.version:
        title = suite_title(suite.name, suite.version)
        yield f"This run changes {listed(departures)}, so it does not follow the protocol of {title}."


def _normalised(values: Any, task: Task) -> np.ndarray:
    return across_runs.normalise(values, *np.array([task.low, task.high], float))


def _scores(task: Task, folder: Path, metric: str) -> np.ndarray:
    return _normalised(Scores.of_result(task.name, load_result(folder)).by(metric, "suite.rank_by").values, task)


def _ends(runs: list[Row], metric: str) -> Sequence[float]:
    """The least and the most that a task's episodes can give."""
    return range_of(metric, runs[0]["return_range"] if runs else None)


def _over_runs(runs: list[Row], metric: str) -> tuple[Estimate, np.ndarray]:
    """With one run, the interval is that run's own, over episodes; with more it is over the runs' means, also given."""
    means = [estimate_in(row, metric) or {} for row in runs]
    estimates = np.array([[mean.get(key) for key in ("mean", "ci_low", "ci_high")] for mean in means], float)
    estimates = estimates.reshape(-1, 3)
    estimate = Estimate(*estimates[0]) if len(runs) == 1 else intervals.mean(estimates[:, 0], skewed=False)
    return estimate.within(*_ends(runs, metric)), estimates[:, 0]


def _task_row(task: Task, runs: list[Row], metric: str) -> dict[str, Any]:
    scored, values = _over_runs(runs, metric)
    score, *ends = _normalised(scored, task)
    return {
        "env": task.name,
        "low": task.low,
        "high": task.high,
        "runs": len(runs),
        "folders": [row["folder"] for row in runs],
        "return": entry(_over_runs(runs, "return")[0]),
        "score": entry(Estimate(score, *sorted(ends))),
        "metrics": {
            name: {"mean": np.mean([row["metrics"][name]["mean"] for row in runs])}
            for name in (runs[0]["metrics"] if runs else ())
            if all(name in row["metrics"] for row in runs)
        },
        "run_scores": _normalised(values, task),
    }


def _across_tasks(scores: across_runs.Tasks, ranges: list[list[float]]) -> dict[str, Any]:
    means = [run.mean() for runs in scores for run in runs]
    thresholds = np.linspace(min(0, *means), max(1, *means), _PROFILE_POINTS).tolist()
    profile = across_runs.performance_profile(scores, thresholds, rng())
    return {
        "covers": across_runs.level_covered(scores),
        "aggregates": {
            name: entry(value) for name, value in across_runs.aggregates(scores, rng(), np.array(ranges)).items()
        },
        "profile": [{"threshold": at, **entry(share)} for at, share in zip(thresholds, profile, strict=True)],
    }


def _warnings(planned: dict[str, list[Row]], done: dict[str, list[Row]]) -> Iterator[str]:
    fewest = min(map(len, done.values()))
    failed = sum(map(len, planned.values())) - sum(map(len, done.values()))
    if not fewest:
        missing = ", ".join(task for task, runs in done.items() if not runs)
        yield f"there are no aggregates, as no run on {missing} finished."
    elif failed:
        yield f"the scores leave out {counted(failed, 'runs')} that failed."
    if 1 < fewest < across_runs.ENOUGH_RUNS:
        yield (
            f"with {fewest} training runs of a task, a kind of run that is rare is easily missed, and the intervals "
            f"are then too narrow. About {across_runs.ENOUGH_RUNS} runs of each are safer."
        )
