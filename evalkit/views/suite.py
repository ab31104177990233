"""A suite as a table of tasks for each agent, and the aggregates across them."""

from collections.abc import Iterator, Sequence

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Finding, Heading, Only, Table
from evalkit.results.experiments.experiment import suite_title
from evalkit.results.numbers import Data, cells, decimals, share
from evalkit.settings.metrics import Ranking
from evalkit.views import charts
from evalkit.views.metrics import AGGREGATES, UNKNOWN, bounds, title_of, with_other_metrics

_PLACES = 3
# The field reports the mean of success rates, and their optimality gap only repeats it.
_OF_RATES = {"mean": "Mean", "iqm": "Interquartile mean"}
_COVERS = {
    "training runs": "Intervals cover training runs, on these tasks.",
    "episodes": "The aggregates' intervals cover episode luck, not training runs: that takes several of each task.",
}


def suite_blocks(suite: Data) -> Iterator[Block]:
    """For a sweep's ``details["suite"]``."""
    for agent in suite["agents"]:
        yield from _agent(agent, folded=len(suite["agents"]) > 1)
    scored = [agent for agent in suite["agents"] if agent["aggregates"]]
    yield Only("terminal", dict.fromkeys(_COVERS[agent["covers"]] for agent in scored))
    yield Only("report", _across_tasks(scored) if scored else [])
    for pair in suite["improvements"]:
        yield f"A run of {pair['agent']} beats one of {pair['over']} with probability {' '.join(cells(pair, 2))}."
    yield from filter(None, dict.fromkeys(map(_scale, suite["agents"])))


def _metric(agent: Data) -> str:
    return Ranking.of(agent.get("rank_by")).metric


def _has_rates(agent: Data) -> bool:
    """Whether its scores are success rates as they are."""
    return _metric(agent) == "success" and all((task["low"], task["high"]) == (0, 1) for task in agent["tasks"])


def _scale(agent: Data) -> str:
    said = f"A score is 0 at a task's low reference {_metric(agent)} and 1 at its high one."
    return f"{'' if _has_rates(agent) else said} {agent['source'] or ''}".strip()


def _score_cells(estimate: Data, is_rate: bool) -> list[str]:
    return [share(estimate["value"]), bounds(estimate, share)] if is_rate else cells(estimate, _PLACES)


def _measured(task: Data, metric: str) -> Data:
    """The estimate of the metric that a task's score was made of."""
    if metric == "return":
        return task["return"]
    low, high = task["low"], task["high"]
    value, *ends = (task["score"][key] for key in ("value", "ci_low", "ci_high"))
    ci_low, ci_high = (None, None) if None in ends else sorted(low + end * (high - low) for end in ends)
    return {"value": None if value is None else low + value * (high - low), "ci_low": ci_low, "ci_high": ci_high}


def _agent(agent: Data, folded: bool) -> Iterator[Block]:
    tasks, metric, is_rate = agent["tasks"], _metric(agent), _has_rates(agent)
    sample = f"{counted(len(tasks), 'tasks')}, {counted(sum(task['runs'] for task in tasks), 'runs')}"
    yield Heading(f"{agent['name']} on {suite_title(agent['suite'], agent.get('version'))}", sample, folded)
    measured = [_measured(task, metric) for task in tasks]
    places, counts_runs = decimals(each["value"] for each in measured), any(task["runs"] != 1 for task in tasks)
    rows = [
        [
            task["env"],
            *[str(task["runs"])] * counts_runs,
            *([] if is_rate else cells(own, places)),
            *_score_cells(task["score"], is_rate),
        ]
        for task, own in zip(tasks, measured, strict=True)
    ]
    headings = ["Task", *["Runs"] * counts_runs, title_of(metric), "95% interval"]
    headings += [] if is_rate else ["Score", "95% interval"]
    points = [{"mean": None, "metrics": {n: UNKNOWN | m for n, m in t.get("metrics", {}).items()}} for t in tasks]
    yield with_other_metrics(Table(headings, rows, sortable=True), points, ("return", "length", metric))
    if agent["aggregates"]:
        shown = _OF_RATES if is_rate else AGGREGATES
        rows = [[label, *_score_cells(agent["aggregates"][key], is_rate)] for key, label in shown.items()]
        yield Table(["Across tasks", title_of(metric) if is_rate else "Score", "95% interval"], rows)
        yield Only("report", [_COVERS[agent["covers"]]])


def _across_tasks(agents: Sequence[Data]) -> Iterator[Block]:
    is_rate = all(map(_has_rates, agents))
    shown, unit = (_OF_RATES, "success rate") if is_rate else (AGGREGATES, "score")
    first = next(iter(shown))
    agents = sorted(agents, key=lambda agent: -agent["aggregates"][first]["value"])
    yield Heading("Across tasks")
    for agent in agents:
        score = " ".join(_score_cells(agent["aggregates"][first], is_rate))
        tasks = f"{counted(len(agent['tasks']), 'tasks')} of {agent['suite'] or 'the suite'}"
        what = "a mean" if is_rate else "an interquartile mean"
        yield Finding(f"{agent['name']} has {what} {unit} of {score} over {tasks}.")
    rows = [
        [a["name"], *(cell for key in shown for cell in _score_cells(a["aggregates"][key], is_rate))] for a in agents
    ]
    headings = [heading for label in shown.values() for heading in (label, "95% interval")]
    yield Table(["Agent", *headings], rows if len(agents) > 1 else [], sortable=True)
    profiles = [
        charts.Series(agent["name"], [at["threshold"] for at in profile], [*map(charts.estimate, profile)])
        for agent in agents
        for profile in [agent["profile"]]
    ]
    caption = f"Higher is better at every {unit}. Bands are 95% intervals."
    axes = (unit.capitalize(), f"Share of runs above that {unit}")
    yield from charts.curves("Performance profiles", caption, axes, profiles)
    leaders = agents[: charts.MOST_ROWS]
    yield charts.intervals(
        shown[first],
        f"The mean {unit} of {'all' if is_rate else 'the middle half of'} the runs, with its 95% interval.",
        (unit.capitalize(), "Agent"),
        [agent["name"] for agent in leaders],
        [charts.estimate(agent["aggregates"][first]) for agent in leaders],
    )
