"""Lets a user's own TorchRL environment fill a slot of the adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from tensordict import TensorDictBase
from torchrl.data import Categorical, Composite, OneHot, TensorSpec
from torchrl.envs import EnvBase, GymWrapper, TensorDictPrimer, TransformedEnv

from evalkit.core.spaces import map_tree
from evalkit.envs.backends.gymnasium.gym_compat import StepResult, as_score, step_parts
from evalkit.envs.backends.gymnasium.layers import Intercept
from evalkit.envs.specs import space_of

# Entries that transforms add for bookkeeping; they go into the info and not the observation.
_BOOKKEEPING = {"step_count", "is_init", "episode_reward", "action_mask", "success", "is_success"}


class Entries:
    """Where an environment's observations and actions stand in its TensorDicts, and the spaces of one row of them."""

    def __init__(self, env: EnvBase) -> None:
        own = env.observation_spec_unbatched
        left_out = {*_BOOKKEEPING, *_primed_keys(env)}
        if "observation" in own:  # JAX's simulators carry their whole state beside it
            left_out |= {key for key, part in env.state_spec.items() if isinstance(part, Composite)}
        spec = Composite({key: part for key, part in own.items() if key not in left_out})
        self._observation_key, self._observation_spec = _sole_entry(spec, "observation")
        self._action_key, self._action_spec = _sole_entry(env.full_action_spec_unbatched, "action")
        self.observation_space = space_of(self._observation_spec)
        self.action_space = space_of(self._action_spec)

    def keys(self) -> tuple[list[Any], list[Any]]:
        """Those of the observation, and those of the action."""
        parts = (self._observation_key, self._observation_spec), (self._action_key, self._action_spec)
        observation, action = ([key] if key else list(spec.keys(True, True)) for key, spec in parts)
        return observation, action

    def observation(self, tensordict: TensorDictBase) -> Any:
        """As tensors, with a one-hot value as its index."""
        values = tensordict.get(self._observation_key) if self._observation_key else tensordict
        return decode(self._observation_spec, values, tensordict.batch_size)

    def write_action(self, tensordict: TensorDictBase, action: Any) -> None:
        encoded = encode(self._action_spec, action, tensordict.batch_size)
        tensordict.set(self._action_key, encoded) if self._action_key else tensordict.update(encoded)


class TorchRLBridge(gymnasium.Env):
    """An unbatched ``EnvBase`` with Gymnasium's interface. With ``raw_rewards``, reward transforms are bypassed."""

    def __init__(self, env: EnvBase, raw_rewards: bool) -> None:
        self.env, self._entries = env, Entries(env)
        self._base = env.base_env if isinstance(env, TransformedEnv) else env
        self._raw_rewards, self.takes_options = raw_rewards, isinstance(self._base, GymWrapper)
        self.observation_space, self.action_space = self._entries.observation_space, self._entries.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and isinstance(self._base, GymWrapper):
            # set_seed would reset too, and skip the seed's episode.
            self._current = self.env.reset(seed=seed, **({"options": options} if options else {}))
        else:
            if seed is not None:
                torch.default_generator.manual_seed(seed)  # many draw from it, and not all seed it
                self.env.set_seed(seed)
            self._current = self.env.reset()
        return self._read(self._current)

    def step(self, action: Any) -> StepResult:
        self._entries.write_action(self._current, action)
        with self._base_rewards() as rewards:
            stepped = self.env.step(self._current)
        after = stepped["next"]
        self._current = self.env.step_mdp(stepped)
        observation, info = self._read(after)
        terminated = bool(after["terminated"].any())
        truncated = bool(after["truncated"].any()) if "truncated" in after else False
        reward = sum(rewards) if rewards else float(after[self.env.reward_key].sum())
        return observation, reward, terminated, truncated or (bool(after["done"].any()) and not terminated), info

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _read(self, tensordict: TensorDictBase) -> tuple[Any, dict[str, Any]]:
        def plain(leaf: spaces.Space, values: torch.Tensor) -> Any:
            return values.item() if isinstance(leaf, spaces.Discrete) else values.detach().cpu().numpy()

        info = {key: value.cpu().numpy() for key, value in tensordict.items() if isinstance(value, torch.Tensor)}
        return map_tree(plain, self.observation_space, self._entries.observation(tensordict)), info

    @contextmanager
    def _base_rewards(self) -> Iterator[list[float]]:
        """Collects the rewards given beneath all transforms and Gymnasium wrappers during the block."""
        rewards: list[float] = []
        wraps_gym = isinstance(self._base, GymWrapper)
        innermost, name = (self._base._env.unwrapped, "step") if wraps_gym else (self._base, "_step")

        def noting_step(step: Any, given: Any) -> Any:
            after = step(given)
            rewards.append(as_score(step_parts(after)[1]) if wraps_gym else float(after[self._base.reward_key].sum()))
            return after

        intercept = Intercept(innermost, name, noting_step)
        try:
            yield rewards if self._raw_rewards else []
        finally:
            intercept.remove()


def _primed_keys(env: EnvBase) -> list[Any]:
    """A recurrent actor's state, which evalkit keeps with the policy."""
    primers = [module for module in env.modules() if isinstance(module, TensorDictPrimer)]
    return [key for primer in primers for key, _ in primer.primers.items()]


def _sole_entry(spec: Composite, usual: str) -> tuple[str | None, TensorSpec]:
    return (usual, spec[usual]) if list(spec.keys()) == [usual] else (None, spec)


def decode(spec: TensorSpec, values: Any, rows: torch.Size) -> Any:
    if isinstance(spec, Composite):
        return {key: decode(part, values[key], rows) for key, part in spec.items()}
    if type(spec) is OneHot:
        return values.long().argmax(-1).reshape(rows)
    return values.reshape(rows) if type(spec) is Categorical and spec.shape.numel() == 1 else values


def encode(spec: TensorSpec, action: Any, rows: torch.Size) -> Any:
    if isinstance(spec, Composite):
        return {key: encode(part, action[key], rows) for key, part in spec.items()}
    values = torch.as_tensor(action)
    if type(spec) is OneHot:
        values = torch.nn.functional.one_hot(values, spec.space.n)
    return values.reshape((*rows, *spec.shape)).to(spec.device, spec.dtype)
