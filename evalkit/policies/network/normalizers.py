"""Observation normalisers. Each acts on the raw observation, before the encoder."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree
from evalkit.policies.network.recurrent import Recurrent


class Standardize(nn.Module):
    """Frozen statistics: ``clip((x - mean) / scale)``, worked out in float64 and returned as float32.

    Libraries differ in where their epsilon goes, so ``scale`` comes with it already applied.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Any, scale: Any, clip: float = math.inf) -> None:
        super().__init__()
        self.clip = float(clip)
        for name, values in (("mean", mean), ("scale", scale)):
            array = values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values
            self.register_buffer(name, torch.tensor(np.array(array, np.float64)))
        if not (self.mean.isfinite().all() and self.scale.isfinite().all() and (self.scale != 0).all()):
            raise InputError(
                "the observation statistics hold NaN, infinity or a scale of 0",
                "Give sound ones with policy.normalizer=FILE.",
            )

    def forward(self, observation: Tensor) -> Tensor:
        return (observation - self.mean).div_(self.scale).clamp_(-self.clip, self.clip).float()


class StandardizeKeys(nn.Module):
    """Frozen statistics for some keys of a Dict observation; the other keys pass through."""

    def __init__(self, by_key: Mapping[str, Standardize]) -> None:
        super().__init__()
        self.positions = {key: position for position, key in enumerate(by_key)}
        self.parts = nn.ModuleList(by_key.values())

    def forward(self, observation: Tree) -> Tree:
        return {
            key: self.parts[self.positions[key]](values) if key in self.positions else values
            for key, values in observation.items()
        }


class OnlineStandardize(Recurrent):
    """Statistics estimated afresh in each episode, as Gymnasium's NormalizeObservation does, then a clip to +-10.

    The memory is the count, the means and the variances. The steps keep Gymnasium's order and its float32.
    """

    _FIRST_COUNT = 1e-4
    _EPSILON = 1e-8
    _CLIP = 10.0

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def initial_memory(self) -> Tensor:
        return torch.cat([torch.zeros(1 + self.size), torch.ones(self.size)])

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        values = inputs.reshape(len(memory), self.size).float()
        steps, mean, variance = memory.split([1, self.size, self.size], dim=1)
        count, total = steps + self._FIRST_COUNT, steps + 1 + self._FIRST_COUNT
        delta = values - mean
        mean = mean + delta / total
        variance = (variance * count + delta * delta * count / total) / total
        normalized = ((values - mean) / (variance + self._EPSILON).sqrt()).clamp_(-self._CLIP, self._CLIP)
        return normalized.reshape(inputs.shape), torch.cat([steps + 1, mean, variance], 1)
