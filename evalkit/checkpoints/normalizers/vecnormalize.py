"""VecNormalize's statistics, frozen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME, SPACE_CLASSES, recorded_space
from evalkit.checkpoints.safe_io.unpickle import load_pickle
from evalkit.core.spaces import Tree, describe_space, supported_space
from evalkit.envs.wrappers.frame_stack import is_image
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys
from evalkit.policies.network.recurrent import Recurrent

_CLASSES = (SPACE_CLASSES, r"stable_baselines3\.common\.[\w.]+\.(VecNormalize|RunningMeanStd)")
# Stands for the key of an observation that is no Dict.
_WHOLE = None


class _Moments(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray
    space: Any


@dataclass(frozen=True)
class VecStatistics:
    """What a VecNormalize did to observations and rewards.

    Attributes:
        moments: By observation key. Empty if it left observations alone.
        reward_scale: What rewards were divided by, before they were clipped to plus or minus ``reward_clip``.
    """

    name: str
    moments: dict[str | None, _Moments]
    clip: float
    reward_scale: float
    reward_clip: float

    def normalizer(self, space: Space) -> nn.Module | None:
        """The module that normalises observations from ``space``, or None if they stay as they are.

        The Zoo stacks frames after normalising them, so statistics for one frame serve for a stack too.

        Raises:
            InputError: The statistics are for other observations.
        """
        if not self.moments:
            return None
        parts, ages = {}, {}
        for key, moments in self.moments.items():
            mean, scale, age = self._fitted(moments, _part(space, key), space)
            parts[key], ages[key] = Standardize(mean, scale, self.clip), age
        whole = parts[_WHOLE] if _WHOLE in parts else StandardizeKeys(parts)  # type: ignore[arg-type]
        return _BlankBeforeStart(whole, ages) if any(age.any() for age in ages.values()) else whole

    def _fitted(self, moments: _Moments, leaf: Any, space: Space) -> tuple[np.ndarray, ...]:
        """The mean and scale in the shape of ``leaf``, and how many steps old each of its entries is."""
        mean, scale, single = moments
        shape = leaf.shape if isinstance(leaf, spaces.Box) else None
        if shape == mean.shape:
            return mean, scale, np.zeros(shape)
        if mean.ndim == 3 and shape == (*mean.shape[1:], mean.shape[0]):
            return mean.transpose(1, 2, 0), scale.transpose(1, 2, 0), np.zeros(shape)
        for axis in (-1, 0) if shape else ():
            if frames := _stacked_frames(single, leaf, axis):
                ages = [np.full(mean.shape, age) for age in reversed(range(frames))]
                return tuple(np.concatenate(each, axis) for each in ([mean] * frames, [scale] * frames, ages))
        own = ", ".join(f"{f'{key}: ' if key else ''}shape {part.mean.shape}" for key, part in self.moments.items())
        raise InputError(
            f"{self.name} holds statistics for observations of {own}, but these are {describe_space(space)}",
            "Give the statistics that were saved with this policy as policy.normalizer=FILE.",
        )


def read_vecnormalize(path: Path, trust: bool = False, rewards_scaled: bool = False) -> VecStatistics:
    """The statistics in a pickle of any version. ``trust`` only lets it name more; nothing in it is ever run.

    Args:
        rewards_scaled: Training is known to have scaled them. The Zoo turns that off in the copy that it publishes.
    """
    saved = load_pickle(path, [ANY_NAME] if trust else _CLASSES)
    if not (isinstance(saved, StandIn) and isinstance(saved.state, dict) and "clip_obs" in saved.state):
        raise InputError(f"{path} is not a VecNormalize pickle", "Give the file that VecNormalize.save wrote.")
    with archives.reading(path):
        space = recorded_space(saved.state["observation_space"], path)
        return _statistics(str(path), saved.state | ({"norm_reward": True} if rewards_scaled else {}), space)


def copy_vecnormalize(wrapper: Any) -> VecStatistics:
    """A snapshot of a live VecNormalize."""
    return _statistics("the model's VecNormalize", vars(wrapper), supported_space(wrapper.observation_space))


def _statistics(name: str, state: Mapping[str, Any], space: Space) -> VecStatistics:
    def moments(running: Any, leaf: Space | None) -> _Moments:
        fields = running.state if isinstance(running, StandIn) else vars(running)
        with np.errstate(invalid="ignore"):  # Standardize refuses the NaN
            return _Moments(np.array(fields["mean"], float), np.sqrt(fields["var"] + state["epsilon"]), leaf)

    by_key = state["obs_rms"] if state["norm_obs"] else {}
    by_key = by_key if isinstance(by_key, dict) else {_WHOLE: by_key}
    return VecStatistics(
        name=name,
        moments={key: moments(running, _part(space, key)) for key, running in by_key.items()},
        clip=float(state["clip_obs"]),
        reward_scale=float(moments(state["ret_rms"], None).scale) if state["norm_reward"] else 1.0,
        reward_clip=float(state["clip_reward"]) if state["norm_reward"] else math.inf,
    )


def _stacked_frames(single: spaces.Box, stack: spaces.Box, axis: int) -> int:
    """How many ``single`` frames lie along ``axis`` of ``stack``; 0 if it is no stack of them.

    Stacking repeats each bound in a run. Bounds that vary show that alone, even if the env's version has changed them.
    """
    if not single.shape or not single.low.size or len(single.shape) != len(stack.shape):
        return 0
    frames = stack.shape[axis] // single.shape[axis]
    repeated = np.repeat(single.low, frames, axis)
    if repeated.shape != stack.shape:
        return 0
    in_runs = np.repeat(stack.low.take(range(0, stack.shape[axis], frames), axis), frames, axis)
    uniform = (stack.low == stack.low.flat[0]).all()
    return frames if is_image(stack) or np.array_equal(stack.low, repeated if uniform else in_runs) else 0


def _part(space: Space | None, key: str | None) -> Space | None:
    if key is _WHOLE:
        return space
    return space.spaces.get(key) if isinstance(space, spaces.Dict) else None


class _BlankBeforeStart(Recurrent):
    """Keeps a stack's frames from before the episode at zero, as they were when stacking came after normalising.

    The memory counts the episode's steps.
    """

    def __init__(self, normalizer: nn.Module, ages: Mapping[str | None, np.ndarray]) -> None:
        super().__init__()
        self.normalizer = normalizer
        self.keys = list(ages)
        self.ages = nn.ParameterList(nn.Parameter(torch.tensor(age).float(), False) for age in ages.values())

    def initial_memory(self) -> Tensor:
        return torch.zeros(1)

    def forward(self, inputs: Tree, memory: Tensor) -> tuple[Tree, Tensor]:
        normalized = self.normalizer(inputs)
        by_key = normalized if isinstance(normalized, dict) else {_WHOLE: normalized}
        for key, age in zip(self.keys, self.ages, strict=True):
            by_key[key].masked_fill_(age > memory.reshape(-1, *[1] * age.dim()), 0.0)
        return normalized, memory + 1
