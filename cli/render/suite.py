"""A suite as a table of tasks and the aggregates across them, for each agent."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from evalkit.report.findings import AGGREGATES, COVERS, SCORE_PLACES, cells, score_scales, tasks_table
from evalkit.results.wording import counted
from evalkit_cli.render.console import say, show, table, text


def show_suite(suite: Mapping[str, Any]) -> None:
    """Print a sweep's ``details["suite"]``."""
    for agent in suite["agents"]:
        _show_agent(agent)
    for pair in suite["improvements"]:
        chance, bounds = cells(pair, 2)
        say(f"A run of {pair['agent']} beats one of {pair['over']} with probability {chance} {bounds}.")
    for sentence in score_scales(suite):
        say(sentence)


def _show_agent(agent: Mapping[str, Any]) -> None:
    tasks = agent["tasks"]
    runs = counted(sum(task["runs"] for task in tasks), "runs")
    title = text(f"{agent['name']} on {agent['suite'] or 'the suite'}", "bold")
    show(Text.assemble(title, f", {counted(len(tasks), 'tasks')}, {runs}"), "")
    scores = tasks_table(agent)
    show(table(scores.headings, scores.rows), "")
    if agent["aggregates"]:
        rows = [[label, *cells(agent["aggregates"][key], SCORE_PLACES)] for key, label in AGGREGATES.items()]
        show(table(["Across tasks", "Score", "95% interval"], rows), "")
        say(COVERS[agent["covers"]])
        show("")
