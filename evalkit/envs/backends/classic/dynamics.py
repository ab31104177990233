"""What the array form of a classic-control task provides."""

from types import ModuleType
from typing import Any

import numpy as np

from evalkit.core.spaces import Array

State = list[Array]
"""One float64 array for each state variable, with an element for each slot."""


class Dynamics:
    """A task's equations, written once for NumPy and torch (``xp``).

    On NumPy they round exactly as Gymnasium's do, which fixes the order and the precision of every operation.

    Attributes:
        model: Gymnasium's own environment, from which all constants are read.
        draws: How many uniform numbers a reset takes.
    """

    draws: int

    def __init__(self, model: Any) -> None:
        self.model = model

    def supported(self) -> bool:
        """Whether the model's options are ones that these equations cover."""
        return True

    def start(self, uniforms: np.ndarray) -> tuple[State, np.ndarray]:
        """The state and observation after a reset that drew ``uniforms`` [draws, slots]."""
        raise NotImplementedError

    def advance(self, xp: ModuleType, state: State, action: Array) -> tuple[State, Array, Array, Array]:
        """The next state, its observation, the reward, and whether it is terminal."""
        raise NotImplementedError


def between(low: float, high: float, uniforms: np.ndarray) -> np.ndarray:
    """As ``Generator.uniform`` scales its draws."""
    return low + (high - low) * uniforms


def observe(xp: ModuleType, columns: list[Array]) -> Array:
    """The float32 observation [slots, len(columns)]."""
    observation = xp.empty((len(columns[0]), len(columns)), dtype=xp.float32, device=columns[0].device)
    for position, column in enumerate(columns):
        observation[:, position] = column
    return observation


def double(xp: ModuleType, values: Array) -> Array:
    """``values`` as float64."""
    return xp.asarray(values, dtype=xp.float64)
