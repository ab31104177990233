"""Notices inputs that never varied in training, by the policy's statistics, and that do in play."""

from typing import Any

import numpy as np

from evalkit._util.errors import Notice
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys
from evalkit.policies.policy import Policy
from evalkit.rollout.observers import Transition

# Running statistics start from a variance of 1 and add an epsilon, so that of a constant is small, but not 0.
_NEARLY_CONSTANT = 5e-3
_FAR = 100


class ConstantInputs:
    """An observer of the observation, or of its entry ``key``."""

    def __init__(self, normalizer: Standardize, key: str | None) -> None:
        mean, scale = np.broadcast_arrays(normalizer.mean.cpu().numpy(), normalizer.scale.abs().cpu().numpy())
        self._key, self._shape = key, mean.shape
        self.which = np.flatnonzero(scale <= _NEARLY_CONSTANT * np.maximum(1, np.abs(mean)))[: mean.size * mean.ndim]
        self._mean, self._reach = mean.ravel()[self.which], _FAR * scale.ravel()[self.which]
        self.have_varied = False
        self.warning = Notice(
            "unseen_inputs",
            f"{len(self.which):,} of the {mean.size:,} inputs{f' in {key}' if key else ''} were constant in training, "
            "by the policy's statistics, and some of them varied here. The policy never learned what to do with them, "
            "so check the environment's version and arguments. MuJoCo's contact forces were always 0 in v2 and v3.",
        )

    def observe(self, transition: Transition) -> None:
        values = transition.observation if self._key is None else transition.observation[self._key]
        if not self.have_varied and values.shape[1:] == self._shape:
            self.have_varied = bool(
                (np.abs(values.reshape(len(values), -1)[:, self.which] - self._mean) > self._reach).any()
            )


def constant_inputs(policy: Policy) -> list[ConstantInputs]:
    """An observer for each part of the observation that has such inputs."""
    normalizer = getattr(policy, "normalizer", None)
    normalizer = getattr(normalizer, "normalizer", normalizer)  # that of a frame stack is within another
    parts: dict[Any, Any] = {None: normalizer}
    if isinstance(normalizer, StandardizeKeys):
        parts = dict(zip(normalizer.positions, normalizer.parts, strict=True))
    found = [ConstantInputs(part, key) for key, part in parts.items() if isinstance(part, Standardize)]
    return [each for each in found if len(each.which)]
