"""A batched TorchRL environment of several agents, such as VMAS, as a game."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from evalkit._util.errors import InputError
from evalkit.core.counter_rng import scramble
from evalkit.core.spaces import Tree, map_tree, supported_space
from evalkit.envs.backend import Backend, Game
from evalkit.envs.backends.batches.env import SimulatorEnv
from evalkit.envs.backends.batches.infos import Infos, on_host
from evalkit.envs.backends.batches.simulator import Stepped
from evalkit.envs.backends.batches.torchrl_batch import TorchRLSimulator
from evalkit.envs.backends.gymnasium.torchrl_env import decode, encode
from evalkit.envs.batched import Outcomes, Rows, SlotError, Step
from evalkit.envs.hashing import row_hashes
from evalkit.envs.lineup import Agent, Lineup, batch_spaces
from evalkit.envs.specs import space_of


def groups_in(env: Any) -> dict[str, list[str]]:
    """The agents of each group, if it has TorchRL's layout for several: a row of rewards and actions for each."""
    keys = env.reward_keys if isinstance(env, EnvBase) else []
    if not all(isinstance(key, tuple) and (key[0], "action") in env.action_keys for key in keys):
        return {}
    shapes = {key[0]: env.full_action_spec[key[0]].shape[env.ndim :] for key in keys}
    named = getattr(env, "group_map", None) or {}
    return {
        group: [str(name) for name in named.get(group) or (f"{group}_{at}" for at in range(shape[0]))]
        for group, shape in shapes.items()
        if len(shape) == 1
    }


class _Entries:
    """Where each agent's observation and action stand."""

    def __init__(self, env: EnvBase) -> None:
        self.groups, self.turn = groups_in(env), 1
        self.places = {name: (group, at) for group, names in self.groups.items() for at, name in enumerate(names)}
        specs, row = (env.observation_spec, env.full_action_spec), (0,) * env.ndim
        self._specs = {
            name: (specs[0][group].unbind(-1)[at]["observation"][row], specs[1][group].unbind(-1)[at]["action"][row])
            for name, (group, at) in self.places.items()
        }
        self.agents = {name: Agent(*(supported_space(space_of(s)) for s in own)) for name, own in self._specs.items()}
        self.has_masks = any("action_mask" in specs[0][group].unbind(-1)[0] for group in self.groups)
        self.observation_space, self.action_space = batch_spaces(self.agents)

    def observation(self, tensordict: TensorDictBase) -> Tree:
        rows, seen = tensordict.batch_size, {}
        for name, (group, at) in self.places.items():
            own = tensordict.get(group)[:, at]
            seen[name] = {"observation": decode(self._specs[name][0], own["observation"], rows)}
            seen[name]["turn"] = torch.full(rows, self.turn, dtype=torch.int32)
            if choices := self.agents[name].choices:
                seen[name]["mask"] = own.get("action_mask", torch.ones(*rows, choices)).reshape(*rows, -1).bool()
        return seen

    def write_action(self, tensordict: TensorDictBase, action: Tree) -> None:
        self.turn += 1
        for group, names in self.groups.items():
            own = [encode(self._specs[name][1], action[name], tensordict.batch_size) for name in names]
            tensordict.set((group, "action"), torch.stack(own, 1))


class AgentsSimulator(TorchRLSimulator):
    """Its rewards have a column for each agent."""

    entries: _Entries

    def start_all(self, seed: int) -> tuple[Tree, Infos]:
        self.entries.turn = 1
        return super().start_all(seed)

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        stepped = super().step(rows, action)
        self.rewards, scenario = stepped.reward, getattr(self.env, "scenario", None)
        # VMAS does not tell its time limit from an ending of the scenario's.
        if scenario is not None and self.entries.turn > (getattr(self.env, "max_steps", None) or np.inf):
            has_ended = on_host(scenario.done())[rows]
            stepped = stepped._replace(terminated=has_ended, truncated=~has_ended)
        return stepped._replace(reward=self.rewards.mean(1))

    def _entries_of(self, env: EnvBase) -> Any:
        return _Entries(env)

    def _rewards_in(self, after: TensorDictBase, layer: EnvBase | None = None) -> np.ndarray:
        rewards = [on_host(after.get((group, "reward"))).reshape(self.size, -1) for group in self.entries.groups]
        return np.concatenate(rewards, 1, dtype=float).reshape(self.size, len(self.entries.agents))


class _AgentsEnv(SimulatorEnv):
    def __init__(self, lineup: Lineup, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lineup, self._is_scored = lineup, np.array([player != "opponent" for player in lineup.players.values()])
        self._returns, self._course = np.zeros((self.slots, len(lineup.players))), np.zeros(self.slots, np.int64)

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        self._returns[rows] = 0
        observation = super().reset_slots(rows, seeds)
        self._course[rows] = _hashes(observation)
        return observation

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        step, rewards = super().step_slots(rows, action), self.simulator.rewards  # type: ignore[attr-defined]
        for slot in self._all[rows][~np.isfinite(rewards).all(1)]:
            raise SlotError(slot, "an agent's reward was NaN or infinite")
        self._returns[rows] += rewards
        self._course[rows] = scramble(self._course[rows] ^ _hashes((action, rewards)))
        return step._replace(reward=rewards[:, self._is_scored].mean(1))

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        returns = (dict(zip(self._lineup.players, each, strict=True)) for each in self._returns[rows].tolist())
        found, outcomes = [self._lineup.metrics([each], None) for each in returns], super().outcomes(rows)
        metrics = {name: np.array([each[name] for each in found]) for name in (found[0] if found else ())}
        return outcomes._replace(metrics=outcomes.metrics | metrics, course=(self._course[rows] >> 11).astype(float))


def as_game(backend: Backend, first: AgentsSimulator, make: Callable[[int], Any]) -> Backend:
    """``backend`` is that of the batch, and ``first`` an instance of it."""
    agents, has_masks, settings = first.entries.agents, first.entries.has_masks, backend.settings
    for key in ("perturb", "random_openings"):
        if getattr(settings, key) != getattr(type(settings)(), key):
            raise InputError(f"env.{key} does not apply to a batch of games", "Leave it out.")

    def seated(lineup: Lineup) -> Backend:
        if lineup.seatings[1:]:
            raise InputError("the sides of a batch of games cannot swap seats", retry_with=["swap_seats=false"])
        for player in lineup.wrappers:
            raise InputError(f"{player}.wrappers do not apply to a batch", "Put the preprocessing into the policy.")
        return replace(
            backend,
            info=backend.info | {"game": lineup.describe(counts_illegal=False) | {"random_openings": 0}},
            batch=partial(_AgentsEnv, lineup, make, settings, backend.info["num_envs"]),
            traits=backend.traits._replace(runs_on_device=False),
            game=Game(agents, has_masks, seated),
        )

    return seated(Lineup.of_all(list(agents)))


def _hashes(batch: Tree) -> np.ndarray:
    return row_hashes(map_tree(on_host, batch))
