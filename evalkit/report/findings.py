"""What each evaluator found, as the sentences and rows that the terminal and the reports share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalkit.checkpoints.names import listed
from evalkit.report.document import Table
from evalkit.results.numbers import MISSING, decimals, interval, number, share
from evalkit.results.result import Result
from evalkit.results.sweep import Row, row_name
from evalkit.results.wording import counted

Data = Mapping[str, Any]

SCORE_PLACES = 3
AGGREGATES = {"iqm": "Interquartile mean", "mean": "Mean", "optimality_gap": "Optimality gap"}
COVERS = {
    "training runs": "Intervals cover training runs, on these tasks.",
    "episodes": "The aggregates' intervals cover episode luck, not training runs: that takes several of each task.",
}


def cells(estimate: Data, places: int, key: str = "value") -> list[str]:
    """An estimate and its interval."""
    return [number(estimate[key], places), interval(estimate["ci_low"], estimate["ci_high"], places)]


def mean_in_words(point: Data) -> str:
    """A mean and its interval, for a sentence."""
    return " ".join(cell for cell in cells(point, decimals([point["mean"]]), "mean") if cell != MISSING)


def step_of(step: int | None) -> str:
    """A step as tables show it."""
    return MISSING if step is None else f"{step:,}"


def conditions(result: Result) -> str:
    """The sample and how it was played."""
    config, count = result.config, len(result.episodes)
    episodes = counted(count, "episodes")
    if result.status != "complete":
        episodes = f"PARTIAL ({result.status}): {count:,} of {counted(result.episodes_planned, 'episodes')}"
    seeds = "given seeds" if config["env_seeds"] else f"seed {config['seed'] or 0}"
    if config["baseline"] and config["seed"] is None and count and result.episodes.env_seed[0] != 0:
        seeds = "the baseline's seeds"
    mode = (
        "random" if result.policy["format"] == "random" else "deterministic" if config["deterministic"] else "sampled"
    )
    return f"{episodes}, {seeds}, {mode} actions, {result.timing['device']}"


def estimates_table(summary: Data, places: int) -> Table:
    """A result's statistics, the mean return first."""
    returns = summary["return"]
    rows = [["Mean return", *cells(returns, places, "mean")]]
    for label, key in (("Median", "median"), ("Interquartile mean", "iqm"), ("Worst 10% mean", "worst_10pct")):
        bounds = interval(returns[f"{key}_ci_low"], returns[f"{key}_ci_high"], places)
        rows.append([label, number(returns[key], places), bounds])
    for label, key in (("Success rate", "success_rate"), ("Truncated", "truncation_rate")):
        if summary[key] is not None:
            bounds = f"[{share(summary[f'{key}_ci_low'])}, {share(summary[f'{key}_ci_high'])}]"
            rows.append([label, share(summary[key]), bounds])
    return Table(["", "Estimate", "95% interval"], rows)


def name_on_board(row: Row) -> str:
    """A job's name among others of the same environment."""
    settings = {key: value for key, value in row["settings"].items() if key not in ("env", "env.id")}
    return row_name(row | {"settings": settings}) if settings else str(row["policy_path"])


def board_table(board: Sequence[Row]) -> Table:
    """One of ``ranking.leaderboards``."""
    places = decimals(row["mean"] for row in board)
    columns: dict[str, Any] = {
        "Job": name_on_board,
        "Mean": lambda row: number(row["mean"], places),
        "95% interval": lambda row: interval(row["ci_low"], row["ci_high"], places),
        "Gap": lambda row: "best" if row["rank"] == 1 else number(row["gap_to_best"], places),
        "Tied": lambda row: "yes" if row["tied_with_best"] else "no",
        "Truncated": lambda row: share(row["truncation_rate"]),
    }
    if any(row["success_rate"] is not None for row in board):
        columns["Success"] = lambda row: share(row["success_rate"])
    if any(row["gate"] for row in board):
        columns["Gate"] = lambda row: row["gate"]["verdict"] if row["gate"] else ""
    return Table(list(columns), [[cell(row) for cell in columns.values()] for row in board], sortable=True)


def board_sample(board: Sequence[Row]) -> str:
    """As in "100 episodes each"."""
    counts = sorted({row["episodes"] or 0 for row in board})
    return f"{counted(counts[0], 'episodes') if len(counts) == 1 else f'{counts[0]:,} to {counts[-1]:,} episodes'} each"


def board_rivals(board: Sequence[Row]) -> str:
    """A clause on how many cannot be told from the best."""
    tied = sum(bool(row["tied_with_best"]) for row in board[1:])
    rivals = f"{tied:,} of the other {len(board) - 1:,} {'is' if tied == 1 else 'are'} too close to call"
    if tied == len(board) - 1:
        return "no other job is clearly behind"
    return rivals if tied else "every other job is clearly behind"


def critic_places(details: Data) -> int:
    """The precision of the critic's values."""
    return decimals([*(row["mean_value"] for row in details["calibration"]), details["rmse"]["value"]]) + 1


def critic_sample(details: Data) -> str:
    """What the critic's values were set against."""
    scaled = "" if details["reward_scale"] == 1 else f", values multiplied by {details['reward_scale']:.4g}"
    steps = counted(details["steps"], "steps")
    return f"V(s) against the return from s: {steps}, discount {details['discount']:g}{scaled}"


def critic_table(details: Data) -> Table:
    """The critic's errors."""
    places = critic_places(details)
    rows = [
        ["Bias (V less return)", *cells(details["bias"], places)],
        ["RMSE", *cells(details["rmse"], places)],
        ["Explained variance", *cells(details["explained_variance"], 3)],
    ]
    return Table(["", "Estimate", "95% interval"], rows)


def critic_finding(details: Data) -> str:
    """Whether the critic is biased."""
    bias = details["bias"]
    if bias["ci_low"] is None:
        return "One episode cannot tell a bias from luck."
    size = number(abs(bias["value"]), critic_places(details))
    if bias["ci_low"] <= 0 <= bias["ci_high"] or not float(size):
        return "These episodes show no overall bias in the critic."
    return f"The critic {'over' if bias['value'] > 0 else 'under'}estimates returns by {size} on average."


def curve_findings(run: Data) -> Iterator[str]:
    """A training run's best checkpoint, its rivals, and its score on fresh seeds."""
    best = run["best"]
    ties = [point for point in run["points"] if point["tied_with_best"] and point["folder"] != best["folder"]]
    names = [Path(point["policy_path"]).name if point["step"] is None else f"step {point['step']:,}" for point in ties]
    rivals = f" Too close to call: {listed(names)}." if ties else " Every other checkpoint is clearly behind."
    at = "" if best["step"] is None else f", at step {best['step']:,}"
    yield f"Best: {best['policy_path']}{at}.{rivals if len(run['points']) > 1 else ''}"
    if fresh := best["held_out"]:
        yield f"On fresh seeds it scores {mean_in_words(fresh)}. Report that: the highest of many scores is optimistic."


def threshold_findings(run: Data) -> Iterator[str]:
    """When a training run first reached the threshold, and how sure that is."""
    first, threshold = run["first"], run["reward_threshold"]
    highest = max(run["points"], key=lambda point: point["mean"])
    if first:
        scores = f"{first['policy_path']} scores {mean_in_words(first)}"
        yield f"First reaches {threshold:g} at step {first['step']:,}: {scores}."
    else:
        scope = " by a checkpoint with a known step" if highest["mean"] >= threshold else ""
        yield f"{threshold:g} is not reached{scope}: the highest is {highest['policy_path']}, {mean_in_words(highest)}."
    low, high = run["step_low"], run["step_high"]
    if low != high:
        surely = "no checkpoint clearly reaches it" if high is None else f"step {high:,} is the first that clearly does"
        yield f"Too close to call: step {low:,} may reach it, and {surely}. More episodes would narrow that."


def threshold_table(runs: Sequence[Data]) -> Table:
    """The training runs from fastest to slowest."""
    rows = [
        [
            run["name"],
            step_of(run["rank"]),
            "not reached" if run["step"] is None else step_of(run["step"]),
            step_of(run["step_low"]),
            step_of(run["step_high"]),
        ]
        for run in runs
    ]
    return Table(["Run", "Rank", "First step", "Possibly by", "Surely by"], rows, sortable=True)


def robustness_table(policy: Data) -> Table:
    """A row for each level of each perturbation."""
    clean, threshold = policy["unperturbed"], policy["reward_threshold"]
    places = decimals([clean["mean"], *(point["mean"] for curve in policy["curves"] for point in curve["points"])])
    rows = [["none", "", *cells(clean, places, "mean"), "", "", _standing(clean, threshold)]]
    for curve in policy["curves"]:
        for position, point in enumerate(point for point in curve["points"] if point["level"] != curve["nominal"]):
            level = ["" if position else curve["perturbation"], _level(curve, point["level"])]
            drop = [number(point["drop"], places), interval(point["drop_ci_low"], point["drop_ci_high"], places)]
            rows.append([*level, *cells(point, places, "mean"), *drop, _standing(point, threshold)])
    return Table(["Perturbation", "Level", "Mean", "95% interval", "Paired drop", "95% interval", ""], rows)


def robustness_findings(policy: Data) -> Iterator[str]:
    """The levels at which a policy first falls below the threshold."""
    threshold, curves = policy["reward_threshold"], policy["curves"]
    if threshold is None:
        yield f"{policy['env_id']} has no reward threshold. Set evaluator.reward_threshold to see where it is missed."
        return
    if policy["unperturbed"]["mean"] < threshold:
        yield f"It is below {threshold:g} even unperturbed. evaluator.reward_threshold sets another bar."
        return
    falls = [
        f"{curve['perturbation']} {' and '.join(_level(curve, level) for level in curve['falls_below_at'])}"
        for curve in curves
        if curve["falls_below_at"]
    ]
    if falls:
        yield f"The mean first falls below {threshold:g} at: {', '.join(falls)}."
    if holds := [curve["perturbation"] for curve in curves if not curve["falls_below_at"] and len(curve["points"]) > 1]:
        yield f"It reaches {threshold:g} at every level shown of: {', '.join(holds)}."
    if any(_standing(point, threshold) == "close" for curve in curves for point in curve["points"]):
        yield f"Rows marked close are too close to call: their interval includes {threshold:g}."


def tasks_table(agent: Data) -> Table:
    """An agent's return and score on each task of a suite."""
    places = decimals(task["return"]["value"] for task in agent["tasks"])
    rows = [
        [task["env"], str(task["runs"]), *cells(task["return"], places), *cells(task["score"], SCORE_PLACES)]
        for task in agent["tasks"]
    ]
    return Table(["Task", "Runs", "Mean return", "95% interval", "Score", "95% interval"], rows, sortable=True)


def score_scales(suite: Data) -> Iterator[str]:
    """What a score means, and where the reference returns come from."""
    for source in dict.fromkeys(agent["source"] for agent in suite["agents"]):
        yield f"A score is 0 at a task's low reference return and 1 at its high one. {source or ''}".strip()


def fitness_table(agents: Sequence[Data]) -> Table:
    """A generation, the fittest agent first."""
    places = decimals(agent["fitness"] for agent in agents)
    columns: dict[str, Any] = {
        "Agent": lambda agent: agent["name"],
        "Fitness": lambda agent: number(agent["fitness"], places),
        "Steps": lambda agent: f"{agent['steps']:,}",
        "Logged score": lambda agent: number(agent["score"], places),
        "Lineage steps": lambda agent: f"{agent['total_steps']:,}",
    }
    if any(agent["test_returns"] for agent in agents):
        columns["Test mean"] = lambda agent: number(sum(t) / len(t) if (t := agent["test_returns"]) else None, places)
    ranked = sorted(agents, key=lambda agent: agent["fitness"])[::-1]  # the later of two equals wins
    return Table(list(columns), [[cell(agent) for cell in columns.values()] for agent in ranked], sortable=True)


def _level(curve: Data, level: float) -> str:
    return f"x{level:g}" if curve["nominal"] else f"{level:g}"


def _standing(point: Data, threshold: float | None) -> str:
    if threshold is None:
        return ""
    if point["ci_low"] is not None and point["ci_low"] < threshold <= point["ci_high"]:
        return "close"
    return "below" if point["mean"] < threshold else ""
