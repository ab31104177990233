"""Tells the policy how much of the episode is left (Pardo et al. 2018, "Time Limits in Reinforcement Learning")."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit.core.spaces import describe_space
from evalkit.settings.parsing import require

_GOAL_ENV_KEY = "observation"


class TimeFeature(gymnasium.Wrapper):
    """Appends a number that falls from 1 to 0 over the time limit, as sb3-contrib's TimeFeatureWrapper does.

    A Dict observation gets it under the key "observation".

    Args:
        max_steps: The limit to count towards if the environment has none.
        test_mode: Hold the number at 1.
    """

    def __init__(self, env: gymnasium.Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        require(max_steps >= 1, "TimeFeature's max_steps", "at least 1", max_steps)
        whole = env.observation_space
        keyed = whole.spaces if isinstance(whole, spaces.Dict) else None
        vector = whole if keyed is None else keyed.get(_GOAL_ENV_KEY)
        if not isinstance(vector, spaces.Box) or len(vector.shape) != 1:
            raise InputError(
                f"TimeFeature needs a vector observation, but the environment's is {describe_space(whole)}",
                "Put gymnasium.wrappers.FlattenObservation before it in env.wrappers, or leave it out.",
            )
        self._dtype = vector.dtype.type
        low, high = np.append(vector.low, self._dtype(0)), np.append(vector.high, self._dtype(1))
        wider = spaces.Box(low, high, dtype=self._dtype)
        self.observation_space = wider if keyed is None else spaces.Dict([*{**keyed, _GOAL_ENV_KEY: wider}.items()])
        self._limit = getattr(env.spec, "max_episode_steps", None) or max_steps
        self._test_mode = test_mode
        self._steps = 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        observation, info = self.env.reset(**arguments)
        return self._timed(observation), info

    def step(self, action: Any) -> Any:
        self._steps += 1
        observation, *outcome = self.env.step(action)
        return self._timed(observation), *outcome

    def _timed(self, observation: Any) -> Any:
        if isinstance(observation, dict):
            return {**observation, _GOAL_ENV_KEY: self._timed(observation[_GOAL_ENV_KEY])}
        return np.append(observation, self._dtype(1 if self._test_mode else 1 - self._steps / self._limit))
