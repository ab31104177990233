"""Which carried state a generation, and each agent in it, starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.wording import listed
from evalkit.population.settings import FitnessSettings
from evalkit.population.state import Lineage, Snapshot, State


def start_of(generation: int, state: State, rules: FitnessSettings) -> Snapshot:
    """What the generation before it left. Raises InputError if ``state`` doesn't hold that."""
    if generation in (state.generation, state.generation + 1):
        return state.before if generation == state.generation else state.after
    if state.generation:
        raise InputError(
            f"the carried state is of generation {state.generation}, so generation {generation} cannot follow it",
            f"Score generation {state.generation + 1}, or {state.generation} again. A new run needs a new state.",
        )
    if carried := [name for name, is_on in rules.switches.items() if is_on]:
        raise InputError(
            f"with {' and '.join(carried)}, generation {generation} needs the state that {generation - 1} left",
            "Start at generation 1, or check evaluator.state (from Python: call load).",
        )
    return Snapshot()


def require_same_conditions(state: State, conditions: Mapping[str, Any]) -> None:
    """Refuse to go on from a state that was left under other settings."""
    changes = [
        f"{name} was {old}, and is now {conditions.get(name)}"
        for name, old in state.conditions.items()
        if conditions.get(name) != old
    ]
    if changes:
        raise InputError(
            "the carried state is of a different run:\n  " + "\n  ".join(changes),
            "Use the settings that it began with, or start again with a new state.",
        )


def parent_names(parents: Any, names: list[str]) -> dict[str, str]:
    """``parents``, which is None, a mapping or one entry for each agent, as {agent's name: parent's name}."""
    if parents is None:
        return {}
    if not isinstance(parents, Mapping):
        entries = np.asarray(parents)
        if entries.shape != (len(names),):
            raise InputError(f"parents must be a dict, or name one parent for each of the {len(names):,} agents")
        return dict(zip(names, map(str, entries.tolist()), strict=True))
    parent_of = {str(child): str(parent) for child, parent in parents.items()}
    for child in sorted(parent_of.keys() - set(names)):
        hint = did_you_mean(child, names) or f"The agents are {listed(names)}."
        raise InputError(f"parents names {child}, which is not in this generation", hint)
    return parent_of


def lineages_of(snapshot: Snapshot, names: list[str]) -> list[Lineage]:
    """The records of these agents, each of which must be known."""
    for name in names:
        if name not in snapshot.agents:
            known = list(snapshot.agents)
            hint = f"It has {listed(known)}." if known else "It is empty: selection begins with the second generation."
            raise InputError(f"the carried state has no agent {name}", hint)
    return [snapshot.agents[name] for name in names]


def inherit(before: Snapshot, names: list[str], parent_of: dict[str, str]) -> tuple[list[Lineage], list[str]]:
    """Each agent's record after selection, and a warning if some have none although others do."""
    copies = dict(zip(parent_of, lineages_of(before, list(parent_of.values())), strict=True))
    records = {**before.agents, **copies}
    newcomers = [name for name in names if name not in records] if before.agents else []
    warnings = [f"Agents that are new and have no parent started afresh: {listed(newcomers)}."] if newcomers else []
    return [records.get(name) or Lineage() for name in names], warnings
