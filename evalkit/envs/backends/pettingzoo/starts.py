"""How a game begins: a seeded reset, and then its random opening."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evalkit._util.errors import InputError, Notice
from evalkit.core.spaces import leaves
from evalkit.envs.backends.pettingzoo.moves import random_move
from evalkit.envs.backends.pettingzoo.table import Table
from evalkit.envs.lineup import Agent

_OPENINGS_TRIED, _SEEDS_TRIED = 100, 10

UNLIKE_STARTS = (
    "two resets with one seed differ in who moves first or in what is observed, so swapping seats would not give each "
    "side the same start"
)
NO_OPENING = Notice(
    "no_opening",
    f"On some seeds the game ended within its random opening in all {_OPENINGS_TRIED} tries, so those were played "
    "with no opening. Lower env.random_openings.",
)


def position_of(table: Table) -> tuple[list[str], bytes]:
    """Who is to move, and a hash of what they observe."""
    seen = [leaf for name in table.movers for leaf in leaves(table.news[name].observation)]
    digest = hashlib.blake2b(b"".join(np.asarray(leaf).tobytes() for leaf in seen), digest_size=8)
    return sorted(table.movers), digest.digest()


class Starts(NamedTuple):
    """``moves`` is ``env.random_openings``."""

    agents: Mapping[str, Agent]
    options_of: Callable[[int], dict[str, Any] | None]
    moves: int

    def agent(self, name: str) -> Agent:
        if name not in self.agents:
            raise ValueError(f"the agent {name} joined, which is not among the game's possible_agents")
        return self.agents[name]

    def begin(self, table: Table, seed: int) -> bool:
        """False if the game is left at its reset, because on this seed it outlasts no opening."""
        random: Any = np.random.default_rng([seed, 1]) if self.moves else None  # the game's own has the bare seed
        for _ in range(_OPENINGS_TRIED):
            table.reset(seed, self.options_of(seed))
            if not table.movers:
                raise ValueError("no agent is to move after a reset")
            for _ in range(self.moves):
                if not table.movers:
                    break
                table.step({name: random_move(table.news[name], self.agent(name), random) for name in table.movers})
            if table.movers:
                return True
        table.reset(seed, self.options_of(seed))
        return False

    def require_openings(self, table: Table) -> None:
        if self.moves and not any(self.begin(table, seed) for seed in range(_SEEDS_TRIED)):
            raise InputError(
                f"env.random_openings={self.moves} leaves nothing to play: the game ended within every opening tried",
                "Give fewer steps than a game of random moves lasts.",
            )
