"""Observation statistics that an agent gathers over its whole life."""

import torch
from torch import Tensor

from evalkit.policies.network.recurrent import Recurrent


class Welford(Recurrent):
    """Updates each feature's mean and population standard deviation with an observation, then standardises it.

    A deviation of 0 divides by 1. The memory is the count, the means, and the sums of squared deviations
    (Welford, 1962).

    Attributes:
        frozen: Standardise without updating.
    """

    def __init__(self, size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.sizes, self.dtype = (1, size, size), dtype
        self.frozen = False

    def initial_memory(self) -> Tensor:
        return torch.zeros(sum(self.sizes), dtype=self.dtype)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        count, mean, squares = memory.split_with_sizes(self.sizes, 1)
        values = inputs.reshape(mean.shape).to(self.dtype)
        deviation = values - mean
        if not self.frozen:
            count = count + 1
            mean = mean + deviation / count
            before, deviation = deviation, values - mean
            squares = squares + before * deviation
            memory = torch.cat([count, mean, squares], 1)
        scale = torch.where(squares > 0, (squares / count).sqrt(), 1.0)
        return (deviation / scale).float().reshape(inputs.shape), memory
