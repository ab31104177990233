"""The ``suite.*`` settings, and a user's own suite file."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from evalkit._util.errors import InputError
from evalkit._util.files import require_exists
from evalkit.settings.files import read_settings
from evalkit.settings.marks import Mark
from evalkit.settings.parsing import parse, require
from evalkit.settings.presets import preset_names

_EXAMPLE = "Write a line for each task, like: - {env: CartPole-v1, low: 22, high: 500}"


@dataclass(frozen=True)
class TaskSettings:
    """One environment of a suite."""

    # A preset or an id, as env= takes them. It stands for {env} in a path.
    env: str = ""
    # The returns that count as a score of 0 and of 1.
    low: float = math.nan
    high: float = math.nan

    def __post_init__(self) -> None:
        if not self.env:
            raise InputError("a task of the suite has no env", _EXAMPLE)
        if not math.isfinite(self.low) or not math.isfinite(self.high):
            raise InputError(f"{self.env} needs two finite reference returns, low and high", _EXAMPLE)
        require(self.high > self.low, f"high for {self.env}", f"above its low, {self.low:g}", self.high)


@dataclass(frozen=True)
class SuiteSettings:
    """Environments whose returns are put on one scale and summed up."""

    # A YAML file that holds the other settings, or just the list of tasks.
    path: Annotated[str | None, Mark.PATH] = None
    name: str | None = None
    # Where the reference returns come from.
    source: str | None = None
    tasks: list[TaskSettings] = field(default_factory=list)

    def __post_init__(self) -> None:
        for env, count in Counter(task.env for task in self.tasks).items():
            require(count == 1, "each env of a suite", "listed once", env)

    @property
    def is_on(self) -> bool:
        """Whether a suite is named."""
        return self.path is not None or bool(self.tasks)


def read_suite(settings: SuiteSettings) -> SuiteSettings:
    """The suite with its tasks, which are read from ``path`` if that is set."""
    if settings.path is None:
        return settings
    path = require_exists(settings.path, preset_names("suite"))
    data = read_settings(path, _EXAMPLE) or []
    data = data if isinstance(data, dict) else {"tasks": data}
    try:
        _convert_returns(data.get("tasks", []))
        suite = parse(SuiteSettings, data, "suite.")
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint or _EXAMPLE) from error
    if not suite.tasks:
        raise InputError(f"{path} lists no tasks", _EXAMPLE)
    return replace(suite, path=settings.path, name=suite.name or path.stem)


def _convert_returns(tasks: Any) -> None:
    if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
        raise InputError("it is not a list of tasks, each with env, low and high")
    for task in tasks:
        for key in task.keys() & {"low", "high"}:
            try:
                task[key] = float(str(task[key]))
            except (TypeError, ValueError):
                raise InputError(f"{key} for {task.get('env')} must be a number, but got {task[key]!r}") from None
