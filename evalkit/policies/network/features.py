"""Encoders: from a batch of observations to a network's input."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.heads import choice_counts

_CHOICES = (spaces.Discrete, spaces.MultiDiscrete)


class FlatFeatures(nn.Module):
    """One float32 vector [batch, size]: discrete values one-hot, all else flattened, in the space's order.

    A space without features gives one constant 0, so that a network has something to read.
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.parts = list(leaves(space))
        self.size = max(1, sum(spaces.flatdim(part) for part in self.parts))

    def forward(self, observation: Tree) -> Tensor:
        parts = [_flatten(part, values) for part, values in zip(self.parts, leaves(observation), strict=True)]
        features = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return features if features.shape[1] else features.new_zeros(len(features), 1)


class FloatFeatures(nn.Module):
    """The observation in its own shape and structure, as float32."""

    def forward(self, observation: Tree) -> Tree:
        return map_tree(Tensor.float, observation)


def _flatten(space: Space, values: Tensor) -> Tensor:
    columns = values if values.ndim == 2 else values.flatten(1) if values.ndim > 2 else values[:, None]
    if not isinstance(space, _CHOICES):
        return columns.float()
    ranges = zip(np.ravel(space.start).tolist(), choice_counts(space), strict=True)
    one_hots = [
        columns[:, i : i + 1] == torch.arange(start, start + count, device=values.device)
        for i, (start, count) in enumerate(ranges)
    ]
    return torch.cat(one_hots, 1).float()
