"""How fit is each agent of a population, in one generation?"""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

from evalkit._util.errors import InputError, other_run
from evalkit._util.files import expanded, writing
from evalkit.jobs.evaluator import Findings, Job, Workspace
from evalkit.population import inheritance
from evalkit.population.settings import FitnessSettings
from evalkit.population.state import State, read_state, write_state
from evalkit.results.files import write_result
from evalkit.results.own_files import RESULT_FILE, SUMMARY_FILE
from evalkit.results.result import Result
from evalkit.results.sweep import Row, load_sweep, result_row
from evalkit.settings.run import RunSettings

_UNUSED_SETTINGS = ("episodes", "env_seeds", "timeout_s", "record", "executor", "suite", "metrics", "rank_by")


def run(jobs: Sequence[Job], workspace: Workspace) -> Findings:
    """Score each job's checkpoint as an agent. The state file is written once all have been scored, or not at all."""
    settings, rules = jobs[0].settings, jobs[0].settings.evaluator
    assert isinstance(rules, FitnessSettings)
    _require_one_population(jobs)
    _require_own_folder(workspace.out, settings.overwrite)
    path = None if rules.state is None else expanded(rules.state)
    state = _read(path, restart=settings.overwrite and rules.generation == 1)
    inheritance.start_of(rules.generation, state, rules)  # a mistake shouldn't have to wait for torch's import
    agents = _named([str(job.settings.policy.path) for job in jobs])

    from evalkit.population.results import agent_results
    from evalkit.population.scorer import Scorer

    with closing(Scorer(settings)) as scorer:
        scorer.state = state
        scored, played = scorer.evaluate(agents, rules.generation, None, rules.parents)
        results = agent_results(jobs, scorer.agents, scored, played)
        entries = [result.details for result in results]
        if rules.num_tests:
            better = [entries[position] for position in scored.ranking[len(agents) // 2 :]]
            tests = scorer.test({entry["name"]: agents[entry["name"]] for entry in better}, rules.num_tests)
            for entry, returns in zip(better, tests.tolist(), strict=True):
                entry["test_returns"] = returns
    if path is not None:
        write_state(scorer.state, path)
    rows = [_write(job, result, rules.generation, workspace) for job, result in zip(jobs, results, strict=True)]
    shown = {warning for row in rows for warning in row["warnings"]}
    return Findings(rows, {"log": scored.log, "agents": entries}, [w for w in scored.warnings if w not in shown])


def _require_one_population(jobs: Sequence[Job]) -> None:
    first, defaults = jobs[0].settings, RunSettings()
    if first.policy.path is None:
        raise InputError("no population was given", "Name a folder or a glob of checkpoints with policy=.")
    for name in _UNUSED_SETTINGS:
        if getattr(first, name) != getattr(defaults, name):
            raise InputError(
                f"{name} does not apply to evaluator=fitness",
                "Leave it out. A generation runs in this process, for as long as evaluator.eval_num_steps says.",
            )
    for job in jobs:
        own = replace(job.settings, policy=replace(job.settings.policy, path=first.policy.path))
        for name in (field.name for field in fields(own) if getattr(own, field.name) != getattr(first, field.name)):
            raise InputError(f"a population cannot be swept over {name}", "Run a command for each value.")


def _require_own_folder(out: Path, overwrite: bool) -> None:
    is_other_sweep = (out / SUMMARY_FILE).exists() and not overwrite and load_sweep(out).evaluator != "fitness"
    if is_other_sweep or ((out / RESULT_FILE).exists() and not overwrite):
        raise other_run(f"{out} already holds the results of other runs")


def _read(path: Path | None, restart: bool) -> State:
    # Read even to restart, so that a file of another kind is never written over.
    state = read_state(path) if path is not None and os.path.exists(path) else State()  # noqa: PTH110 - never raises
    return State() if restart else state


def _named(paths: list[str]) -> dict[str, str]:
    """Each path by its name: the part beneath the folder that holds them all."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - resolving would follow links
    folder = os.path.commonpath([path.parent for path in whole])
    named = {own.relative_to(folder).as_posix(): path for own, path in zip(whole, paths, strict=True)}
    if len(named) < len(paths):
        raise InputError("the population names one checkpoint twice", "Copy the file to enter it as two agents.")
    return named


def _write(job: Job, result: Result, generation: int, workspace: Workspace) -> Row:
    placed = replace(job, swept={"policy": job.settings.policy.path, "evaluator.generation": generation})
    folder = workspace.out / placed.folder
    with writing(folder):
        folder.mkdir(exist_ok=True)
        write_result(result, folder)
    return result_row(folder.name, placed.swept, result)
