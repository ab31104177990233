"""A suite as a table of tasks and the aggregates across them, for each agent."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from evalkit.results.numbers import decimals, interval, number
from evalkit.results.wording import counted
from evalkit_cli.render.console import say, show, table, text

_SCORE_PLACES = 3
_AGGREGATES = {"iqm": "Interquartile mean", "mean": "Mean", "optimality_gap": "Optimality gap"}
_COVERS = {
    "training runs": "Intervals cover training runs, on these tasks.",
    "episodes": "The aggregates' intervals cover episode luck, not training runs: that takes several of each task.",
}


def show_suite(suite: Mapping[str, Any]) -> None:
    """Print a sweep's ``details["suite"]``."""
    for agent in suite["agents"]:
        _show_agent(agent)
    for pair in suite["improvements"]:
        chance, bounds = _cells(pair, 2)
        say(f"A run of {pair['agent']} beats one of {pair['over']} with probability {chance} {bounds}.")
    for source in dict.fromkeys(agent["source"] for agent in suite["agents"]):
        say(f"A score is 0 at a task's low reference return and 1 at its high one. {source or ''}".strip())


def _show_agent(agent: Mapping[str, Any]) -> None:
    tasks = agent["tasks"]
    runs = counted(sum(task["runs"] for task in tasks), "runs")
    title = text(f"{agent['name']} on {agent['suite'] or 'the suite'}", "bold")
    show(Text.assemble(title, f", {counted(len(tasks), 'tasks')}, {runs}"), "")
    places = decimals(task["return"]["value"] for task in tasks)
    rows = [
        [task["env"], task["runs"], *_cells(task["return"], places), *_cells(task["score"], _SCORE_PLACES)]
        for task in tasks
    ]
    show(table(["Task", "Runs", "Mean return", "95% interval", "Score", "95% interval"], rows), "")
    if agent["aggregates"]:
        rows = [[label, *_cells(agent["aggregates"][key], _SCORE_PLACES)] for key, label in _AGGREGATES.items()]
        show(table(["Across tasks", "Score", "95% interval"], rows), "")
        say(_COVERS[agent["covers"]])
        show("")


def _cells(estimate: Mapping[str, Any], places: int) -> tuple[str, str]:
    return number(estimate["value"], places), interval(estimate["ci_low"], estimate["ci_high"], places)
