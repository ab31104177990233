"""One episode: a game in each seating, all on one seed."""

import copy
import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from evalkit.core.episodes import LARGEST_VALUE, UNKNOWN_SUCCESS
from evalkit.core.spaces import leaves
from evalkit.envs.backends.gymnasium.success import USUAL_KEYS, success_in
from evalkit.envs.backends.pettingzoo.agent_view import AgentView
from evalkit.envs.backends.pettingzoo.table import Outcome, Table
from evalkit.envs.lineup import Agent, Lineup, mean_return
from evalkit.metrics.gauge import Gauge, Readers
from evalkit.metrics.reducers import MetricError
from evalkit.settings.env import EnvSettings

_OPENINGS_TRIED = 100
_ACROSS_AGENTS: dict[str, Callable[[list[float]], Any]] = {"min": min, "max": max, "any": max}


class Rules(NamedTuple):
    """What all episodes of a run share."""

    settings: EnvSettings
    agents: Mapping[str, Agent]
    lineup: Lineup
    max_steps: int | None
    options_of: Callable[[int], dict[str, Any] | None]
    readers: Readers | None


def mask_in(outcome: Outcome, agent: Agent) -> np.ndarray | None:
    """Which actions are legal. None if the game does not say, or says that none is."""
    seen = outcome.observation
    given = seen.get("action_mask") if isinstance(seen, dict) else None
    given = outcome.info.get("action_mask") if given is None else given
    if given is None or not agent.choices:
        return None
    is_in_parts = isinstance(given, tuple | list) and np.ndim(given[0])
    mask = (np.concatenate(given) if is_in_parts else np.ravel(given)) != 0
    if len(mask) != agent.choices:
        raise ValueError(f"an action mask has {len(mask)} entries, for {agent.choices} actions")
    return mask if mask.any() else None


class Match:
    """``next_table`` gives the instance for each game.

    Attributes:
        start: What identifies the first game's position after its opening.
        course: A checksum of that, of every move and of the returns.
        score: The episode's return so far.
        truncated, capped: Whether any of its games was.
    """

    def __init__(self, rules: Rules, seed: int, next_table: Callable[[], Table]) -> None:
        self._rules, self.seed, self._next_table = rules, seed, next_table
        self._success_keys = (rules.settings.success_key,) if rules.settings.success_key else USUAL_KEYS
        self._returns: list[dict[str, float]] = []
        self._gauges: dict[tuple[int, str], Gauge] = {}
        self._last_infos: dict[tuple[int, str], Mapping[str, Any]] = {}
        self._ever: dict[tuple[int, str], int] = {}
        self._illegal, self._banked, self.score = [0, 0], 0.0, 0.0
        self.truncated = self.capped = False
        self._begin_game()
        seen = [leaf for name in self.table.movers for leaf in leaves(self.table.news[name].observation)]
        digest = hashlib.blake2b(b"".join(np.asarray(leaf).tobytes() for leaf in seen), digest_size=8)
        self.start, self.course = digest.hexdigest(), zlib.crc32(digest.digest())

    @property
    def is_over(self) -> bool:
        return not self.table.movers

    def turns(self) -> Iterator[tuple[str, Any, np.ndarray | None, int]]:
        """The role, observation, mask and turn of each agent that is to move. Call it once before each step."""
        for name in self.table.movers:
            outcome = self.table.news[name]
            self._masks[name] = mask = mask_in(outcome, self._agent(name))
            self._turns[name] += 1
            if view := self._views.get(name):
                yield (
                    self.roles[name],
                    view.see(outcome, self.seed),
                    mask if view.keeps_actions else None,
                    self._turns[name],
                )
            else:
                yield self.roles[name], outcome.observation, mask, self._turns[name]

    def step(self, action_of: Callable[[str], Any]) -> None:
        """Make the moves that ``action_of(role)`` gives. Where that ends a game, the next one begins."""
        table, actions, game = self.table, {}, len(self._returns)
        for name in table.movers:
            action = action_of(self.roles[name])
            actions[name] = action = self._views[name].do(action) if name in self._views else action
            for leaf in leaves(action):
                self.course = zlib.crc32(np.asarray(leaf).tobytes(), self.course)
            if (mask := self._masks[name]) is not None and not _allows(mask, self._agent(name).action_space, action):
                self._illegal[name not in self._own] += 1
            if (readers := self._rules.readers) and name in self._own and (game, name) not in self._gauges:
                self._gauges[game, name] = Gauge(readers, table.news[name].observation)
        self._actions |= actions
        table.step(actions)
        self._steps += 1
        for name, outcome in table.news.items():
            if name in self._actions and name in self._own:
                self._measure((game, name), self._actions[name], outcome)
        if table.movers and self._steps == self._rules.max_steps:
            table.cut_short()
            self.capped = True
        self.score = self._banked + mean_return(table.returns, self._own) / len(self._rules.lineup.seatings)
        if not table.movers:
            self._end_game()

    def metrics(self) -> dict[str, float]:
        """Of the episode that is over. The user's own are NaN if no step had them."""
        rules, totals = self._rules, [gauge.totals() for gauge in self._gauges.values()]
        found = {}
        for name, reducer in rules.readers.reducers.items() if rules.readers else ():
            values = [each[name] for each in totals]
            if not all(map(math.isnan, values)):  # an agent that lacks what is added up has 0 of it
                values = [np.nan_to_num(each) for each in values if reducer == "sum" or not math.isnan(each)]
            found[name] = float(_ACROSS_AGENTS.get(reducer, np.mean)(values)) if values else math.nan
        has_choices = any(agent.choices for agent in rules.agents.values())
        return found | rules.lineup.metrics(self._returns, self._illegal if has_choices else None)

    def success(self) -> tuple[int, int]:
        """By the last step and by any: whether all the scored agents that tell have succeeded."""
        last = [success_in(info, self._success_keys) for info in self._last_infos.values()]
        told = [[flag for flag in flags if flag != UNKNOWN_SUCCESS] for flags in (last, self._ever.values())]
        return min(told[0], default=UNKNOWN_SUCCESS), min(told[1], default=UNKNOWN_SUCCESS)

    def info_keys(self) -> set[str]:
        return {key for at, gauge in self._gauges.items() for key in gauge.keys_seen(self._last_infos.get(at, {}))}

    def _agent(self, name: str) -> Agent:
        if name not in self._rules.agents:
            raise ValueError(f"the agent {name} joined, which is not among the game's possible_agents")
        return self._rules.agents[name]

    def _begin_game(self) -> None:
        lineup, game = self._rules.lineup, len(self._returns)
        self.table, self.roles, self._own = self._next_table(), lineup.seatings[game], lineup.sides[game][0]
        self._turns, self._steps = Counter[str](), 0
        self._masks: dict[str, np.ndarray | None] = {}
        self._actions: dict[str, Any] = {}
        self._views = {
            name: AgentView(self._agent(name), lineup.wrappers[lineup.players[role]])
            for name, role in self.roles.items()
            if lineup.players[role] in lineup.wrappers
        }
        moves = self._rules.settings.random_openings
        random = np.random.default_rng([self.seed, 1]) if moves else None  # the game's own has the bare seed
        for _ in range(_OPENINGS_TRIED):
            self.table.reset(self.seed, self._rules.options_of(self.seed))
            if not self.table.movers:
                raise ValueError("no agent is to move after a reset")
            for _ in range(moves):
                if self.table.movers:
                    self.table.step({name: self._random_move(name, random) for name in self.table.movers})
            if self.table.movers:
                return
        raise ValueError(f"env.random_openings={moves} left nothing to play, in {_OPENINGS_TRIED} tries")

    def _random_move(self, name: str, random: Any) -> Any:
        agent = self._agent(name)
        space, mask = agent.action_space, mask_in(self.table.news[name], agent)
        if not agent.choices:
            (space := copy.deepcopy(space)).seed(int(random.integers(2**32)))
            return space.sample()
        parts = np.split(np.ones(agent.choices, bool) if mask is None else mask, _offsets(space)[1:])
        chosen = np.reshape([random.choice(np.flatnonzero(part)) for part in parts], space.shape or ())
        return (chosen + space.start).astype(space.dtype)  # type: ignore[attr-defined]

    def _measure(self, at: tuple[int, str], action: Any, outcome: Outcome) -> None:
        self._last_infos[at] = info = outcome.info
        if info and (self._rules.settings.success_rule == "any" or not info.keys().isdisjoint(self._success_keys)):
            self._ever[at] = max(self._ever.get(at, UNKNOWN_SUCCESS), success_in(info, self._success_keys))
        if gauge := self._gauges.get(at):
            gauge.add(info, outcome.reward)
            if gauge.has_functions:
                gauge.call_functions(action, outcome, self.table.env)

    def _end_game(self) -> None:
        table = self.table
        for name, value in table.returns.items():
            if not abs(value) <= LARGEST_VALUE:
                raise MetricError(f"the return of {name} was {value}")
        self._returns.append(table.returns)
        self._last_infos = {at: dict(info) for at, info in self._last_infos.items()}  # a reset may clear them in place
        self.course = zlib.crc32(np.array(list(table.returns.values())).tobytes(), self.course)
        self._banked, self.truncated = self.score, self.truncated or table.truncated
        if len(self._returns) < len(self._rules.lineup.seatings):
            self._begin_game()


def _offsets(space: Any) -> np.ndarray:
    """Where each part of an action begins in its mask."""
    return np.cumsum([0, *np.ravel(space.nvec)[:-1]] if isinstance(space, spaces.MultiDiscrete) else [0])


def _allows(mask: np.ndarray, space: Any, action: Any) -> bool:
    if isinstance(space, spaces.Discrete):
        return bool(mask[action - space.start])
    return bool(mask[_offsets(space) + np.ravel(action - space.start)].all())
