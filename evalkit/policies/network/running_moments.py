"""Running means and variances. Each keeps the order and precision of what it must match, bit for bit."""

from typing import Any

import torch
from torch import Tensor, nn

from evalkit.policies.network.normalizers import Standardize
from evalkit.policies.network.recurrent import Recurrent

_EPSILON = 1e-8
ONLINE_CLIP = 10.0


class BatchMoments(nn.Module):
    """Of all the rows that training has seen."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def add(self, rows: Any) -> None:
        """Chan, Golub and LeVeque's rule for joining two samples."""
        values = torch.from_numpy(rows).double()
        self.count += len(values)
        share, mean = len(values) / self.count, values.mean(0)
        shift, variance = mean - self.mean, (values - mean).square().mean(0)
        self.variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift

    def frozen(self) -> Standardize:
        return Standardize(self.mean, (self.variance + _EPSILON).sqrt(), ONLINE_CLIP)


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


class OnlineStandardize(Recurrent):
    """Statistics estimated afresh in each episode, as Gymnasium's NormalizeObservation does, then a clip to +-10.

    The memory is the count, the means and the variances. The steps keep Gymnasium's order and its float32.
    """

    _FIRST_COUNT = 1e-4

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.clip = ONLINE_CLIP

    def initial_memory(self) -> Tensor:
        return torch.cat([torch.zeros(1 + self.size), torch.ones(self.size)])

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        values = inputs.reshape(len(memory), self.size).float()
        steps, mean, variance = memory.split([1, self.size, self.size], dim=1)
        count, total = steps + self._FIRST_COUNT, steps + 1 + self._FIRST_COUNT
        delta = values - mean
        mean = mean + delta / total
        variance = (variance * count + delta * delta * count / total) / total
        normalized = ((values - mean) / (variance + _EPSILON).sqrt()).clamp_(-self.clip, self.clip)
        return normalized.reshape(inputs.shape), torch.cat([steps + 1, mean, variance], 1)
