"""Lets a user's own TorchRL environment fill a slot of the adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from tensordict import TensorDictBase
from torchrl.data import Composite, OneHot, TensorSpec
from torchrl.envs import EnvBase, GymWrapper, TensorDictPrimer, TransformedEnv

from evalkit._util.errors import InputError
from evalkit.envs.backends.gymnasium.gym_compat import StepResult, as_score, step_parts
from evalkit.envs.backends.gymnasium.layers import Intercept
from evalkit.envs.specs import space_of

# Entries that transforms add for bookkeeping; they go into the info and not the observation.
_BOOKKEEPING = {"step_count", "is_init", "episode_reward", "action_mask", "success", "is_success"}


class TorchRLBridge(gymnasium.Env):
    """An unbatched ``EnvBase`` with Gymnasium's interface. With ``raw_rewards``, reward transforms are bypassed."""

    def __init__(self, env: EnvBase, raw_rewards: bool) -> None:
        if env.batch_size:
            raise InputError(
                f"the TorchRL environment has batch size {list(env.batch_size)}, so its episodes cannot be seeded",
                "Give a factory for one unbatched environment; num_envs sets how many play side by side.",
            )
        self.env = env
        self._base = env.base_env if isinstance(env, TransformedEnv) else env
        self._raw_rewards, self.takes_options = raw_rewards, isinstance(self._base, GymWrapper)
        left_out = {*_BOOKKEEPING, *_primed_keys(env)}
        spec = Composite({key: part for key, part in env.observation_spec.items() if key not in left_out})
        self._observation_key, self._observation_spec = _sole_entry(spec, "observation")
        self._action_key, self._action_spec = _sole_entry(env.full_action_spec, "action")
        self.observation_space = space_of(self._observation_spec)
        self.action_space = space_of(self._action_spec)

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
        encoded = _encode(self._action_spec, action)
        self._current.update({self._action_key: encoded} if self._action_key else encoded)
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
        values = tensordict[self._observation_key] if self._observation_key else tensordict
        info = {key: value.cpu().numpy() for key, value in tensordict.items() if isinstance(value, torch.Tensor)}
        return _decode(self._observation_spec, values), info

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


def _decode(spec: TensorSpec, values: Any) -> Any:
    if isinstance(spec, Composite):
        return {key: _decode(part, values[key]) for key, part in spec.items()}
    array = values.detach().cpu().numpy()
    if isinstance(space_of(spec), spaces.Discrete):
        return array.argmax() if type(spec) is OneHot else array.item()
    return array


def _encode(spec: TensorSpec, action: Any) -> Any:
    if isinstance(spec, Composite):
        return {key: _encode(part, action[key]) for key, part in spec.items()}
    values = torch.as_tensor(action)
    if type(spec) is OneHot:
        values = torch.nn.functional.one_hot(values, spec.space.n)
    return values.reshape(spec.shape).to(spec.device, spec.dtype)
