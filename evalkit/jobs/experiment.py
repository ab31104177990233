"""What a sweep has to say of an experiment's runs, beyond their rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from evalkit._util.wording import listed
from evalkit.jobs.evaluator import Job, Workspace
from evalkit.jobs.step_names import places
from evalkit.results.experiments.experiment import Experiment, what_is_missing
from evalkit.results.sweep import Row, checkpoint_of


def labelled(row: Row, job: Job) -> Row:
    """A step that the pattern captured goes over the one that the file records."""
    env, method, run, step = job.labels
    return row | {"env": env, "method": method, "run": run, "step": row["step"] if step is None else step}


def last_checkpoints(experiment: Experiment) -> list[Any]:
    """A row for each run: of its last checkpoint, or if that has no score, of one that has none."""
    return [row for run in experiment.runs if (row := run.last or next(iter(run.unscored), None))]


def run_warnings(experiment: Experiment, workspace: Workspace) -> Iterator[str]:
    by_method: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for run in (run for run in experiment.runs if run.last):
        by_method[run.method][run.task].append(run.last)
    yield from what_is_missing(experiment)
    for method, tasks in by_method.items():
        yield from (f"{method}: {warning}" for warning in dependent_runs(tasks, workspace))


def dependent_runs(tasks: Mapping[str, list[Row]], workspace: Workspace) -> Iterator[str]:
    """Warnings for checkpoints that count as a task's training runs, but look like one run's."""
    doubted = defaultdict(list)
    for task, runs in (each for each in tasks.items() if len(each[1]) > 1):
        named = places([checkpoint_of(row) for row in runs if row["run"] in (None, checkpoint_of(row))]).values()
        steps = {place.step for place in named}
        is_series = len({place.run for place in named}) == 1 and len(steps - {None}) > 1
        hashes = [workspace.policy_of(row)["sha256"] for row in runs]
        if is_series or len(set(hashes)) < len(hashes):
            doubted["steps of one training run" if is_series else "copies of one file"].append(task)
    for kind, names in doubted.items():
        yield (
            f"checkpoints for {listed(names, 10)} look like {kind}, but count as independent runs, so the intervals "
            "are not to be trusted. Match one checkpoint of each run."
        )
