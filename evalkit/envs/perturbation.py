"""Batched environments with noise and delay between them and the policy.

All noise comes from ``evalkit.core.counter_rng``, so an episode meets the same draws in any slot, and at any level.
"""

from itertools import count
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space
from scipy.special import ndtri

from evalkit.core import counter_rng
from evalkit.core.spaces import Tree, empty_batch, leaves, map_tree
from evalkit.envs.batched import BatchedEnv, BatchWrapper, Rows, Step
from evalkit.settings.env import PerturbSettings
from evalkit.settings.parsing import require


class Noise:
    """Noise of one level on the values of one space. ``PerturbSettings`` says what a level means.

    Args:
        is_action: Scale the noise to the bounds, and keep within them. Integers are always treated so.
    """

    def __init__(self, space: Space, level: float, is_action: bool) -> None:
        self._space = space
        self._level = level
        self._is_action = is_action

    def add(self, batch: Tree, keys: np.ndarray, steps: np.ndarray) -> Tree:
        """A noisy copy of ``batch``. Each row draws from the stream that its key names, at its step."""
        if not self._level:
            return batch
        positions = count()

        def add_to_leaf(leaf: Any, values: np.ndarray) -> np.ndarray:
            draws = counter_rng.uniform(counter_rng.scramble(keys + next(positions)), steps, int(np.prod(leaf.shape)))
            disturb = self._shifted if isinstance(leaf, spaces.Box) else self._replaced
            return disturb(leaf, values, draws.reshape(values.shape)).astype(values.dtype)

        return map_tree(add_to_leaf, self._space, batch)

    def _shifted(self, box: spaces.Box, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        shift = self._level * ndtri(draws)
        is_float = np.issubdtype(box.dtype, np.floating)
        if is_float and not self._is_action:
            return values + shift
        span = (box.high.astype(np.float64) - box.low) / (2 if self._is_action else 1)
        shifted = np.clip(values + shift * np.where(box.bounded_below & box.bounded_above, span, 1), box.low, box.high)
        return shifted if is_float else np.rint(shifted)

    def _replaced(self, leaf: Any, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        choices = (
            2 if isinstance(leaf, spaces.MultiBinary) else leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        )
        # Given that it is below the level, a draw is still uniform, so it also picks the replacement.
        random = getattr(leaf, "start", 0) + np.minimum(draws / self._level * choices, choices - 1).astype(np.int64)
        return np.where(draws < self._level, random, values)


class Perturbed(BatchWrapper):
    """An action is delayed, then made noisy, and may then stick."""

    def __init__(self, inner: BatchedEnv, settings: PerturbSettings) -> None:
        super().__init__(inner, inner.observation_space, inner.action_space)
        self._perturb = settings
        self._observation_noise = Noise(self.observation_space, settings.observation_noise, is_action=False)
        self._action_noise = Noise(self.action_space, settings.action_noise, is_action=True)
        self._keys = {name: np.zeros(self.slots, np.int64) for name in ("observation", "action", "sticky")}
        self._steps = np.zeros(self.slots, np.int64)
        # Each slot's latest choices, in a ring of its own.
        self._chosen = empty_batch(self.action_space, self.slots * (settings.action_delay + 1))
        self._executed = empty_batch(self.action_space, self.slots)

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        for name, keys in self._keys.items():
            keys[rows] = counter_rng.stream_keys(f"perturb {name}", seeds)
        self._steps[rows] = 0
        return self._sensed(rows, self.inner.reset_slots(rows, seeds))

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        slots = np.arange(self.slots)[rows]
        steps = self._steps[slots]
        if self._perturb.action_delay:
            action = self._delayed(slots, steps, action)
        action = self._action_noise.add(action, self._keys["action"][slots], steps)
        if self._perturb.sticky_actions:
            action = self._stuck(slots, steps, action)
        step = self.inner.step_slots(rows, action)
        self._steps[slots] += 1
        return step._replace(observation=self._sensed(slots, step.observation))

    def _sensed(self, slots: np.ndarray, observation: Tree) -> Tree:
        return self._observation_noise.add(observation, self._keys["observation"][slots], self._steps[slots])

    def _delayed(self, slots: np.ndarray, steps: np.ndarray, action: Tree) -> Tree:
        """Until the delay has passed, the first action is held: no action means "do nothing" in every environment."""
        delay = self._perturb.action_delay
        now, then = (slots * (delay + 1) + step % (delay + 1) for step in (steps, np.maximum(steps - delay, 0)))

        def exchange(ring: np.ndarray, values: np.ndarray) -> np.ndarray:
            ring[now] = values
            return ring[then]

        return map_tree(exchange, self._chosen, action)

    def _stuck(self, slots: np.ndarray, steps: np.ndarray, action: Tree) -> Tree:
        draws = counter_rng.uniform(self._keys["sticky"][slots], steps, 1)[:, 0]
        heeded = (draws >= self._perturb.sticky_actions) | (steps == 0)

        def update(executed: np.ndarray, values: np.ndarray) -> np.ndarray:
            executed[slots[heeded]] = values[heeded]
            return executed[slots]

        return map_tree(update, self._executed, action)


def require_chances(settings: PerturbSettings, observation_space: Space, action_space: Space) -> None:
    """Refuse a noise level above 1 where it stands for a chance."""
    for name, space in (("observation_noise", observation_space), ("action_noise", action_space)):
        if not all(isinstance(leaf, spaces.Box) for leaf in leaves(space)):
            level = getattr(settings, name)
            require(level <= 1, name, "at most 1, as for discrete values it is the chance of a random one", level)
