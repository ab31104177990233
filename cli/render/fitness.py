"""A generation of a population, the fittest agent first."""

from pathlib import Path

from rich.text import Text

from evalkit.report.findings import fitness_table
from evalkit.results.files import load_result
from evalkit.results.numbers import decimals, number
from evalkit.results.sweep import SUMMARY_CSV, Sweep
from evalkit.results.wording import counted
from evalkit_cli.render.console import say, show, table, text

_MOST_ROWS = 20
_CARRIED = {
    "env_transfer": "episodes",
    "fit_transfer": "fitness",
    "mem_transfer": "memory",
    "standardize": "statistics",
}


def show_study(sweep: Sweep, folder: Path) -> None:
    """The rules of the generation, its best agents and its log."""
    log, agents = sweep.details["log"], sweep.details["agents"]
    first = load_result(folder / sweep.rows[0]["folder"])
    rules = first.config["evaluator"]
    budget = counted(rules["eval_num_steps"], "steps")
    length = budget if rules["env_transfer"] else f"up to {budget}" if rules["eval_num_steps"] else "one episode"
    mode = "deterministic" if first.config["deterministic"] else "sampled"
    facts = f", generation {log['gen']:,}, {counted(len(agents), 'agents')}, {length} each, {mode} actions"
    show(Text.assemble(text(first.env["id"], "bold"), text(facts)), "")

    places = decimals(agent["fitness"] for agent in agents)
    ranked = fitness_table(agents)
    show(table(ranked.headings, ranked.rows[:_MOST_ROWS]), "")
    if len(agents) > _MOST_ROWS:
        say(f"{SUMMARY_CSV} has the other {len(agents) - _MOST_ROWS:,}, with the fitness under 'mean'.")
    score = f"mean logged score {number(log['score'], places)}" if "score" in log else "no episode ended"
    say(f"Mean fitness {number(log['fitnesses_mean'], places)}; {score}.")
    for assumption in first.policy["assumptions"]:
        say(f"Assumed for {agents[0]['name']}: {assumption}")
    if rules["state"]:
        carried = ", ".join([*(what for switch, what in _CARRIED.items() if rules[switch]), "step counts"])
        show(f"Saved {rules['state']} for generation {log['gen'] + 1:,} ({carried})")
