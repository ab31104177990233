"""The base of the batches whose whole state is a row of numbers for each slot."""

import numpy as np
import torch
from gymnasium.spaces import Space

from evalkit.core.spaces import Array
from evalkit.envs.batched import BatchedEnv, Rows, Step


class ArrayEnv(BatchedEnv):
    """A subclass sets ``variables``: an array for each number of the state, with an element for each slot."""

    variables: list[Array]
    never_waits = True

    def __init__(
        self, spaces: tuple[Space, Space], time_limit: int | None, slots: int, array_device: torch.device | None = None
    ) -> None:
        super().__init__(*spaces, slots, array_device)
        self.time_limit = time_limit or 2**62
        self.elapsed = self.to_array(np.zeros(slots, np.int64))

    def save(self, count: int) -> list[list[np.ndarray]]:
        return [[row] for row in np.stack(self.variables, 1)[:count]]

    def restore(self, rows: list[int], seeds: list[int], steps: list[int], states: list[list[np.ndarray]]) -> None:
        for variable, values in zip(self.variables, np.array([state[0] for state in states]).T, strict=bool(rows)):
            variable[rows] = values
        self.elapsed[rows] = steps

    def _timed(self, rows: Rows, observation: Array, reward: Array, terminated: Array) -> Step:
        self.elapsed[rows] = elapsed = self.elapsed[rows] + 1
        return Step(observation, reward, terminated, elapsed >= self.time_limit)
