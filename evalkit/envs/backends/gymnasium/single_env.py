"""One slot's environment, measured beneath the wrappers."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from evalkit._util.errors import Notice
from evalkit.envs.backends.gymnasium.gym_compat import ModernForms, Modernised, StepResult, as_score, step_parts
from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, Listener, layers_of
from evalkit.envs.backends.gymnasium.success import USUAL_KEYS, AnyStep, success_in
from evalkit.metrics.gauge import Gauge, Readers
from evalkit.metrics.reducers import MetricError
from evalkit.settings.env import EnvSettings
from evalkit.tensors.global_rng import GeneratorStates, generators_kept, seed_generators

BAD_INFO = Notice("bad_info", "The environment's info is not a dict, so evalkit ignored it.")
REWARDS_DIFFER = Notice(
    "raw_rewards",
    "A wrapper changes the rewards. Returns are sums of the raw rewards beneath it; "
    "env.raw_rewards=false scores the wrapper's instead.",
)
WHOLE_GAMES = Notice(
    "raw_rewards",
    "AtariPreprocessing was told to end an episode at a lost life, but whole games were played. "
    "env.raw_rewards=false scores one life.",
)
PARTS_ADDED = Notice(
    "raw_rewards", "The reward has several parts, and no wrapper weighs them. Returns add them all up."
)

_LIVES = re.compile(r"life|lives|real_done", re.IGNORECASE)


def _frames_lost(metric: str) -> Notice:
    return Notice(
        "skipped_frames",
        f"A wrapper changes the entry of the metric {metric} after frames are skipped. In an episode in which it does, "
        "only the steps that it hands on count. Put it beneath the frame skip, or skip with env.frame_skip.",
    )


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


class _Beneath(Listener):
    """Hands each step of one layer to ``hear(info, reward)``."""

    def __init__(self, layer: gymnasium.Env, hear: Callable[[Any, Any], None]) -> None:
        super().__init__(layer)
        self._on_result = hear

    def step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = step(*arguments, **keywords)
        _, reward, _, _, info = step_parts(result)
        self._on_result(info if isinstance(info, Mapping) else {}, reward)
        return result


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
        options_of: The options of the reset with a seed.
        gauge: The metrics of the episode so far, once ``measure`` has been called.
        any_step: What the best of its steps' infos says of success.
        start_generators: Sets them for a reset if it has none. By default to numbers that no other slot gets.
    """

    def __init__(self, env: gymnasium.Env, beneath: Modernised | None, settings: EnvSettings) -> None:
        self.env = self.beneath_wrappers = env
        self.info: dict[str, Any] = {}
        self.changes = ExitStack()
        self.may_use_generators = False
        self.generators: GeneratorStates | None = None
        self.start_generators: Callable[[], None] = seed_generators
        self._forms, self._beneath, self._frame_skip = ModernForms(env), beneath, settings.frame_skip or 1
        self.options_of: Callable[[int], dict[str, Any] | None] = lambda seed: None
        self.success_keys = (settings.success_key,) if settings.success_key else USUAL_KEYS
        self._first_key, self._second_key = self.success_keys[0], self.success_keys[-1]
        self.any_step, self._judges_any_step = AnyStep(0), settings.success_rule == "any"
        self._lost_frames: set[str] = set()
        self.gauge: Gauge | None = None
        self._readers: Readers | None = None
        self._score = as_score
        self._rewards_differ = self._added_parts = self._has_opening_rewards = False
        if beneath:
            self.changes.callback(beneath.remove)
        layers = layers_of(env)
        while len(layers) > 1 and type(layers[0]) in PLAIN_WRAPPERS:
            layers.pop(0)
        self._is_atari = hasattr(layers[-1], "ale")
        while len(layers) > 1 and type(layers[-2]) in PLAIN_WRAPPERS:  # then a look ahead on ``unwrapped`` is not heard
            layers.pop()
        # Which layer is the lowest whose reward is one number shows on the first step.
        self._meters = [Meter(layer) for layer in layers[:0:-1]] if settings.raw_rewards else []
        self._inner_layers = layers[:0:-1] if self._meters else []
        self._depth = 0  # how many of them are listened to
        if self._judges_any_step:
            self._listen()
        for meter in self._meters:
            self.changes.callback(meter.remove)
        self._has_lives = bool(self._meters) and any(
            _LIVES.search(" ".join([type(layer).__name__, *vars(layer)])) for layer in layers[:-1]
        )

    def measure(self, readers: Readers) -> None:
        self._readers = readers
        self._listen()
        if readers.reads_reward_parts:
            self._score = self._sum_of_parts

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
        self.gauge = None
        observation, self.info = self._forms.reset(self.env.reset, seed=seed, options=self.options_of(seed))
        self.any_step = AnyStep(self._depth)
        self.gauge = Gauge(self._readers, observation, self._depth) if self._readers else None
        # No loop is paid for the steps of a wrapper's warm-up. But a game's score includes its opening no-ops.
        for meter in () if self._is_atari else self._meters:
            meter.rewards.clear()
        self._has_opening_rewards = any(meter.rewards for meter in self._meters)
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
        total, gauge = 0.0, self.gauge
        for _ in range(self._frame_skip):
            result = self._forms.step(self.env.step, action)
            result = self._measured(result) if self._meters else result
            observation, reward, terminated, truncated, info = result
            self.info = info
            total += self._score(reward)
            if info and (self._first_key in info or self._second_key in info):
                self._note_success(self._depth, info)
            if gauge:
                gauge.add(info, reward)
                if self._depth:
                    gauge.compare(self._depth, info)
                if gauge.has_functions:
                    gauge.call_functions(action, result, self.env)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated

    def totals(self) -> dict[str, float]:
        """The metrics of the episode that has ended."""
        if self.gauge and self._depth:
            self._lost_frames.update(self.gauge.lost_frames())
        return self.gauge.totals() if self.gauge else {}

    def warnings(self) -> set[str]:
        """What was noticed about this environment."""
        is_bad = self._forms.saw_bad_info or (self._beneath and self._beneath.saw_bad_info)
        seen = {BAD_INFO: is_bad, REWARDS_DIFFER: self._rewards_differ, PARTS_ADDED: self._added_parts}
        return {text for text in seen if seen[text]} | set(map(_frames_lost, self._lost_frames))

    def _listen(self) -> None:
        for number, layer in enumerate(() if self._depth else self._inner_layers):
            self.changes.callback(_Beneath(layer, partial(self._hear_beneath, number)).remove)
        self._depth = len(self._inner_layers)

    def _hear_beneath(self, layer: int, info: Mapping[str, Any], reward: Any) -> None:
        if self._judges_any_step:
            self._note_success(layer, info)
        if self.gauge:
            self.gauge.add_beneath(layer, info, reward)

    def _note_success(self, layer: int, info: Mapping[str, Any]) -> None:
        try:
            self.any_step.note(layer, success_in(info, self.success_keys))
        except MetricError:
            if self._judges_any_step:  # otherwise only the last step's flag counts, and NaN may mean "not yet"
                raise

    def _sum_of_parts(self, reward: Any) -> float:
        self._added_parts |= np.size(reward) > 1
        return float(np.sum(reward, dtype=float))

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
        if not self._has_opening_rewards:  # which are in this sum, though no wrapper hands them on
            self._rewards_differ |= abs(as_score(wrapped_reward) - reward) > 1e-5 * max(1.0, abs(reward))
        self._has_opening_rewards = False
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
