"""A generation of a population, the fittest agent first."""

from collections.abc import Iterator
from typing import Any

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Finding, Heading, Lines
from evalkit.results.numbers import Data, decimals, number
from evalkit.views.parts import OpenJob, actions_of, assumed, long_table, table_of

_MOST_ROWS = 20
_CARRIED = {
    "env_transfer": "episodes",
    "fit_transfer": "fitness",
    "mem_transfer": "memory",
    "standardize": "statistics",
}


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    log, agents = details["log"], details["agents"]
    first, facts = open_job(""), [counted(len(agents), "agents")]
    rules = first.config["evaluator"] if first else {}
    if first:
        budget = counted(rules["eval_num_steps"], "steps")
        length = budget if rules["env_transfer"] else f"up to {budget}" if rules["eval_num_steps"] else "one episode"
        facts += [f"{length} each on {first.env['id']}", actions_of(first)]
    yield Heading(f"Generation {log['gen']:,}", ", ".join(facts))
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
    table = table_of(columns, sorted(agents, key=lambda agent: agent["fitness"])[::-1])  # the later of two equals wins
    yield from long_table(table, _MOST_ROWS, "agents")
    yield assumed(first, f" for {agents[0]['name']}")
    yield "Each agent played once, so a fitness has no interval."
    name, fitness, *_ = table.rows[0]
    score = f"mean logged score {number(log['score'], places)}" if "score" in log else "no episode ended"
    yield Finding(
        f"The fittest of {facts[0]} in generation {log['gen']:,} is {name}, with {fitness}. "
        f"Mean fitness {number(log['fitnesses_mean'], places)}; {score}."
    )
    if rules.get("state"):
        carried = ", ".join([*(what for switch, what in _CARRIED.items() if rules[switch]), "step counts"])
        yield Lines([f"Saved {rules['state']} for generation {log['gen'] + 1:,} ({carried})"])
