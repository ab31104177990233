"""A suite as a table of tasks for each agent, and the aggregates across them."""

from collections.abc import Iterator, Sequence

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Finding, Heading, Only, Table
from evalkit.results.experiments.experiment import suite_title
from evalkit.results.numbers import Data, cells, decimals
from evalkit.settings.metrics import Ranking
from evalkit.views import charts
from evalkit.views.metrics import UNKNOWN, with_other_metrics

_PLACES = 3
_AGGREGATES = {"iqm": "Interquartile mean", "mean": "Mean", "optimality_gap": "Optimality gap"}
_COVERS = {
    "training runs": "Intervals cover training runs, on these tasks.",
    "episodes": "The aggregates' intervals cover episode luck, not training runs: that takes several of each task.",
}


def suite_blocks(suite: Data) -> Iterator[Block]:
    """For a sweep's ``details["suite"]``."""
    for agent in suite["agents"]:
        yield from _agent(agent, folded=len(suite["agents"]) > 1)
    scored = [agent for agent in suite["agents"] if agent["aggregates"]]
    scored.sort(key=lambda agent: -agent["aggregates"]["iqm"]["value"])
    yield Only("report", _across_tasks(scored) if scored else [])
    for pair in suite["improvements"]:
        yield f"A run of {pair['agent']} beats one of {pair['over']} with probability {' '.join(cells(pair, 2))}."
    for source, rank_by in dict.fromkeys((agent["source"], agent.get("rank_by")) for agent in suite["agents"]):
        metric = Ranking.of(rank_by).metric
        yield f"A score is 0 at a task's low reference {metric} and 1 at its high one. {source or ''}".strip()


def _agent(agent: Data, folded: bool) -> Iterator[Block]:
    tasks = agent["tasks"]
    sample = f"{counted(len(tasks), 'tasks')}, {counted(sum(task['runs'] for task in tasks), 'runs')}"
    yield Heading(f"{agent['name']} on {suite_title(agent['suite'], agent.get('version'))}", sample, folded)
    places = decimals(task["return"]["value"] for task in tasks)
    rows = [[t["env"], str(t["runs"]), *cells(t["return"], places), *cells(t["score"], _PLACES)] for t in tasks]
    table = Table(["Task", "Runs", "Mean return", "95% interval", "Score", "95% interval"], rows, sortable=True)
    points = [{"mean": None, "metrics": {n: UNKNOWN | m for n, m in t.get("metrics", {}).items()}} for t in tasks]
    yield with_other_metrics(table, points, ("return", "length"))
    if agent["aggregates"]:
        rows = [[label, *cells(agent["aggregates"][key], _PLACES)] for key, label in _AGGREGATES.items()]
        yield Table(["Across tasks", "Score", "95% interval"], rows)
        yield _COVERS[agent["covers"]]


def _across_tasks(agents: Sequence[Data]) -> Iterator[Block]:
    yield Heading("Across tasks")
    for agent in agents:
        score = " ".join(cells(agent["aggregates"]["iqm"], _PLACES))
        tasks = f"{counted(len(agent['tasks']), 'tasks')} of {agent['suite'] or 'the suite'}"
        yield Finding(f"{agent['name']} has an interquartile mean score of {score} over {tasks}.")
    rows = [
        [a["name"], *(cell for key in _AGGREGATES for cell in cells(a["aggregates"][key], _PLACES))] for a in agents
    ]
    headings = [heading for label in _AGGREGATES.values() for heading in (label, "95% interval")]
    yield Table(["Agent", *headings], rows if len(agents) > 1 else [], sortable=True)
    profiles = [
        charts.Series(agent["name"], [at["threshold"] for at in profile], [*map(charts.estimate, profile)])
        for agent in agents
        for profile in [agent["profile"]]
    ]
    caption = "Higher is better at every score. Bands are 95% intervals."
    yield from charts.curves("Performance profiles", caption, ("Score", "Share of runs above that score"), profiles)
    leaders = agents[: charts.MOST_ROWS]
    yield charts.intervals(
        "Interquartile mean",
        "The mean score of the middle half of the runs, with its 95% interval.",
        ("Score", "Agent"),
        [agent["name"] for agent in leaders],
        [charts.estimate(agent["aggregates"]["iqm"]) for agent in leaders],
    )
