"""Experiments from sweeps, from single results, and from tables of scores."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import read_text
from evalkit._util.wording import differing_parts
from evalkit.results.compare.csv_table import RUN_COLUMNS, CsvTable, numbers, read_table, return_column
from evalkit.results.compare.scenarios import is_of_the_env, scenario_names
from evalkit.results.experiments.experiment import (
    Experiment,
    Reference,
    Task,
    TrainingRun,
    joined,
    references_of,
    with_references,
)
from evalkit.results.names import label
from evalkit.results.numbers import Data
from evalkit.results.result import Result
from evalkit.results.saved import Saved
from evalkit.results.sweep import (
    CHECKPOINT_KEYS,
    Row,
    Sweep,
    checkpoint_of,
    result_row,
    without_held_out,
)
from evalkit.settings.metrics import Ranking, agreed
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from evalkit.settings.suite import read_suite

_TASK_COLUMNS = ("task", "env", "env_id", "environment", "game", "env_name", "task_name")
_METHOD_COLUMNS = ("method", "algorithm", "algo", "agent")
_RUN_COLUMNS = (*RUN_COLUMNS, "seed")
_STEP_COLUMNS = ("step", "steps", "timestep", "timesteps", "global_step")
_EXAMPLE = "Give a table with the columns task, method, run and score."


def open_experiment(
    sources: Sequence[Saved], rank_by: str | None = None, suite: str | None = None, column: str | None = None
) -> Experiment:
    """All of them as one. ``suite`` gives the reference scores, and ``column`` is that of the tables' scores."""
    parts = [of_sweep(name, each) for name, each, _ in sources if isinstance(each, Sweep)]
    if results := {name: each for name, each, _ in sources if isinstance(each, Result)}:
        parts.append(of_results(results))
    scale = read_suite(from_keywords(RunSettings, {"suite": suite}).suite) if suite else None
    rank_by = rank_by or (joined(parts).chosen_by if parts else getattr(scale, "rank_by", None))
    tables = [
        of_csv(each, name, Ranking.of(rank_by).metric, column) for name, each, _ in sources if isinstance(each, Path)
    ]
    if column is not None and not tables:
        raise InputError(f"column {column} picks a column of a score table, and none was given", "Leave it out.")
    experiment = joined([*parts, *tables])
    experiment = experiment if parts else replace(experiment, chosen_by=rank_by)
    return with_references(experiment, scale) if scale else experiment


def of_sweep(name: str, sweep: Sweep) -> Experiment:
    """Raises InputError for a study that has no score for each checkpoint."""
    if sweep.evaluator not in ("reward", "curve", "threshold") and "suite" not in sweep.details and sweep.details:
        raise InputError(
            f"{name} is a study of evaluator={sweep.evaluator}, which makes no table of methods",
            "Give the out of evaluator=reward or evaluator=curve.",
        )
    agents, curves = sweep.details.get("suite", {}).get("agents", []), sweep.details.get("runs", [])
    # Where the rows have no labels, the suite's agents or the study's runs are the methods.
    methods = {folder: a["name"] for a in agents for task in a["tasks"] for folder in task["folders"]}
    runs = {point["folder"]: run["name"] for run in curves for point in run["points"]}
    rows = without_held_out(sweep.rows)
    best = {run["best"]["folder"]: run["best"] for run in curves if run.get("best", {}).get("held_out")}
    held_out = {folder: point["held_out"] | {"step": point["step"]} for folder, point in best.items()}
    references = {
        task["env"]: Reference(Ranking.of(agent.get("rank_by")).metric, task["low"], task["high"])
        for agent in agents
        for task in agent["tasks"]
        if task["low"] is not None
    }
    if not any(row["method"] for row in rows):
        rows = _labelled([row for row in rows if row["status"] == "complete"], methods, runs)
    said = references_of(agents[0]["suite"], agents[0].get("version"), agents[0]["source"]) if agents else ""
    return Experiment(name, *_of_rows(rows, held_out, references), sweep.rank_by, said, sweep.warnings)


def of_rows(name: str, rows: Sequence[Row]) -> Experiment:
    """From the rows alone of a sweep whose jobs have methods, before it is summed up."""
    return Experiment(name, *_of_rows(without_held_out(rows), {}, {}))


def of_results(results: Mapping[str, Result]) -> Experiment:
    """Each is a run of the method that its ``policy.name`` gives, or else of one that is called as it is."""
    rows = []
    for name, result in results.items():
        if result.status != "complete":
            raise InputError(f"{name} has the status {result.status}", "Repeat its command to finish it.")
        rows.append(result_row(name, {}, result) | {"method": result.given_name or name, "run": name})
    rank_by = agreed(result.config.get("rank_by", "return") for result in results.values())
    return Experiment("single runs", *_of_rows(rows, {}, {}), rank_by)


def _labelled(rows: list[Row], methods: Mapping[str, str], runs: Mapping[str, str]) -> list[Row]:
    own = {row["folder"]: runs.get(row["folder"]) or checkpoint_of(row) for row in rows}
    paths = list(dict.fromkeys((methods or own).values()))
    short = dict(zip(paths, differing_parts(paths) if len(paths) > 1 else paths, strict=True))
    return [
        row
        | {"method": short[(methods or own)[folder]], "run": own[folder]}
        | {"env": row["settings"].get("env") if methods else None}
        # The names of agents and of runs have their swept settings already.
        | {"settings": {k: v for k, v in row["settings"].items() if is_of_the_env(k) or not (methods or runs)}}
        for row in rows
        for folder in [row["folder"]]
    ]


def method_of(row: Row) -> str:
    """With whatever else was swept, and is neither the checkpoint nor the task."""
    others = {k: v for k, v in row["settings"].items() if k not in CHECKPOINT_KEYS and not is_of_the_env(k)}
    return f"{row['method']} {label(others)}".strip()


def _of_rows(
    rows: Sequence[Row], held_out: Mapping[str, Data], references: Mapping[str, Reference]
) -> tuple[dict[str, Task], list[TrainingRun]]:
    by_env, tasks, members = defaultdict(list), dict[str, Task](), defaultdict(list)
    # A checkpoint that could not be read has not said what its environment is.
    ids = {(row["method"], run): row["env_id"] for row in rows if row["env_id"] for run in (row["run"], None)}
    for row in rows:
        beside = ids.get((row["method"], row["run"])) or ids.get((row["method"], None))
        by_env[row["env"] or row["env_id"] or beside or "unknown"].append(row)
    for env, own in by_env.items():
        scenarios = scenario_names([row | {"env_id": env} for row in own])
        for row in own:
            name = f"{env} ({scenarios[row['folder']]})" if scenarios[row["folder"]] else env
            members[name, method_of(row), str(row["run"] or checkpoint_of(row))].append(row)
            if name not in tasks or (tasks[name].played_as is None and row["status"] == "complete"):
                played = json.dumps([row["env_id"], row["env_settings"]], sort_keys=True) if row["metrics"] else None
                tasks[name] = Task(row["env_id"], row["return_range"], references.get(env), played)
    runs = []
    for key, own in members.items():
        points = sorted((row for row in own if row["status"] == "complete"), key=_by_step)
        best = next((held_out[row["folder"]] for row in points if row["folder"] in held_out), None)
        runs.append(TrainingRun(*key, [*points], [row for row in own if row["status"] != "complete"], best))
    return tasks, runs


def _by_step(point: Data) -> tuple[bool, float]:
    return point["step"] is None, point["step"] or 0


def of_csv(path: Path, name: str, metric: str, column: str | None = None) -> Experiment:
    """A table with a row for each run; or with a step or an episode column, for each of those.

    Raises:
        InputError: A column is missing or ambiguous, a cell is empty or no number, or a row is there twice.
    """
    column = column or (None if metric == "return" else metric)
    table, warnings = read_table(path, read_text(path), column)
    tasks, methods = (_labels(table, names) for names in (_TASK_COLUMNS, _METHOD_COLUMNS))
    runs = _labels(table, _RUN_COLUMNS) if table.cells(*_RUN_COLUMNS) else ["1"] * len(tasks)
    step_column = next((each for each in _STEP_COLUMNS if each in table.names), None)
    steps: Any = (
        numbers(table, step_column, are_whole=True).round().astype(int).tolist() if step_column else [None] * len(tasks)
    )
    episodes, values = table.cells("episode") or [""] * len(tasks), numbers(table, return_column(table, column))
    scores: dict[tuple[str, str, str], dict[Any, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for at, (line, _) in enumerate(table.rows):
        own = scores[tasks[at], methods[at], runs[at]][steps[at]]
        if episodes[at] in own:
            raise InputError(
                f"{path} line {line} has a second score for {methods[at]} on {tasks[at]}",
                "Tell the rows apart by a column named run, step or episode.",
            )
        own[episodes[at]] = values[at]
    if metric == "success" and not ((values >= 0) & (values <= 1)).all():
        raise InputError(
            f"{path} has success rates up to {values.max():g}", "Give them from 0 to 1, and not in percent."
        )
    for labels in (tasks, methods):
        _require_one_spelling(path, labels)

    def point(step: int | None, values: Sequence[float]) -> Data:
        mean = {"mean": sum(values) / len(values), "ci_low": None, "ci_high": None}
        return {"step": step, "settings": {}, "policy_path": None, **mean, "metrics": {metric: mean}}

    trained = [
        TrainingRun(*key, sorted((point(step, [*own.values()]) for step, own in by_step.items()), key=_by_step))
        for key, by_step in scores.items()
    ]
    return Experiment(name, {task: Task() for task in tasks}, trained, warnings=[f"{name}: {w}" for w in warnings])


def _labels(table: CsvTable, names: Sequence[str]) -> list[str]:
    cells = table.cells(*names)
    if cells is None:
        raise InputError(f"{table.path} has no {names[0]} column; it has {', '.join(table.names)[:300]}", _EXAMPLE)
    if "" in cells:
        line = table.rows[cells.index("")][0]
        raise InputError(f"{table.path} line {line} names no {names[0]}", "Unmerge the cells, and fill in every row.")
    return cells


def _require_one_spelling(path: Path, labels: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for name in labels:
        if (other := first.setdefault(name.casefold().rstrip("."), name)) != name:
            raise InputError(f"{path} has both {other} and {name}", "Spell them alike, or give one another name.")
