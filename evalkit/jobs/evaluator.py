"""What an evaluator is, what it is given, and what it gives back."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from evalkit._util.files import plain
from evalkit.core.blocks import Block
from evalkit.jobs.folders import slug
from evalkit.results.sweep import Row, settings_name
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.metrics import Ranking
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import Suite, Task

_LONGEST_NAME = 80


class SuiteEntry(NamedTuple):
    """A job's place in a suite. ``departures`` are the user's settings that go over what the suite fixes."""

    suite: Suite
    task: Task
    departures: list[str]


class Labels(NamedTuple):
    """Where a job stands in an experiment, as far as a pattern, a suite or ``policy.name`` says."""

    env: str | None = None
    method: str | None = None
    run: str | None = None
    step: int | None = None


@dataclass(frozen=True)
class Job:
    """One run among several.

    Attributes:
        swept: The settings that tell it from the others. They name its folder.
        follows: A trainer may still be at work, and may have replaced every checkpoint since the last time.
        left_out: What its ``policy`` matched that is no job, and could be a checkpoint or hold one.
        by_method: It is one of an experiment's, whose jobs are summed up by task and method.
        warnings: Of how it was found, for the sweep as a whole.
        typed: The settings that the user gave. One at its default can't be told from its value.
    """

    settings: RunSettings
    swept: dict[str, Any] = field(default_factory=dict)
    follows: bool = False
    left_out: tuple[str, ...] = ()
    entry: SuiteEntry | None = None
    labels: Labels = field(default_factory=Labels)
    by_method: bool = False
    warnings: tuple[str, ...] = ()
    typed: frozenset[str] = frozenset()

    @property
    def checkpoint(self) -> str:
        """The name of what holds its weights."""
        return self.settings.policy.weights or self.settings.policy.path or ""

    @cached_property
    def folder(self) -> str:
        """Its folder within its sweep's, so that a repeat finds it again."""
        name = slug(settings_name(self.swept))
        digest = hashlib.sha256(json.dumps(plain(self.swept), sort_keys=True).encode()).hexdigest()[:8]
        return f"{slug(name[-_LONGEST_NAME:]) or 'run'}-{digest}"


@dataclass(frozen=True)
class Findings:
    """The rows of summary.json, and what the study makes of them. Unless they ``are_ranked``, their means rank them."""

    rows: list[Row]
    details: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    are_ranked: bool = False


class Workspace(Protocol):
    """A study's output folder, and the means to run jobs in it."""

    out: Path

    def run(self, jobs: Sequence[Job]) -> list[Row]:
        """Run or resume each job, and give their rows in the same order. One that fails has a row that says so.

        A job's result is ``load_result(out / row["folder"])``. A job that still names a study runs as "reward".
        """

    def policy_of(self, row: Row) -> dict[str, Any]:
        """The ``sha256``, ``format`` and ``side_files`` of what a complete job played."""

    def is_tied(self, best: Row, other: Row, ranked: int, ranking: Ranking) -> bool:
        """Whether ``other`` is not shown to be worse than ``best``, which was picked from among ``ranked`` jobs."""


class EvaluatorEntry(NamedTuple):
    """All that the rest of evalkit knows of an evaluator.

    Attributes:
        run: ``run(evaluation) -> Result``. For a study, ``run(jobs, workspace) -> Findings``, where ``jobs`` are those
            that the user's settings expand to, one for each checkpoint and swept value.
        view: The blocks for what it found: ``view(details)``, or for a study ``view(details, open_job)``.
        repeatable: A result's config is enough to play its episodes again.
    """

    settings: type[EvaluatorSettings]
    run: Callable[..., Any]
    view: Callable[..., Iterable[Block]]
    repeatable: bool = True
