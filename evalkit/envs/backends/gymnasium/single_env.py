"""One slot's environment, measured beneath the wrappers."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from evalkit._util.errors import Notice
from evalkit.envs.backends.gymnasium.gym_compat import ModernForms, Modernised, StepResult, as_score, step_parts
from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, Listener, layers_of
from evalkit.tensors.global_rng import GeneratorStates, generators_kept, seed_generators

BAD_INFO = Notice("bad_info", "The environment's info is not a dict, so evalkit ignored it.")
REWARDS_DIFFER = Notice(
    "raw_rewards",
    "A wrapper changes the rewards. Returns are sums of the raw rewards beneath it; "
    "env.raw_rewards=false scores the wrapper's instead.",
)


_LIVES = re.compile(r"life|lives|real_done", re.IGNORECASE)


class Meter(Listener):
    """Notes what really happens in one layer."""

    def __init__(self, layer: gymnasium.Env) -> None:
        super().__init__(layer)
        self.rewards: list[Any] = []
        self.resets = 0
        self.ended = False

    def reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.rewards, self.ended = [], False
        self.resets += 1
        return reset(*arguments, **keywords)

    def step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = step(*arguments, **keywords)
        _, reward, terminated, truncated, _ = step_parts(result)
        # A copy, since a wrapper may scale it in place.
        self.rewards.append(reward if isinstance(reward, float) else np.array(reward))
        self.ended = terminated or truncated
        return result

    def has_scores(self) -> bool:
        return bool(self.rewards) and getattr(self.rewards[0], "size", 1) == 1

    def take(self) -> float:
        rewards, self.rewards = self.rewards, []
        return sum(map(as_score, rewards))


class SlotEnv:
    """An environment with all its wrappers, and the frame skip.

    With ``raw_rewards``, clipping and scaling wrappers don't reach the score, and a wrapper that ends an episode at
    a lost life doesn't end ours.

    Attributes:
        env: The outermost wrapper.
        beneath_wrappers: What ``env.wrappers`` are around.
        info: The latest step's or reset's.
        changes: Undoes what evalkit has done to the environment.
        may_use_generators: If its reset seeds or draws from a global generator, as ``np.random.seed(seed)`` does,
            the episode gets those generators to itself. Otherwise the other slots' draws would change it.
        generators: Its own states of them, if it has any.
        start_generators: Sets them for a reset if it has none. By default to numbers that no other slot gets.
    """

    def __init__(self, env: gymnasium.Env, beneath: Modernised | None, frame_skip: int, raw_rewards: bool) -> None:
        self.env = self.beneath_wrappers = env
        self.info: dict[str, Any] = {}
        self.changes = ExitStack()
        self.may_use_generators = False
        self.generators: GeneratorStates | None = None
        self.start_generators: Callable[[], None] = seed_generators
        self._forms, self._beneath, self._frame_skip = ModernForms(env), beneath, frame_skip
        self._rewards_differ = False
        if beneath:
            self.changes.callback(beneath.remove)
        layers = layers_of(env)
        while len(layers) > 1 and type(layers[0]) in PLAIN_WRAPPERS:
            layers.pop(0)
        self._is_atari = hasattr(layers[-1], "ale")
        while len(layers) > 1 and type(layers[-2]) in PLAIN_WRAPPERS:  # then a look ahead on ``unwrapped`` is not heard
            layers.pop()
        # Which layer is the lowest whose reward is one number shows on the first step.
        self._meters = [Meter(layer) for layer in layers[:0:-1]] if raw_rewards else []
        for meter in self._meters:
            self.changes.callback(meter.remove)
        self._has_lives = bool(self._meters) and any(
            _LIVES.search(" ".join([type(layer).__name__, *vars(layer)])) for layer in layers[:-1]
        )

    def reset(self, seed: int) -> Any:
        """The first observation of the episode with this seed."""
        if not self.may_use_generators:
            return self._reset(seed)
        with generators_kept():
            self.generators.restore() if self.generators else self.start_generators()
            before = GeneratorStates.now()
            observation = self._reset(seed)
            after = GeneratorStates.now()
        self.generators = after if self.generators or after != before else None
        return observation

    def _reset(self, seed: int) -> Any:
        observation, self.info = self._forms.reset(self.env.reset, seed=seed)
        # No loop is paid for the steps of a wrapper's warm-up. But a game's score includes its opening no-ops.
        for meter in () if self._is_atari else self._meters:
            meter.rewards.clear()
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """(observation, reward, terminated, truncated) after repeating ``action`` for the frame skip."""
        if self.generators is None:
            return self._step(action)
        with generators_kept():
            self.generators.restore()
            result = self._step(action)
            self.generators = GeneratorStates.now()
        return result

    def _step(self, action: Any) -> tuple[Any, float, bool, bool]:
        total = 0.0
        for _ in range(self._frame_skip):
            result = self._forms.step(self.env.step, action)
            observation, reward, terminated, truncated, self.info = self._measured(result) if self._meters else result
            total += as_score(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated

    def warnings(self) -> set[str]:
        """What was noticed about this environment."""
        is_bad = self._forms.saw_bad_info or (self._beneath and self._beneath.saw_bad_info)
        return {text for text, seen in ((BAD_INFO, is_bad), (REWARDS_DIFFER, self._rewards_differ)) if seen}

    def _measured(self, result: StepResult) -> StepResult:
        # A wrapper may step the layer beneath behind its meter's back, or weigh its several rewards into one.
        meter = next((each for each in self._meters if each.has_scores()), None)
        if len(self._meters) > 1 and any(each.rewards for each in self._meters):
            for other in (each for each in self._meters if each is not meter):
                other.remove()
            self._meters = [meter] if meter else []
        if meter is None:
            for each in self._meters:
                each.rewards.clear()
            return result
        observation, wrapped_reward, terminated, truncated, info = result
        reward = meter.take()
        self._rewards_differ |= abs(as_score(wrapped_reward) - reward) > 1e-5 * max(1.0, abs(reward))
        if self._has_lives and terminated and not truncated and not meter.ended:
            # A life wrapper answers reset by playing on. Any other wrapper resets the game, and its ending stands.
            resets = meter.resets
            next_life = self._forms.reset(self.env.reset)
            if meter.resets == resets:
                (observation, info), terminated = next_life, meter.ended
                reward += meter.take()
        return observation, reward, terminated, truncated, info


def action_mask_of(env: gymnasium.Env, info: Any) -> np.ndarray:
    """Which actions are legal now, from ``action_masks()`` or else the info. Raises KeyError if neither tells."""
    mask = env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else info["action_mask"]
    return np.concatenate([np.ravel(part) for part in mask] if isinstance(mask, tuple) else [np.ravel(mask)]) != 0
