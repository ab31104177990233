"""A batched TorchRL environment, with its transforms."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase, FrameSkipTransform, StepCounter, Transform, TransformedEnv
from torchrl.envs.batched_envs import BatchedEnvBase

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, supported_space
from evalkit.envs.backends.batches.beneath import stack_of
from evalkit.envs.backends.batches.infos import Infos
from evalkit.envs.backends.batches.simulator import RawRewards, Simulator, Stepped
from evalkit.envs.backends.gymnasium.layers import Intercept
from evalkit.envs.backends.gymnasium.normalizers import parts_of
from evalkit.envs.backends.gymnasium.torchrl_env import Entries
from evalkit.settings.env import EnvSettings
from evalkit.tensors.global_rng import CPU, seed_generators


class TorchRLSimulator(Simulator):
    """It has one seed for all rows. No row is reset beside others, since an environment's reset may ignore the mask."""

    name = "torchrl"

    def __init__(self, env: EnvBase, settings: EnvSettings) -> None:
        self.entries, self._base = self._entries_of(env), env.base_env if isinstance(env, TransformedEnv) else env
        spaces = supported_space(self.entries.observation_space), supported_space(self.entries.action_space)
        super().__init__(env.batch_size.numel(), *spaces, env)
        self.device = env.device or next(iter(env.full_action_spec.values(True, True))).device or CPU
        self.is_plain_python = "_env" not in vars(self._base)  # which is where a wrapper of another library has it
        self._is_of_singles = isinstance(self._base, BatchedEnvBase)
        self._within = _parts_of_a_row(self._base)
        limits = [part.max_steps for part in self.parts() if isinstance(part, StepCounter)]
        limits += [part._max_episode_steps for part in self.parts() if isinstance(part, gymnasium.wrappers.TimeLimit)]
        self.time_limit = min(filter(None, limits), default=None)
        self._raw = RawRewards()
        self.skips_frames = any(isinstance(part, FrameSkipTransform) for part in self.parts())
        if settings.raw_rewards:
            _require_raw(self._within)
            if any(map(_changes_rewards, env.modules())) and _reward_shapes(self._base) == _reward_shapes(env):
                self.on_close.callback(Intercept(self._base, "_step", self._noting_step).remove)

    def start_all(self, seed: int) -> tuple[Tree, Infos]:
        seed_generators(seed, self.device or CPU)  # many draw from them, and not all seed them
        self.env.set_seed(seed)
        self._current = self.env.reset()
        return self._read(self._current, self.all_rows)

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        env = self.env
        self.entries.write_action(self._current, self.for_all_rows(rows, action))
        self._raw.steps = 0
        if self._is_of_singles:  # whose own code may refuse a step after the end
            stepped, self._current = env.step_and_maybe_reset(self._current)
        else:
            self._current = env.step_mdp(stepped := env.step(self._current))
        after = stepped.get("next")
        reward = self._rewards_in(after)
        reward = (self._raw.in_place_of(reward, rows, self.warnings) if self._raw.steps else reward)[rows]
        terminated, truncated, done = (self._flags(after, name, rows) for name in ("terminated", "truncated", "done"))
        observation, infos = self._read(after, rows)
        return Stepped(observation, reward, terminated, truncated | (done & ~terminated), infos)

    def parts(self) -> list[Any]:
        return [*self.env.modules(), *self._within]

    def _entries_of(self, env: EnvBase) -> Any:
        if len(env.reward_keys) != 1 or env.reward_spec.shape.numel() != env.batch_size.numel():
            raise InputError(
                f"the TorchRL environment has several rewards for each row, under {env.reward_keys}",
                "Add a transform that weighs them into one, such as LineariseRewards, and set env.raw_rewards=false.",
            )
        return Entries(env)

    def _rewards_in(self, after: TensorDictBase, layer: EnvBase | None = None) -> np.ndarray:
        return self.column(after.get((self.env if layer is None else layer).reward_key), float, "rewards")

    def _flags(self, after: TensorDictBase, name: str, rows: np.ndarray) -> np.ndarray:
        flags = after.get(name, None)
        return np.zeros(len(rows), bool) if flags is None else self.column(flags, bool, "flags")[rows]

    def _read(self, tensordict: TensorDictBase, rows: np.ndarray) -> tuple[Tree, Infos]:
        flat = tensordict if tensordict.ndim == 1 else tensordict.reshape(-1)
        return self.observations(self.entries.observation(flat), rows), Infos.of(flat, self.size, rows)

    def _noting_step(self, step: Callable[..., Any], given: TensorDictBase) -> Any:
        after = step(given)
        done, terminated = (self._flags(after, name, self.all_rows) for name in ("done", "terminated"))
        self._raw.add(self._rewards_in(after, self._base), done | terminated)
        return after


def _reward_shapes(env: EnvBase) -> list[torch.Size]:
    return [env.full_reward_spec[key].shape for key in env.reward_keys]


def _parts_of_a_row(base: Any) -> list[Any]:
    """What lies beneath the batch's own transforms, if it is made of other environments."""
    if isinstance(base, BatchedEnvBase):
        with torch.random.fork_rng([]), closing(base.create_env_fn[0](**base.create_env_kwargs[0])) as row:
            return parts_of(row)
    inner = getattr(base, "_env", None)
    if not isinstance(inner, gymnasium.vector.VectorEnv):
        return []
    *wrappers, core = stack_of(inner)
    if not hasattr(core, "env_fns"):
        return wrappers
    with closing(core.env_fns[0]()) as row:
        return [*wrappers, core, *parts_of(row)]


def _changes_rewards(part: Any) -> bool:
    if isinstance(part, Transform):
        return any(
            "reward" in (key if isinstance(key, tuple) else (key,)) for key in getattr(part, "out_keys", None) or ()
        )
    is_wrapper = isinstance(part, gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper)
    return is_wrapper or "return_rms" in getattr(part, "__dict__", {})


def _require_raw(within: list[Any]) -> None:
    for part in filter(_changes_rewards, within):
        raise InputError(
            f"{type(part).__name__} changes the rewards within each row, where the raw ones are out of reach",
            "Put it around the batch, or name the factory of one row. env.raw_rewards=false scores what it gives.",
        )
