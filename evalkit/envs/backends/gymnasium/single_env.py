"""One slot's environment: wrapped as the settings say, and measured beneath the wrappers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from evalkit._util.errors import Notice
from evalkit.envs.backends.gymnasium.gym_compat import ModernForms, StepResult, step_parts
from evalkit.tensors.global_rng import GeneratorStates, generators_kept, seed_generators

BAD_INFO = Notice("bad_info", "The environment's info is not a dict, so evalkit ignored it.")
REWARDS_DIFFER = Notice(
    "raw_rewards",
    "A wrapper changes the rewards. Returns are sums of the raw rewards beneath it; "
    "env.raw_rewards=false scores the wrapper's instead.",
)


class Meter(gymnasium.Wrapper):
    """Sits right above the innermost environment, passes everything on, and notes what really happened."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.reward = 0.0
        self.steps = 0
        self.resets = 0
        self.ended = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.reward, self.steps, self.ended = 0.0, 0, False
        self.resets += 1
        # An old-style environment takes neither argument, and is only handed those that it was given.
        given = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        return self.env.reset(**given)  # type: ignore[arg-type]

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        _, reward, terminated, truncated, _ = step_parts(result)
        self.reward += reward
        self.steps += 1
        self.ended = terminated or truncated
        return result


class SlotEnv:
    """A Gym-like environment under its time limit and wrappers.

    With ``raw_rewards``, clipping and scaling wrappers don't reach the score, and a wrapper that ends an episode at
    a lost life doesn't end ours.

    Attributes:
        env: The outermost wrapper.
        info: The latest step's or reset's.
        may_use_generators: If its reset seeds or draws from a global generator, as ``np.random.seed(seed)`` does,
            the episode gets those generators to itself. Otherwise the other slots' draws would change it.
    """

    def __init__(
        self,
        base: Any,
        time_limit: int | None,
        wrappers: Sequence[partial[gymnasium.Env]],
        frame_skip: int,
        raw_rewards: bool,
    ) -> None:
        self._forms = ModernForms(base)
        self._lowest: gymnasium.Wrapper = self._forms
        while isinstance(self._lowest.env, gymnasium.Wrapper):
            self._lowest = self._lowest.env
        self._meter = None
        if raw_rewards and (wrappers or self._lowest is not self._forms):
            self._meter = self._lowest.env = Meter(self._lowest.env)
        self.env: gymnasium.Env = self._forms
        if time_limit is not None:
            self.env = gymnasium.wrappers.TimeLimit(self.env, time_limit)
        for wrap in wrappers:
            self.env = wrap(self.env)
            if not isinstance(self.env, gymnasium.Env):
                raise TypeError(f"the wrapper {wrap.func} gave a {type(self.env).__name__}, not an environment")
        self.info: dict[str, Any] = {}
        self._frame_skip = frame_skip
        self._is_wrapped = bool(wrappers)
        self._rewards_differ = False
        self.may_use_generators = False
        self._generators: GeneratorStates | None = None

    def reset(self, seed: int) -> Any:
        """The first observation of the episode with this seed."""
        if not self.may_use_generators:
            observation, self.info = self.env.reset(seed=seed)
            return observation
        with generators_kept():
            seed_generators()  # an environment that draws without seeding must not repeat another slot's numbers
            before = GeneratorStates.now()
            observation, self.info = self.env.reset(seed=seed)
            after = GeneratorStates.now()
        self._generators = None if after == before else after
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """(observation, reward, terminated, truncated) after repeating ``action`` for the frame skip."""
        if self._generators is None:
            return self._step(action)
        with generators_kept():
            self._generators.restore()
            result = self._step(action)
            self._generators = GeneratorStates.now()
        return result

    def _step(self, action: Any) -> tuple[Any, float, bool, bool]:
        total = 0.0
        for _ in range(self._frame_skip):
            result: Any = self.env.step(action)
            if self._is_wrapped:  # a wrapper may give any form
                result = step_parts(result)
            observation, reward, terminated, truncated, self.info = self._measured(result) if self._meter else result
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated

    def action_mask(self) -> np.ndarray:
        """Which actions are legal now, from ``action_masks()`` or else the info. Raises KeyError if neither tells."""
        has_method = self.env.has_wrapper_attr("action_masks")
        mask = self.env.get_wrapper_attr("action_masks")() if has_method else self.info["action_mask"]
        return np.concatenate([np.ravel(part) for part in mask] if isinstance(mask, tuple) else [np.ravel(mask)]) != 0

    def warnings(self) -> set[str]:
        """What was noticed about this environment."""
        return {
            text
            for text, seen in ((BAD_INFO, self._forms.saw_bad_info), (REWARDS_DIFFER, self._rewards_differ))
            if seen
        }

    def release(self) -> None:
        """Take the meter out again, leaving a caller's own environment as it was."""
        if self._meter is not None:
            self._lowest.env = self._meter.env

    def _measured(self, result: StepResult) -> StepResult:
        meter = self._meter
        assert meter is not None
        if not meter.steps:  # a wrapper stepped the environment behind the meter's back
            return result
        observation, wrapped_reward, terminated, truncated, info = result
        reward, meter.reward, meter.steps = meter.reward, 0.0, 0
        self._rewards_differ |= abs(wrapped_reward - reward) > 1e-5 * max(1.0, abs(reward))
        if terminated and not truncated and not meter.ended:
            # A life wrapper answers reset by playing on. Any other wrapper resets the game, and its ending stands.
            resets = meter.resets
            next_life = self.env.reset()
            if meter.resets == resets:
                (observation, info), terminated = next_life, meter.ended
                reward, meter.reward = reward + meter.reward, 0.0
        return observation, reward, terminated, truncated, info
