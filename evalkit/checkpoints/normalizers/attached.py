"""Observation statistics that a whole module holds, in its buffers or in attributes of its own."""

import math
from contextlib import suppress
from typing import Any

from gymnasium import spaces
from torch import nn

from evalkit._util.errors import Notice
from evalkit._util.wording import listed
from evalkit.checkpoints.normalizers.detect import find_moments
from evalkit.checkpoints.safe_io.stock_modules import attributes_of
from evalkit.checkpoints.weights import Weights, flatten
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.probing import depends_on


class UnusedStatistics(Notice):
    """A warning that is moot once the policy has been given statistics, or told to go without."""


def held_by(models: list[Any], source: object) -> Weights:
    """All that some modules, or their stand-ins, hold."""
    return flatten({name: value for model in models for name, value in attributes_of(model).items()}, source)


def unused_statistics(policy: NetworkPolicy, model: nn.Module) -> list[Notice]:
    """Warnings for those that ``forward`` never reads. Its caller may have applied them, or else a critic."""
    found, space = [], policy.task.observation_space
    with suppress(Exception):  # a live module may hold anything, and what can't be read is no evidence
        found = find_moments(held := held_by([model], "the module"), set())
    size = spaces.flatdim(space) if isinstance(space, spaces.Box) else None
    return [
        UnusedStatistics(
            "normalizer",
            f"The module holds statistics, {listed(list(moments.names))}, that its forward() does not use. If "
            "training applied them before forward(), set policy.normalizer to the checkpoint itself or another file "
            "with them; if not, policy.normalizer=none.",
        )
        for moments in found
        if moments.mean.numel() == size and moments.mean.any()
        if not depends_on(policy, [held.tensors[name] for name in moments.names], math.nan)
    ]
