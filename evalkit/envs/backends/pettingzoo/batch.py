"""Many episodes of a game, side by side."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import Notice, describe_exception
from evalkit.core.spaces import Tree, describe_space, empty_batch, map_tree
from evalkit.envs.backends.gymnasium.single_env import REWARDS_DIFFER
from evalkit.envs.backends.pettingzoo.match import Match, RuleError, Rules
from evalkit.envs.backends.pettingzoo.starts import NO_OPENING
from evalkit.envs.backends.pettingzoo.table import Table
from evalkit.envs.batched import BatchedEnv, Outcomes, Rows, SlotError, Step
from evalkit.envs.lineup import Agent, batch_spaces
from evalkit.envs.rows import write_row
from evalkit.metrics.reducers import MetricError


class GameBatch(BatchedEnv):
    """Steps each slot's game in turn.

    Args:
        roles: The spaces that each role's policy has.
        make: Gives an instance of the game.
        is_shared: That is always the caller's own.

    Attributes:
        between_games: Called before a slot goes on to its episode's next game.
    """

    caps_itself = True

    def __init__(
        self,
        rules: Rules,
        roles: Mapping[str, Agent],
        make: Callable[[], Any],
        is_shared: bool,
        reuses: bool,
        slots: int,
    ) -> None:
        super().__init__(*batch_spaces(roles), slots)
        self._rules, self._roles, self._make, self._is_shared, self.reuses = rules, roles, make, is_shared, reuses
        self.tables: dict[int, Table] = {}
        self._matches: dict[int, Match] = {}
        self._scores = [0.0] * slots
        self.between_games: Callable[[], None] = lambda: None

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        observations = empty_batch(self.observation_space, len(rows))
        for row, (slot, seed) in enumerate(zip(rows.tolist(), seeds.tolist(), strict=True)):
            heartbeat.beat(seed)
            with _blamed(slot, "reset"):
                self._matches.pop(slot, None)
                self._matches[slot] = Match(self._rules, seed, partial(self._next_table, slot))
                self._scores[slot] = 0.0
                self.warnings |= {NO_OPENING} if self._matches[slot].lacks_opening else set()
                self._observe(observations, row, slot)
        heartbeat.beat(None)
        return observations

    def start_hashes(self, rows: np.ndarray, observation: Tree) -> np.ndarray:
        return np.array([self._matches[slot].start for slot in rows.tolist()], "S16")

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        slots = np.arange(self.slots)[rows].tolist()
        observations, reward = empty_batch(self.observation_space, len(slots)), np.zeros(len(slots))
        terminated, truncated, capped = np.zeros((3, len(slots)), bool)
        for row, slot in enumerate(slots):
            match = self._matches[slot]
            heartbeat.beat(match.seed)
            with _blamed(slot, "step"):
                match.step(partial(_action_of, action, row))
                self._observe(observations, row, slot)
            reward[row], self._scores[slot] = match.score - self._scores[slot], match.score
            if match.is_over:
                terminated[row], truncated[row], capped[row] = not match.truncated, match.truncated, match.capped
        heartbeat.beat(None)
        return Step(observations, reward, terminated, truncated, capped=capped)

    def infos(self, rows: Rows) -> list[dict[str, Any]] | None:
        if not (keys := self._rules.settings.info_keys):
            return None
        return [
            {
                f"{match.roles[name]}.{key}": outcome.info[key]
                for name, outcome in match.table.news.items()
                for key in keys
                if outcome.info.get(key) is not None
            }
            for match in map(self._matches.__getitem__, np.arange(self.slots)[rows].tolist())
        ]

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        matches, flags, totals = [self._matches[slot] for slot in rows.tolist()], [], []
        for slot, match in zip(rows.tolist(), matches, strict=True):
            with _blamed(slot, "info"):
                flags.append(match.success()[:: -1 if self._rules.settings.success_rule == "any" else 1])
                totals.append(match.metrics())
            if np.isnan(list(totals[-1].values())).any():
                self.info_keys.update(match.info_keys())
        metrics = {name: np.array([each[name] for each in totals]) for name in (totals[0] if totals else ())}
        chosen, other = np.array(flags, np.int8).reshape(-1, 2).T
        return Outcomes(chosen, other, metrics, np.array([match.course for match in matches], float))

    def close(self, *, raise_if_closed: bool = True) -> None:
        while self.tables:
            self._retire(self.tables.popitem()[1])
        super().close()

    def _next_table(self, slot: int) -> Table:
        if slot in self._matches:
            self.between_games()
        if slot in self.tables and not (self.reuses or self._is_shared):
            self._retire(self.tables.pop(slot))
        if slot not in self.tables:
            self.tables[slot] = Table(self._make(), self._rules.settings.raw_rewards)
        return self.tables[slot]

    def _retire(self, table: Table) -> None:
        table.release()
        self.warnings |= {REWARDS_DIFFER} if table.rewards_differ else set()
        try:
            with heartbeat.inside(heartbeat.Call.CLOSE):
                if not self._is_shared:
                    table.env.close()
        except (Exception, SystemExit) as error:
            self.warnings.add(Notice("env_close", f"Closing the environment raised {describe_exception(error)}."))

    def _observe(self, batch: Tree, row: int, slot: int) -> None:
        match = self._matches[slot]
        for role, observation, mask, turn in match.turns():
            own = batch[role]
            try:
                write_row(own["observation"], row, observation)
            except (LookupError, TypeError, ValueError) as error:
                space = describe_space(self._roles[role].observation_space)
                name = next(name for name, each in match.roles.items() if each == role)
                raise SlotError(slot, f"an observation of {name} doesn't fit its space, {space} ({error})") from error
            own["turn"][row] = turn
            if "mask" in own:
                own["mask"][row] = True if mask is None else mask
        for name, outcome in match.table.news.items() if match.is_over and not self._rules.lineup.wrappers else ():
            with suppress(LookupError, TypeError, ValueError):  # an agent that has finished need not observe anything
                write_row(batch[match.roles[name]]["observation"], row, outcome.observation)


def _action_of(actions: Tree, row: int, role: str) -> Any:
    return map_tree(lambda values: values[row].copy(), actions[role])


@contextmanager
def _blamed(slot: int, call: str) -> Iterator[None]:
    try:
        yield
    except SlotError:
        raise
    except (MetricError, RuleError) as error:
        raise SlotError(slot, str(error)) from error
    except (Exception, SystemExit) as error:
        raise SlotError(slot, f"the game's {call} raised {describe_exception(error)}") from error
