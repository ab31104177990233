"""What a report says of learning curves, robustness, populations and suites."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evalkit.report import charts, findings
from evalkit.report.document import Block, Document, Table
from evalkit.report.findings import AGGREGATES, SCORE_PLACES, Data
from evalkit.results.numbers import MISSING, decimals, number
from evalkit.results.sweep import Sweep
from evalkit.results.wording import counted

_COVERS_EPISODES = "Bands are 95% intervals. They cover episode luck, not training runs."


def add_study(document: Document, sweep: Sweep) -> list[tuple[str, str]] | None:
    """Add the study's verdicts and sections, and give a heading and folder for each job that is worth a closer look.

    None if the sweep is no study, or was interrupted before it had findings.
    """
    study = _STUDIES.get("suite" if "suite" in sweep.details else sweep.evaluator)
    return study(document, sweep.details) if study and sweep.details else None


def _curve(document: Document, details: Data) -> list[tuple[str, str]]:
    runs, rows = details["runs"], []
    places = decimals(run["best"]["mean"] for run in runs)
    for run in runs:
        document.state("finding", " ".join(findings.curve_findings(run)))
        best, fresh = run["best"], run["best"]["held_out"]
        held_out = findings.cells(fresh, places, "mean") if fresh else [MISSING] * 2
        rows.append([run["name"], findings.step_of(best["step"]), number(best["mean"], places), *held_out])
    table = Table(["Run", "Best step", "Mean", "On fresh seeds", "95% interval"], rows, sortable=True)
    document.add("Learning curves", [*_learning_curves(runs, "best", "best checkpoint"), table])
    _add_checkpoints(document, runs)
    return [(f"Best checkpoint of {run['name']}", (run["best"]["held_out"] or run["best"])["folder"]) for run in runs]


def _threshold(document: Document, details: Data) -> list[tuple[str, str]]:
    runs = details["runs"]
    for run in runs:
        document.state("finding", " ".join(findings.threshold_findings(run)))
    figures = _learning_curves(runs, "first", "first checkpoint at the threshold")
    document.add("Learning curves", [*figures, findings.threshold_table(runs)])
    _add_checkpoints(document, runs)
    return [(f"First of {run['name']} at the threshold", run["first"]["folder"]) for run in runs if run["first"]]


def _add_checkpoints(document: Document, runs: Sequence[Data]) -> None:
    points = [(run["name"], point) for run in runs for point in run["points"]]
    places = decimals(point["mean"] for _, point in points)
    rows = [
        [name, Path(point["policy_path"]).name, findings.step_of(point["step"]), *findings.cells(point, places, "mean")]
        for name, point in points
    ]
    table = Table(["Run", "Checkpoint", "Step", "Mean", "95% interval"], rows, text_columns=2, sortable=True)
    document.add("Every checkpoint", [table], folded=True)


def _learning_curves(runs: Sequence[Data], chosen: str, meaning: str) -> Iterator[Block]:
    contests = defaultdict(list)
    for run in runs:
        if points := [point for point in run["points"] if point["step"] is not None]:
            folders, folder = [point["folder"] for point in points], run[chosen] and run[chosen]["folder"]
            starred = folders.index(folder) if folder in folders else None
            steps, means = [point["step"] for point in points], [charts.estimate(point, "mean") for point in points]
            series = charts.Series(run["name"], steps, means, starred)
            contests[run["env_id"], run.get("reward_threshold")].append(series)
    for (env_id, threshold), lines in contests.items():
        caption = f"A star marks a run's {meaning}. {_COVERS_EPISODES}"
        yield from charts.curves(f"Learning on {env_id}", caption, ("Training step", "Mean return"), lines, threshold)


def _robustness(document: Document, details: Data) -> list[tuple[str, str]]:
    lowest = []
    for policy in details["policies"]:
        who, clean = f"{policy['name']} on {policy['env_id']}", policy["unperturbed"]
        opening = f"{who} scores {findings.mean_in_words(clean)} unperturbed."
        document.state("finding", " ".join([opening, *findings.robustness_findings(policy)]))
        played = [clean, *(point for curve in policy["curves"] for point in curve["points"])]
        scale = [y for point in played for y in charts.estimate(point, "mean") if y is not None]
        blocks: list[Block] = []
        for curve in (curve for curve in policy["curves"] if curve["points"]):
            name, points = curve["perturbation"], curve["points"]
            levels, means = [point["level"] for point in points], [charts.estimate(point, "mean") for point in points]
            labels = (f"Factor on {name}" if curve["nominal"] else f"Level of {name}", "Mean return")
            line = charts.Series(policy["name"], levels, means)
            blocks += charts.curves(name, "", labels, [line], policy["reward_threshold"], y_spans=scale)
        sample = f"{counted(clean['episodes'], 'episodes')} at each level, on the same seeds"
        document.add(f"Robustness of {who}", [*blocks, _COVERS_EPISODES, findings.robustness_table(policy)], sample)
        lowest.append((f"Hardest level for {who}", min(played, key=lambda point: point["mean"])["folder"]))
    return lowest


def _fitness(document: Document, details: Data) -> list[tuple[str, str]]:
    agents, log = details["agents"], details["log"]
    table, places = findings.fitness_table(agents), decimals(agent["fitness"] for agent in agents)
    name, fitness, *_ = table.rows[0]
    document.state(
        "finding",
        f"The fittest of {counted(len(agents), 'agents')} in generation {log['gen']:,} is {name}, with {fitness}. "
        f"The mean fitness is {number(log['fitnesses_mean'], places)}.",
    )
    note = "Each agent played once, so a fitness has no interval."
    document.add(f"Generation {log['gen']:,}", [table, note])
    return []


def _suite(document: Document, details: Data) -> list[tuple[str, str]]:
    suite = details["suite"]
    scored = [agent for agent in suite["agents"] if agent["aggregates"]]
    scored.sort(key=lambda agent: -agent["aggregates"]["iqm"]["value"])
    for agent in scored:
        score = " ".join(findings.cells(agent["aggregates"]["iqm"], SCORE_PLACES))
        tasks = f"{counted(len(agent['tasks']), 'tasks')} of {agent['suite'] or 'the suite'}"
        document.state("finding", f"{agent['name']} has an interquartile mean score of {score} over {tasks}.")
    if scored:
        document.add("Across tasks", [*_across_tasks(scored, suite["improvements"])])
    for agent in suite["agents"]:
        document.add(f"Tasks of {agent['name']}", [findings.tasks_table(agent)], folded=len(suite["agents"]) > 3)
    document.add("Scores", [*findings.score_scales(suite)])
    return []


def _across_tasks(agents: Sequence[Data], improvements: Sequence[Data]) -> Iterator[Block]:
    rows = [
        [
            agent["name"],
            *(cell for key in AGGREGATES for cell in findings.cells(agent["aggregates"][key], SCORE_PLACES)),
        ]
        for agent in agents
    ]
    headings = [heading for label in AGGREGATES.values() for heading in (label, "95% interval")]
    yield Table(["Agent", *headings], rows, sortable=True)
    yield from dict.fromkeys(findings.COVERS[agent["covers"]] for agent in agents)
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
    rows = [[pair["agent"], pair["over"], *findings.cells(pair, 2)] for pair in improvements]
    yield Table(["A run of", "beats one of", "Probability", "95% interval"], rows, text_columns=2)


_STUDIES: dict[str, Callable[[Document, Data], list[tuple[str, str]]]] = {
    "curve": _curve,
    "threshold": _threshold,
    "robustness": _robustness,
    "fitness": _fitness,
    "suite": _suite,
}
