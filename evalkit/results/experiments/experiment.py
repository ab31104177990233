"""What an experiment is, wherever its numbers came from, and how several become one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from evalkit._util.wording import counted, listed
from evalkit.results.numbers import Data
from evalkit.results.sweep import checkpoint_of
from evalkit.settings.metrics import Ranking, agreed
from evalkit.settings.suite import Suite

# But for a number's sign and decimal point.
_PUNCTUATION = r"(?!(?<![^\W_])-\d|(?<=\d)\.\d)[\W_]"


@dataclass(frozen=True)
class TrainingRun:
    """One method's run on one task.

    Attributes:
        points: Its checkpoints that were scored, as a sweep's rows, by ascending step and with unknown steps last.
        unscored: Those that failed or were never played.
        best: The means of its best checkpoint on fresh seeds, if it was scored there.
    """

    task: str
    method: str
    name: str
    points: list[Data]
    unscored: list[Data] = field(default_factory=list)
    best: Data | None = None

    @property
    def title(self) -> str:
        return f"{self.method} run {self.name} on {self.task}"

    @cached_property
    def last(self) -> Data | None:
        """The checkpoint that training ended with. None if nothing tells which that is, or it has no score."""
        every = [*self.points, *self.unscored]
        # One that a trainer kept for its score may well be the latest, but it is no fair sample of the end.
        fair = [point for point in every if not _is_called(point, "best")] or every
        finals = [p for p in fair if _is_called(p, "final")] or [p for p in fair if _is_called(p, "last|latest")]
        latest = max((point["step"] for point in fair if point["step"] is not None), default=None)
        if unnumbered := [point for point in finals if point["step"] is None]:
            lasts = unnumbered
        elif any(point["step"] is None and point["mean"] is None for point in fair):
            return None
        else:
            lasts = [p for p in finals if p["step"] == latest] or [p for p in fair if p["step"] == latest]
        # Several that score alike are copies, for all that it matters.
        return (
            lasts[-1] if {point["mean"] for point in lasts} - {None} and len({p["mean"] for p in lasts}) == 1 else None
        )

    @property
    def twins(self) -> list[str]:
        """Two checkpoints that have one step and score differently, as those of two runs would; or none."""
        first: dict[int, Data] = {}
        for point in (point for point in self.points if point["step"] is not None):
            other = first.setdefault(point["step"], point)
            if other["mean"] != point["mean"] and not any(
                _is_called(p, "best|final|last|latest") for p in (other, point)
            ):
                return [checkpoint_of(other), checkpoint_of(point)]
        return []


def _is_called(point: Data, words: str) -> bool:
    path = PurePath(checkpoint_of(point).lower())
    in_name = re.search(rf"(?<![a-z])({words})(?![a-z])", path.stem)
    return bool(in_name or re.fullmatch(rf"({words})(_model)?", path.parent.name))


class Reference(NamedTuple):
    """The values of a metric that count as a score of 0 and of 1."""

    metric: str
    low: float
    high: float


@dataclass(frozen=True)
class Task:
    """What is known of a task.

    Attributes:
        played_as: Its id and settings. Results with others are of another task by the same name.
    """

    env_id: str | None = None
    return_range: Sequence[float] | None = None
    reference: Reference | None = None
    played_as: Any = None


@dataclass(frozen=True)
class Experiment:
    """Training runs of some methods on some tasks.

    Attributes:
        name: Of its source, which tells its methods from those of the same name in another.
        chosen_by: The ``rank_by`` of its sweeps.
        references: Whose reference scores its tasks have, as a sentence.
    """

    name: str
    tasks: dict[str, Task]
    runs: list[TrainingRun]
    chosen_by: str | None = None
    references: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(run.method for run in self.runs))


def suite_title(name: str | None, version: str | None) -> str:
    return (name or "the suite") + (f" version {version}" if version else "")


def references_of(name: str | None, version: str | None, source: str | None) -> str:
    return f"These are the reference scores of {suite_title(name, version)}. {source or ''}".strip()


def joined(parts: Sequence[Experiment]) -> Experiment:
    """Tasks that are spelled alike are one. Two sources' runs of a method on one task are never pooled."""
    tasks: dict[str, Task] = {}
    runs: list[tuple[str, TrainingRun]] = []
    warnings = [warning for part in parts for warning in part.warnings]
    for part in parts:
        names = _matched(part.tasks, tasks)
        for own, task in part.tasks.items():
            known = tasks.setdefault(names.get(own, own), task)
            if None not in (known.played_as, task.played_as) and known.played_as != task.played_as:
                warnings.append(f"{own} was played with other env settings in {part.name}, so it may be another task.")
            if known.reference and task.reference and known.reference != task.reference:
                warnings.append(f"{part.name} has other reference scores for {own}; the first are used.")
            tasks[names.get(own, own)] = replace(task, **{key: value for key, value in vars(known).items() if value})
        runs += [(part.name, replace(run, task=names.get(run.task, run.task))) for run in part.runs]
    sources = Counter(each[1:] for each in {(name, run.task, run.method) for name, run in runs})
    shared = {method for (_, method), count in sources.items() if count > 1}
    return Experiment(
        listed([part.name for part in parts]),
        tasks,
        [replace(run, method=f"{run.method} ({name})") if run.method in shared else run for name, run in runs],
        agreed(part.chosen_by for part in parts),
        next((part.references for part in parts if part.references), ""),
        list(dict.fromkeys(warnings)),
    )


def with_references(experiment: Experiment, suite: Suite) -> Experiment:
    """With the reference scores that a suite has for its tasks, in place of any others."""
    own = {task.name: task for task in suite.tasks if task.low is not None}
    ids = {name: Task(task.settings.get("id") or task.env) for name, task in own.items()}
    names, metric = _matched(experiment.tasks, ids), Ranking.of(suite.rank_by).metric
    tasks = {
        name: replace(task, reference=Reference(metric, known.low, known.high) if known else None)  # type: ignore[arg-type]
        for name, task in experiment.tasks.items()
        for known in [own.get(names.get(name, ""))]
    }
    return replace(experiment, tasks=tasks, references=references_of(suite.name, suite.version, suite.source))


def _matched(tasks: dict[str, Task], known: dict[str, Task]) -> dict[str, str]:
    """For each task, the one known task that has its name, or else its name or id in another case or punctuation."""

    def spellings(name: str, task: Task, is_bare: bool) -> set[str]:
        # One id may be several tasks, so two ids that agree say nothing.
        return {re.sub(_PUNCTUATION, "", each).lower() for each in (name, None if is_bare else task.env_id) if each}

    found = {name: name for name in tasks if name in known}
    for name in (name for name in tasks if name not in known):
        alike = [
            other
            for other, task in known.items()
            if spellings(name, tasks[name], False) & spellings(other, task, True)
            or spellings(name, tasks[name], True) & spellings(other, task, False)
        ]
        if len(alike) == 1 and alike[0] not in found.values():
            found[name] = alike[0]
    return found


def what_is_missing(experiment: Experiment) -> Iterator[str]:
    """A warning for each way in which methods, tasks and runs do not fill their grid."""
    cells = defaultdict(list)
    for run in experiment.runs:
        cells[run.task, run.method].append(run.name)
    grid = [(task, method) for task in experiment.tasks for method in experiment.methods]
    if empty := [f"{method} on {task}" for task, method in grid if (task, method) not in cells]:
        yield f"There are no runs of {listed(empty, 10)}."
    most, short = max(cells.values(), key=len, default=[]), []
    for (task, method), names in cells.items():
        lacking = [name for name in most if name not in names]
        if len(names) < len(most):
            has_same_names = len(names) + len(lacking) == len(most)
            gap = f"no run {listed(lacking)}" if has_same_names else f"{counted(len(names), 'runs')} of {len(most)}"
            short.append(f"{method} on {task} has {gap}")
    if short:
        yield f"The runs are uneven: {listed(short, 10)}."
    if twins := [" and ".join(pair) for run in experiment.runs if (pair := run.twins)]:
        yield f"These are of one run and one step, yet differ: {listed(twins, 3)}. Narrow the pattern to one of each."
    by_score = [run.title for run in experiment.runs if run.last and _is_called(run.last, "best")]
    if by_score and len(by_score) < sum(run.last is not None for run in experiment.runs):
        yield f"Only a checkpoint that was kept as the best stands for the end of {listed(by_score)}."
    ends: dict[str, dict[str, int]] = defaultdict(dict)
    for run in experiment.runs:
        if run.last and run.last["step"] is not None:
            ends[run.task][run.title] = run.last["step"]
    # Trainers stop at the end of a batch, so equal budgets differ a little.
    early = [
        f"{title} at step {step:,} of {latest:,}"
        for steps in ends.values()
        for latest in [max(steps.values())]
        for title, step in steps.items()
        if step < 0.9 * latest
    ]
    if early:
        yield f"Some runs end earlier than others of their task: {listed(early, 5)}."
