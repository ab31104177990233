"""Observation normalisers. Each acts on the raw observation, before the encoder."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree


class Standardize(nn.Module):
    """Frozen statistics: ``clip((x - mean) / scale)``, worked out in float64 and returned as float32.

    Libraries differ in where their epsilon goes, so ``scale`` comes with it already applied.

    Attributes:
        epsilon: The one in ``scale``, if ``policy.normalizer_eps`` chose it.
    """

    mean: Tensor
    scale: Tensor
    epsilon: float | None = None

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

    def equals(self, mean: np.ndarray, scale: np.ndarray) -> bool:
        """Whether it does what ``(x - mean) / scale`` does."""
        pairs = [
            (own.cpu().numpy().ravel(), np.ravel(other)) for own, other in ((self.mean, mean), (self.scale, scale))
        ]
        return self.clip == math.inf and all(a.shape == b.shape and np.allclose(a, b, 1e-6, 1e-9) for a, b in pairs)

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
