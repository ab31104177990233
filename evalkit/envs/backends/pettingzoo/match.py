"""One episode: a game in each seating, all on one seed."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from evalkit.core.episodes import LARGEST_VALUE, UNKNOWN_SUCCESS
from evalkit.core.spaces import leaves
from evalkit.envs.backends.gymnasium.success import USUAL_KEYS, success_in
from evalkit.envs.backends.pettingzoo.agent_view import AgentView
from evalkit.envs.backends.pettingzoo.moves import allows, mask_in
from evalkit.envs.backends.pettingzoo.starts import UNLIKE_STARTS, Starts, position_of
from evalkit.envs.backends.pettingzoo.table import Outcome, Table
from evalkit.envs.lineup import Agent, Lineup, mean_return
from evalkit.metrics.gauge import Gauge, Readers
from evalkit.metrics.reducers import MetricError
from evalkit.settings.env import EnvSettings

_ACROSS_AGENTS: dict[str, Callable[[list[float]], Any]] = {"min": min, "max": max, "any": max}


class RuleError(Exception):
    """The game raised nothing, but cannot be scored as the settings ask."""


class Rules(NamedTuple):
    """What all episodes of a run share."""

    settings: EnvSettings
    agents: Mapping[str, Agent]
    lineup: Lineup
    max_steps: int | None
    starts: Starts
    readers: Readers | None


class Match:
    """``next_table`` gives the instance for each game.

    Attributes:
        start: What identifies the first game's position after its opening.
        course: A checksum of that, of every move and of the returns.
        score: The episode's return so far.
        truncated, capped: Whether any of its games was.
        lacks_opening: No random opening left anything to play.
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
        self._position = _, digest = position_of(self.table)
        self.start, self.course = digest.hex(), zlib.crc32(digest)

    @property
    def is_over(self) -> bool:
        return not self.table.movers

    def turns(self) -> Iterator[tuple[str, Any, np.ndarray | None, int]]:
        """The role, observation, mask and turn of each agent that is to move. Call it once before each step."""
        for name in self.table.movers:
            outcome = self.table.news[name]
            self._masks[name] = mask = mask_in(outcome, self._rules.starts.agent(name))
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
            if (mask := self._masks[name]) is not None and not allows(
                mask, self._rules.starts.agent(name).action_space, action
            ):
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
        last = {at: success_in(info, self._success_keys) for at, info in self._last_infos.items()}
        return self._in_every_game(last), self._in_every_game(self._ever)

    def _in_every_game(self, flags: Mapping[tuple[int, str], int]) -> int:
        """Beside a game that tells, a silent one has not succeeded."""
        told = {at: flag for at, flag in flags.items() if flag != UNKNOWN_SUCCESS}
        all_tell = len({game for game, _ in told}) == len(self._rules.lineup.seatings)
        return int(all_tell and all(told.values())) if told else UNKNOWN_SUCCESS

    def info_keys(self) -> set[str]:
        return {key for at, gauge in self._gauges.items() for key in gauge.keys_seen(self._last_infos.get(at, {}))}

    def _begin_game(self) -> None:
        lineup, game = self._rules.lineup, len(self._returns)
        self.table, self.roles, self._own = self._next_table(), lineup.seatings[game], lineup.sides[game][0]
        self._turns, self._steps = Counter[str](), 0
        self._masks: dict[str, np.ndarray | None] = {}
        self._actions: dict[str, Any] = {}
        self._views = {
            name: AgentView(self._rules.starts.agent(name), lineup.wrappers[lineup.players[role]])
            for name, role in self.roles.items()
            if lineup.players[role] in lineup.wrappers
        }
        self.lacks_opening = not self._rules.starts.begin(self.table, self.seed)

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
            if position_of(self.table) != self._position:
                raise RuleError(f"{UNLIKE_STARTS}. swap_seats=false plays one game on each seed")
