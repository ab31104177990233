"""Shows the policy its last few observations at once."""

from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, describe_space, leaves, map_tree
from evalkit.settings.parsing import require

MAX_FRAMES = 1000
# A wrapper beneath sets this entry of a step's info when training would have begun a new episode there.
NEW_LIFE = "new_life"


def is_image(space: spaces.Space) -> bool:
    """Whether Stable-Baselines3 takes the space for a picture: three axes of bytes that range from 0 to 255."""
    is_bytes = isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return is_bytes and bool((space.low == 0).all() and (space.high == 255).all())  # type: ignore[attr-defined]


class FrameStack(gymnasium.Wrapper):
    """Joins the last ``frames`` observations, oldest first, as Stable-Baselines3's VecFrameStack does.

    Unlike Gymnasium's FrameStackObservation it adds no axis, and frames from before the episode are zeros.

    Args:
        channels_order: The axis to join along. By default the last, or the first for an image with channels first.
    """

    def __init__(
        self, env: gymnasium.Env, frames: int = 4, channels_order: Literal["first", "last"] | None = None
    ) -> None:
        super().__init__(env)
        require(frames in range(1, MAX_FRAMES + 1), "FrameStack's frames", f"from 1 to {MAX_FRAMES}", frames)
        require(channels_order in (None, "first", "last"), "channels_order", "first or last", channels_order)
        single = env.observation_space
        if not all(isinstance(leaf, spaces.Box) and leaf.shape for leaf in leaves(single)):
            raise InputError(
                f"FrameStack needs arrays to join, but the environment's observation is {describe_space(single)}",
                "Put gymnasium.wrappers.FlattenObservation before it in env.wrappers, or leave it out.",
            )
        self._stacks = map_tree(lambda leaf: _Stack(leaf, int(frames), channels_order), single)
        self.observation_space = _space_of(self._stacks)

    def reset(self, **arguments: Any) -> tuple[Tree, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        return map_tree(_Stack.restart, self._stacks, observation), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        add = _Stack.restart if info.get(NEW_LIFE) else _Stack.push
        return map_tree(add, self._stacks, observation), reward, terminated, truncated, info


class _Stack:
    """The latest frames of one Box."""

    def __init__(self, single: spaces.Box, frames: int, channels_order: str | None) -> None:
        channels_first = is_image(single) and np.argmin(single.shape) == 0
        self.axis = 0 if channels_order == "first" or (channels_order is None and channels_first) else -1
        low, high = (np.repeat(bound, frames, self.axis) for bound in (single.low, single.high))
        self.space = spaces.Box(low, high, dtype=single.dtype.type)
        self.blank = [np.zeros(single.shape, single.dtype)] * frames
        self.frames = self.blank

    def restart(self, frame: np.ndarray) -> np.ndarray:
        self.frames = self.blank
        return self.push(frame)

    def push(self, frame: np.ndarray) -> np.ndarray:
        # A copy, because an environment may write its next observation into the same array.
        self.frames = [*self.frames[1:], np.array(frame, self.space.dtype)]
        return np.concatenate(self.frames, self.axis)


def _space_of(stacks: Tree) -> spaces.Space:
    if isinstance(stacks, dict):
        return spaces.Dict([(key, _space_of(part)) for key, part in stacks.items()])
    return spaces.Tuple(map(_space_of, stacks)) if isinstance(stacks, tuple) else stacks.space
