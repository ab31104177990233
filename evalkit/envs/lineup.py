"""Who plays which agent of a game, and how that is scored.

A *player* is the setting that names a policy: "policy", "opponent" or "team.AGENT". A *role* is a player's part in
an episode, and has the name of the agent that it plays in the first game. In the second, it plays another.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.wording import listed
from evalkit.settings import games

_MOST_NAMED = 12


class SeveralAgentsError(InputError):
    """A game stands where one agent's environment should."""


def is_game(env: Any) -> bool:
    """Whether it has PettingZoo's API, in which a space is a method of the agent."""
    is_torchrls = hasattr(type(env), "observation_spec")  # which hands on the attributes of a game that it wraps
    return callable(getattr(env, "observation_space", None)) and not (is_torchrls or isinstance(env, type))


class Agent(NamedTuple):
    observation_space: Space
    action_space: Space

    @property
    def holds_mask(self) -> bool:
        """Whether it observes the usual pair of "observation" and "action_mask"."""
        space = self.observation_space
        return isinstance(space, spaces.Dict) and space.spaces.keys() == {"observation", "action_mask"}

    @property
    def choices(self) -> int:
        """The length of its mask. 0 if its actions can have none."""
        space = self.action_space
        return spaces.flatdim(space) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else 0


def batch_spaces(roles: Mapping[str, Agent]) -> tuple[Space, Space]:
    """A slot's spaces. A role's "turn" counts its moves in this game, the coming one included, or is 0 if it waits."""

    def seen_by(role: Agent) -> Space:
        flags: Any = np.bool_
        mask = [("mask", spaces.Box(0, 1, (role.choices,), flags))] if role.choices else []
        turn = spaces.Box(0, np.iinfo(np.int32).max, (), np.int32)
        return spaces.Dict([("observation", role.observation_space), *mask, ("turn", turn)])

    return (
        spaces.Dict([(name, seen_by(role)) for name, role in roles.items()]),
        spaces.Dict([(name, role.action_space) for name, role in roles.items()]),
    )


@dataclass(frozen=True)
class Lineup:
    """The players of a run, in their seats.

    Attributes:
        players: By role.
        seatings: For each game of an episode, the role of each agent.
        wrappers: The ``policy.wrappers`` of each player that has any.
    """

    players: dict[str, str]
    seatings: list[dict[str, str]]
    wrappers: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @classmethod
    def of_all(cls, agents: Sequence[str]) -> "Lineup":
        return cls(dict.fromkeys(agents, "policy"), [dict(zip(agents, agents, strict=True))])

    @cached_property
    def sides(self) -> list[tuple[list[str], list[str]]]:
        """For each game, the agents that are scored and those of the opponent."""
        return [
            (
                [agent for agent, role in seating.items() if self.players[role] != "opponent"],
                [agent for agent, role in seating.items() if self.players[role] == "opponent"],
            )
            for seating in self.seatings
        ]

    def describe(self, counts_illegal: bool) -> dict[str, Any]:
        """Its part of a result's ``env["game"]``."""
        metrics = list(self.metrics([{}] * len(self.seatings), (0, 0) if counts_illegal else None))
        return {"agents": list(self.players), "seats": [own for own, _ in self.sides], "metrics": metrics}

    def metrics(self, returns: Sequence[Mapping[str, float]], illegal: Sequence[int] | None) -> dict[str, float]:
        """Of an episode, from each game's returns by agent and the illegal moves of the two sides."""
        count, found, by_seat = len(returns), dict[str, float](), dict[str, float]()
        for (own, theirs), game in zip(self.sides, returns, strict=True):
            if theirs:
                ours, other = mean_return(game, own), mean_return(game, theirs)
                is_draw = math.isclose(ours, other, rel_tol=1e-12)  # a mean of equal returns may round
                outcome = [ours > other and not is_draw, is_draw, ours < other and not is_draw]
                for name, value in zip(games.OUTCOMES, outcome, strict=True):
                    found[name] = found.get(name, 0.0) + value / count
                for name, figure in zip(games.BY_SEAT, [ours, *outcome], strict=True) if count > 1 else ():
                    by_seat[games.of_seat(name, own[0])] = float(figure)
        for agent in self.players:
            found[games.of_agent(agent)] = sum(game.get(agent, 0.0) for game in returns) / count
        names = [games.ILLEGAL, *[games.OPPONENT_ILLEGAL] * bool(self.sides[0][1])]
        return found | dict(zip(names, map(float, illegal or ()), strict=False)) | by_seat


def mean_return(returns: Mapping[str, float], side: Sequence[str]) -> float:
    """Over those of a side's agents that have taken part."""
    own = [returns[agent] for agent in side if agent in returns]
    return sum(own) / len(own) if own else 0.0


def line_up(
    agents: Mapping[str, Agent], patterns: Sequence[str] | None, named: Mapping[str, Sequence[Any]], may_swap: bool
) -> Lineup:
    """``patterns`` are ``env.agents``, and ``named`` has the wrappers of each player that is given.

    Raises:
        InputError: An agent has no policy, or a policy no agent.
    """
    there = f"The agents are {listed(list(agents), _MOST_NAMED)}."
    for name in (player.removeprefix("team.") for player in named if player.startswith("team.")):
        if name not in agents:
            raise InputError(f"team.{name} names no agent", f"{did_you_mean(name, agents)} {there}".strip())
    matched = list(agents)[: 1 if "opponent" in named else None] if "policy" in named else []
    if patterns is not None:
        matched = []
        for pattern in patterns:
            if not (found := [name for name in agents if name == pattern or fnmatchcase(name, pattern)]):
                raise InputError(f"env.agents={pattern} matches no agent", there)
            matched += found
    players = {
        name: f"team.{name}" if f"team.{name}" in named else "policy" if name in matched else "opponent"
        for name in agents
    }
    if lacking := [name for name, player in players.items() if player not in named]:
        raise InputError(
            f"no policy plays {listed(lacking, _MOST_NAMED)}",
            f"policy= plays the agents that env.agents matches, opponent= the rest, and team.{lacking[0]}= that one.",
        )
    if idle := [player for player in named if player not in players.values()]:
        raise InputError(f"{idle[0]} has no agent left to play", f"{there} env.agents says which are the policy's.")
    lineup = Lineup(players, Lineup.of_all(list(agents)).seatings, {name: each for name, each in named.items() if each})
    own, theirs = lineup.sides[0]
    if not may_swap or [agents[name] for name in own] != [agents[name] for name in theirs]:
        return lineup
    partner = dict(zip([*own, *theirs], [*theirs, *own], strict=True))
    return Lineup(players, [*lineup.seatings, {name: partner[name] for name in agents}], lineup.wrappers)
