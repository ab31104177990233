"""The ``suite.*`` settings, and the tasks that they or a user's own file describe."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import require_exists
from evalkit.settings.env import EnvSettings
from evalkit.settings.files import read_settings
from evalkit.settings.marks import Mark
from evalkit.settings.metrics import Ranking, in_short, require_measured
from evalkit.settings.parsing import merge, nested, parse, require
from evalkit.settings.presets import preset_names

_EXAMPLE = "Write a line for each task, like: - {env: CartPole-v1, low: 22, high: 500}"


@dataclass(frozen=True)
class SuiteSettings:
    """Tasks whose scores are put on one scale and summed up."""

    # A YAML file that holds the other settings, or just the list of tasks.
    path: Annotated[str | None, Mark.PATH] = None
    # What results call the suite. None: its file's name.
    name: str | None = None
    # Makes it a benchmark. Change it whenever a task, the protocol or a reference score does, and quote one with a dot.
    version: str | None = field(default=None, kw_only=True)
    # Where the reference scores come from.
    source: str | None = None
    # The metric that scores a task, and that low and high are values of. With a leading -, lower is better.
    rank_by: str = field(default="return", kw_only=True)
    # What all tasks share, written as a task is. A task's own keys go over it.
    protocol: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # Each has env, which is anything that env= takes, and may have: name, which {env} stands for and no two may share;
    # low and high, both or neither, the values that score 0 and 1; episodes; metrics; and any env.* setting, written as
    # kwargs.g or env.kwargs.g, nested, or in a mapping under env.
    tasks: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_on(self) -> bool:
        """Whether a suite is named."""
        return self.path is not None or bool(self.tasks)


@dataclass(frozen=True)
class Task:
    """One environment of a suite."""

    # Stands for {env} in a path. By default it is env.
    name: str = ""
    # A preset or an id, as env= takes them.
    env: str = ""
    # The values that count as a score of 0 and of 1.
    low: float | None = None
    high: float | None = None
    episodes: int | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    # The env.* settings that go over those of env.
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    name: str | None
    version: str | None
    source: str | None
    rank_by: str
    tasks: list[Task]


def read_suite(settings: SuiteSettings) -> Suite:
    """The suite with its tasks, which are read from ``path`` if that is set."""
    if settings.path is None:
        return _suite(settings)
    path = require_exists(settings.path, preset_names("suite"))
    for name in ("version", "rank_by", "protocol"):
        if getattr(settings, name) != getattr(SuiteSettings(), name):
            raise InputError(f"suite.{name} would have no effect, as {path} holds the suite", "Set it in that file.")
    data = read_settings(path, _EXAMPLE) or []
    data = data if isinstance(data, dict) else {"tasks": data}
    try:
        tasks = data.get("tasks", [])
        if not isinstance(tasks, list) or not all(isinstance(task, dict) for task in tasks):
            raise InputError("it is not a list of tasks, each with an env")
        if isinstance(data.get("version"), float):
            raise InputError("its version is a number, so 1.10 would be 1.1", 'Put it in quotes, as in version: "1.10"')
        suite = _suite(parse(SuiteSettings, data, "suite."))
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint or _EXAMPLE) from error
    if not suite.tasks:
        raise InputError(f"{path} lists no tasks", _EXAMPLE)
    return replace(suite, name=suite.name or path.stem)


def _suite(settings: SuiteSettings) -> Suite:
    ranking, shared = Ranking.of(settings.rank_by), _sorted_out(settings.protocol)
    tasks = [_task(shared, _sorted_out(given), ranking) for given in settings.tasks]
    for name, count in Counter(task.name for task in tasks).items():
        require(count == 1, "each task of a suite", "listed once, or have a name of its own", name)
    return Suite(settings.name, settings.version, settings.source, settings.rank_by, tasks)


def _sorted_out(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a ``Task``. An env setting may stand among them, with or without "env.", or in a mapping as env."""
    own, of_env = [name for name in vars(Task()) if name != "settings"], list(vars(EnvSettings()))
    parts: list[dict[str, Any]] = [{}]
    for key, value in given.items():
        first = key.partition(".")[0]
        if first == "env" and (key != "env" or isinstance(value, Mapping)):
            parts.append(nested(f"settings{key.removeprefix('env')}", value))
        elif first in (*own, *of_env):
            parts.append(nested(key if first in own else f"settings.{key}", value))
        else:
            close = did_you_mean(f"suite.tasks.{key}", [f"suite.tasks.{name}" for name in (*own, *of_env)])
            hint = f"A task takes {', '.join(own)} and any env.* setting, such as kwargs."
            raise InputError(f"unknown setting suite.tasks.{key}", close or hint)
    return reduce(merge, parts)


def _task(shared: dict[str, Any], own: dict[str, Any], ranking: Ranking) -> Task:
    data = merge(shared, own)
    own_id, any_id = (each.get("settings", {}).get("id") for each in (own, data))
    data["env"] = data.get("env") or any_id
    if not data["env"]:
        raise InputError("a task of the suite has no env", _EXAMPLE)
    name = data["name"] = data.get("name") or own_id or data["env"]
    ends = {key: _number(data[key], f"{key} for {name}") for key in ("low", "high") if data.get(key) is not None}
    if ends and (len(ends) < 2 or not all(map(math.isfinite, ends.values()))):
        raise InputError(f"{name} needs two finite reference returns, low and high, or neither", _EXAMPLE)
    if ends:
        rule = f"{'above' if ranking.sign > 0 else 'below'} its low, {ends['low']:g}"
        require(ranking.sign * (ends["high"] - ends["low"]) > 0, f"high for {name}", rule, ends["high"])
    try:
        task = parse(Task, data | ends, "suite.tasks.")
        parse(EnvSettings, task.settings, "env.")
        require_measured(ranking.metric, "suite.rank_by", in_short(task.metrics))
    except InputError as error:
        raise InputError(f"task {name}: {error.message}", error.hint) from error
    return task


def _number(value: Any, what: str) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise InputError(f"{what} must be a number, but got {value!r}") from None
