"""The batched environment over any Gymnasium or Gym-like one."""

import math
from functools import partial
from typing import Any

import numpy as np
from tensordict import TensorDictBase

from evalkit._util import heartbeat
from evalkit._util.errors import describe_exception
from evalkit.core.spaces import Array, Tree, describe_space, empty_batch, unbatch
from evalkit.envs.backends.gymnasium.info import InfoReader
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.envs.backends.gymnasium.single_env import SlotEnv, action_mask_of
from evalkit.envs.backends.gymnasium.success import success_in
from evalkit.envs.batched import BatchedEnv, Detached, Outcomes, Rows, SlotError, Step
from evalkit.envs.rows import CONVERTED, changes_form, write_row
from evalkit.metrics.gauge import Readers
from evalkit.metrics.reducers import MetricError


class GymAdapter(BatchedEnv):
    """Steps one environment per slot, in turn."""

    def __init__(self, maker: EnvMaker, slots: int) -> None:
        super().__init__(maker.observation_space, maker.action_space, slots)
        self.slot_envs: dict[int, SlotEnv] = {}
        self._maker = maker
        way = maker.settings.instances
        self.reuses = maker.shared or (maker.known_way if way == "auto" else way) in ("reused", "alone")
        self._seeds = [0] * slots
        self._readers: list[InfoReader] = []
        self._metrics: Readers | None = None
        if maker.settings.info_keys:
            self.add_info_reader(InfoReader(maker.settings.info_keys))

    def add_info_reader(self, reader: InfoReader) -> None:
        """Keep what ``reader`` takes from each info, on step and on reset. Without a reader, info is dropped."""
        self._readers.append(reader)
        self.observation_spec = self.observation_spec.clone().update(reader.spec().expand(self.slots))

    def measure(self, readers: Readers) -> None:
        self._metrics = readers

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        observations = empty_batch(self.observation_space, len(rows))
        for row, (slot, seed) in enumerate(zip(rows.tolist(), seeds.tolist(), strict=True)):
            self._seeds[slot] = seed
            heartbeat.beat(seed)
            try:
                observation = self._env_for_new_episode(slot).reset(seed)
            except (Exception, SystemExit) as error:
                raise SlotError(slot, f"the environment's reset raised {describe_exception(error)}") from error
            self._store(observations, row, observation, slot)
            if not self._maker.known_way and changes_form(observations, observation):
                self.warnings.add(CONVERTED)
        heartbeat.beat(None)
        return observations

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        slots = self._slot_numbers(rows)
        observations = empty_batch(self.observation_space, len(slots))
        reward = np.empty(len(slots))
        terminated, truncated = np.empty((2, len(slots)), bool)
        for row, (slot, own_action) in enumerate(zip(slots, unbatch(action), strict=True)):
            heartbeat.beat(self._seeds[slot])
            try:
                observation, reward[row], terminated[row], truncated[row] = self.slot_envs[slot].step(own_action)
            except MetricError as error:
                raise SlotError(slot, str(error)) from error
            except (Exception, SystemExit) as error:
                raise SlotError(slot, f"the environment's step raised {describe_exception(error)}") from error
            self._store(observations, row, observation, slot)
        heartbeat.beat(None)
        return Step(observations, reward, terminated, truncated)

    def infos(self, rows: Rows) -> list[dict[str, Any]] | None:
        if not self._readers:
            return None
        infos = (self.slot_envs[slot].info for slot in self._slot_numbers(rows))
        return [{key: value for reader in self._readers for key, value in reader.read(info).items()} for info in infos]

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        flags, totals = [], []
        for slot in rows.tolist():
            env = self.slot_envs[slot]
            try:
                flags.append((success_in(env.info, env.success_keys), env.any_step.flag))
                totals.append(env.totals())
            except MetricError as error:
                raise SlotError(slot, str(error)) from error
            if any(map(math.isnan, totals[-1].values())):
                self.info_keys.update(env.gauge.keys_seen(env.info) if env.gauge else ())
        last, ever = np.array(flags, np.int8).reshape(-1, 2).T
        metrics = {name: np.array([each[name] for each in totals]) for name in (totals[0] if totals else ())}
        return (
            Outcomes(ever, last, metrics)
            if self._maker.settings.success_rule == "any"
            else Outcomes(last, ever, metrics)
        )

    def action_masks(self, rows: Rows) -> np.ndarray:
        masks = []
        for slot in self._slot_numbers(rows):
            heartbeat.beat(self._seeds[slot])
            try:
                masks.append(action_mask_of(self.slot_envs[slot].env, self.slot_envs[slot].info))
            except (Exception, SystemExit) as error:
                raise SlotError(slot, f"reading the action mask raised {describe_exception(error)}") from error
        heartbeat.beat(None)
        return np.stack(masks)

    def instance(self, slot: int) -> SlotEnv:
        return self.slot_envs.get(slot) or self._env_for_new_episode(slot)

    def detach(self, slot: int) -> Detached:
        env = self.slot_envs.pop(slot)
        return Detached(env, partial(self._maker.dispose, env))

    def attach(self, slot: int, detached: Detached) -> None:
        if slot in self.slot_envs:
            self._maker.dispose(self.slot_envs[slot])
        self.slot_envs[slot] = detached.env

    def close(self, *, raise_if_closed: bool = True) -> None:
        while self.slot_envs:
            self._retire(self.slot_envs.popitem()[1])
        super().close()

    def _slot_numbers(self, rows: Rows) -> list[int]:
        return list(range(self.slots)) if isinstance(rows, slice) else rows.tolist()

    def _env_for_new_episode(self, slot: int) -> SlotEnv:
        if slot in self.slot_envs and not self.reuses:
            self._retire(self.slot_envs.pop(slot))
        if slot not in self.slot_envs:
            self.slot_envs[slot] = self._maker.make(self.reuses)
            if self._metrics:
                self.slot_envs[slot].measure(self._metrics)
        return self.slot_envs[slot]

    def _retire(self, env: SlotEnv) -> None:
        self._maker.dispose(env)
        self.warnings |= env.warnings() | self._maker.close_failures

    def _store(self, batch: Tree, row: int, observation: Any, slot: int) -> None:
        try:
            write_row(batch, row, observation)
        except (LookupError, TypeError, ValueError) as error:
            space = describe_space(self.observation_space)
            raise SlotError(slot, f"an observation doesn't fit its space, {space} ({error})") from error

    def _tensordict(self, observation: Tree, **columns: Array) -> TensorDictBase:
        tensordict = super()._tensordict(observation, **columns)
        infos = [self.slot_envs[slot].info if slot in self.slot_envs else {} for slot in range(self.slots)]
        for reader in self._readers:
            tensordict.update(reader.tensors(infos))
        return tensordict


class MujocoAdapter(GymAdapter):
    """Over Gymnasium's own MuJoCo environments, unwrapped, whose state can be saved.

    The simulator's state is not enough: Ant, Humanoid and others begin a step by reading body positions, which the
    last step left one integration behind. So those are saved too.
    """

    def save(self, count: int) -> list[list[np.ndarray]]:
        import mujoco

        states, parts = [], mujoco.mjtState.mjSTATE_INTEGRATION
        for env in map(self._simulation, range(count)):
            physics = np.empty(mujoco.mj_stateSize(env.model, parts))
            mujoco.mj_getState(env.model, env.data, physics, parts)
            states.append([physics, env.data.xpos.copy(), env.data.xipos.copy()])
        return states

    def restore(self, rows: list[int], seeds: list[int], steps: list[int], states: list[list[np.ndarray]]) -> None:
        import mujoco

        for slot, seed, taken, state in zip(rows, seeds, steps, states, strict=True):
            self.reset_slots(np.array([slot]), np.array([seed]))
            env = self._simulation(slot)
            physics, env.data.xpos, env.data.xipos = state
            mujoco.mj_setState(env.model, env.data, physics.copy(), mujoco.mjtState.mjSTATE_INTEGRATION)
            self.slot_envs[slot].env.set_wrapper_attr("_elapsed_steps", taken * self._maker.info["frame_skip"])

    def _simulation(self, slot: int) -> Any:
        return self.slot_envs[slot].env.unwrapped
