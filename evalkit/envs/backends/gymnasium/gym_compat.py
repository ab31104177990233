"""Brings the old and new forms of ``step`` and ``reset`` to Gymnasium's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit.core.spaces import supported_space
from evalkit.envs.backends.gymnasium.layers import Listener

StepResult = tuple[Any, float, bool, bool, Any]


def step_parts(result: Any) -> StepResult:
    """Gymnasium's five items from a step's three, four or five. Reward and info are left unchecked."""
    if not isinstance(result, tuple) or not 3 <= len(result) <= 5:
        found = f"{len(result)} items" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise TypeError(
            f"step returned {found}; it must return the tuple (obs, reward, terminated, truncated, info), "
            "(obs, reward, done, info) or (obs, reward, done)"
        )
    if len(result) == 5:
        observation, reward, terminated, truncated, info = result
    else:
        observation, reward, done = result[:3]
        info = result[3] if len(result) == 4 else {}
        truncated = done and isinstance(info, Mapping) and info.get("TimeLimit.truncated", False)
        terminated = done and not truncated
    return observation, 0.0 if reward is None else reward, bool(terminated), bool(truncated), info


def as_score(reward: Any) -> float:
    if isinstance(reward, (float, int, np.number)):
        return float(reward)
    if np.size(reward) != 1:
        raise TypeError(f"its reward has {np.size(reward)} parts, and no wrapper weighs them into one")
    return float(np.asarray(reward).item())


def fits(value: Any, space: Space) -> bool:
    """Whether ``value`` has the structure and shapes of ``space``; its bounds don't matter."""
    if isinstance(space, spaces.Dict):
        return isinstance(value, Mapping) and all(key in value and fits(value[key], space[key]) for key in space.spaces)
    if isinstance(space, spaces.Tuple):
        return isinstance(value, tuple | list) and len(value) == len(space) and all(map(fits, value, space))
    try:
        array = np.asarray(value)
    except ValueError:
        return False
    return space.shape == (0,) or (array.dtype != object and array.shape == space.shape)


class _GymLike(gymnasium.Env):
    """Lets an object that is no ``gymnasium.Env``, such as one from the old gym package, be wrapped like one."""

    def __init__(self, inner: Any) -> None:
        spaces = {name: supported_space(getattr(inner, name)) for name in ("observation_space", "action_space")}
        vars(self).update(spaces, inner=inner, step=inner.step, reset=inner.reset)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self.inner if name in getattr(self.inner, "__dict__", {}) else self)[name] = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("inner"), name)

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        if hasattr(self.inner, "close"):
            self.inner.close()


def as_gymnasium(env: Any) -> gymnasium.Env:
    """Raises InputError for what is not one environment."""
    lacking = [name for name in ("step", "reset", "observation_space", "action_space") if not hasattr(env, name)]
    if lacking:
        raise InputError(
            f"a {type(env).__name__} is not an environment: it has no {' or '.join(lacking)}",
            "Give a Gymnasium, Gym-like or TorchRL environment.",
        )
    if type(env).__module__.startswith("vmas."):
        hint = "Name TorchRL's form of it: env=torchrl.envs:VmasEnv env.kwargs.scenario=NAME."
        raise InputError("evalkit does not play VMAS's own class of environment", hint)
    if hasattr(env, "step_wait"):  # Stable-Baselines3's
        raise InputError(
            f"a {type(env).__name__} is several environments in one, so its episodes cannot be seeded",
            "Give a factory for a single environment; num_envs sets how many play side by side.",
        )
    return env if isinstance(env, gymnasium.Env) else _GymLike(env)


class ModernForms:
    """Calls an environment's ``step`` or ``reset``, whichever form they have, as Gymnasium's.

    Attributes:
        saw_bad_info: An info was not a dict, and was dropped.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        parameters = inspect.signature(env.reset).parameters
        self._reset_takes_seed = "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._has_old_seeding = "seed" not in parameters and callable(getattr(env, "seed", None))
        self.saw_bad_info = False

    def reset(
        self, reset: Callable[..., Any], *, seed: int | None = None, options: Any = None, **arguments: Any
    ) -> Any:
        arguments |= {} if options is None else {"options": options}
        if seed is not None and self._reset_takes_seed:
            arguments["seed"] = seed
        if seed is not None and self._has_old_seeding:
            self._env.seed(seed)
        result = reset(**arguments)
        if isinstance(result, tuple) and len(result) in (1, 2) and not self._is_bare(result):
            observation, info = result[0], result[1] if len(result) == 2 else {}
        else:
            observation, info = result, {}
        return self._unwrapped(observation), self._usable(info)

    def step(self, step: Callable[..., Any], action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = step_parts(step(action))
        return self._unwrapped(observation), reward, terminated, truncated, self._usable(info)

    def _is_bare(self, result: tuple[Any, ...]) -> bool:
        space = self._env.observation_space
        return space.shape != (0,) and fits(result, space)

    def _unwrapped(self, observation: Any) -> Any:
        is_frame_list = type(observation) is list and len(observation) == 1
        return observation[0] if is_frame_list and not fits(observation, self._env.observation_space) else observation

    def _usable(self, info: Any) -> Any:
        if type(info) is dict or isinstance(info, Mapping):
            return info
        self.saw_bad_info = True
        return {}


class Modernised(ModernForms, Listener):
    """Gives those forms to the wrappers above an environment, which still hold the environment itself."""

    def __init__(self, env: gymnasium.Env) -> None:
        ModernForms.__init__(self, env)
        Listener.__init__(self, env)
