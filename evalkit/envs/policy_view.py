"""``policy.wrappers``: the policy sees the environment through them, and the episode is what happens beneath them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from evalkit._util.errors import describe_exception
from evalkit.core.spaces import Tree, empty_batch, map_tree, take_rows, unbatch
from evalkit.envs.backends.gymnasium.gym_compat import step_parts
from evalkit.envs.backends.gymnasium.single_env import action_mask_of
from evalkit.envs.batched import BatchedEnv, BatchWrapper, Rows, SlotError, Step
from evalkit.envs.rows import write_row
from evalkit.envs.wrapping import wrapped


class Episode(gymnasium.Wrapper):
    """One episode that has begun in a slot, as an environment for the wrappers. They cannot restart or prolong it.

    Attributes:
        reward: Of the steps since it was last set to 0.
    """

    def __init__(self, batch: BatchedEnv, slot: int, observation: Any, max_steps: int | None) -> None:
        super().__init__(batch.instance(slot).env)
        self.observation_space, self.action_space = batch.observation_space, batch.action_space
        self._batch, self._slot, self._observation, self._steps_left = batch, slot, observation, max_steps or np.inf
        self.reward, self.terminated, self.truncated, self.capped = 0.0, False, False, False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if options:
            raise ValueError("options cannot reach an episode that has begun; that wrapper belongs in env.wrappers")
        return map_tree(lambda part: part.copy(), self._observation), dict(self._batch.instance(self._slot).info)

    def step(self, action: Any) -> Any:
        reward = 0.0
        if not (self.terminated or self.truncated):
            actions = map_tree(lambda _, part: np.asarray(part)[None], self.action_space, action)
            step = self._batch.step_slots(np.array([self._slot]), actions)
            self._observation, reward = take_rows(step.observation, 0), float(step.reward[0])
            self.reward, self._steps_left = self.reward + reward, self._steps_left - 1
            self.terminated, self.truncated = bool(step.terminated[0]), bool(step.truncated[0])
            self.capped = not (self._steps_left or self.terminated or self.truncated)
            self.truncated |= self.capped
        observation, info = self.reset()
        return observation, reward, self.terminated, self.truncated, info

    def close(self) -> None:
        """The batch closes the environment."""


class PolicyView(BatchWrapper):
    """Each episode gets wrappers of its own, as it does a fresh policy."""

    def __init__(
        self, inner: BatchedEnv, wrappers: Sequence[partial[Any]], spaces: tuple[Space, Space], max_steps: int | None
    ) -> None:
        super().__init__(inner, *spaces)
        self._wrappers, self._max_steps = wrappers, max_steps
        self._episodes: dict[int, Episode] = {}
        self._views: dict[int, tuple[gymnasium.Env, Any]] = {}
        self._hashes = np.zeros(self.slots, "S16")

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        starts, observations = self.inner.reset_slots(rows, seeds), empty_batch(self.observation_space, len(rows))
        self._hashes[rows] = self.inner.start_hashes(rows, starts)
        for row, (slot, seed, start) in enumerate(zip(rows.tolist(), seeds.tolist(), unbatch(starts), strict=True)):
            with _blamed(slot):
                self._episodes[slot] = episode = Episode(self.inner, slot, start, self._max_steps)
                view = wrapped(episode, self._wrappers)
                observation, info = view.reset(seed=seed)
                self._views[slot] = view, info
                write_row(observations, row, observation)
        return observations

    def start_hashes(self, rows: np.ndarray, observation: Tree) -> np.ndarray:
        return self._hashes[rows]

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        slots = np.arange(self.slots)[rows].tolist()
        observations = empty_batch(self.observation_space, len(slots))
        for row, (slot, own) in enumerate(zip(slots, unbatch(action), strict=True)):
            with _blamed(slot):
                view = self._views[slot][0]
                observation, *_, info = step_parts(view.step(own))
                self._views[slot] = view, info
                write_row(observations, row, observation)
        episodes = [self._episodes[slot] for slot in slots]
        reward, terminated, truncated, capped = (
            np.array([getattr(each, name) for each in episodes])
            for name in ("reward", "terminated", "truncated", "capped")
        )
        for episode in episodes:
            episode.reward = 0.0
        return Step(observations, reward, terminated, truncated, capped=capped)

    def action_masks(self, rows: Rows) -> np.ndarray:
        masks = []
        for slot in np.arange(self.slots)[rows].tolist():
            with _blamed(slot):
                masks.append(action_mask_of(*self._views[slot]))
        return np.stack(masks)


@contextmanager
def _blamed(slot: int) -> Iterator[None]:
    try:
        yield
    except SlotError:
        raise
    except (Exception, SystemExit) as error:
        raise SlotError(slot, f"policy.wrappers raised {describe_exception(error)}") from error
