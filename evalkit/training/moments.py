"""Running statistics of observations."""

from typing import Any

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys

NOT_NORMALIZED = (
    "train.normalize covers a Box observation, or the Box entries of a Dict. Boxes in a Tuple or nested deeper were "
    "left as they are; gymnasium.wrappers.FlattenObservation in env.wrappers brings them in."
)

_EPSILON = 1e-8
_CLIP = 10.0


class _Moments(nn.Module):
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
        return Standardize(self.mean, (self.variance + _EPSILON).sqrt(), _CLIP)


class ObservationMoments(nn.Module):
    """The mean and variance of every observation so far, for those Boxes that a checkpoint can normalise.

    Attributes:
        misses_boxes: The space has other Boxes.
    """

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.is_dict = isinstance(space, spaces.Dict)
        boxes = {key: part for key, part in self._entries(space).items() if isinstance(part, spaces.Box)}
        self.names = list(boxes)
        self.parts = nn.ModuleList(_Moments(box.shape) for box in boxes.values())
        self.misses_boxes = sum(isinstance(leaf, spaces.Box) for leaf in leaves(space)) > len(boxes)

    def add(self, observations: Tree) -> None:
        """Take in a batch."""
        for name, part in self._by_name().items():
            part.add(self._entries(observations)[name])

    def frozen(self) -> Standardize | StandardizeKeys | None:
        """The normaliser as of now. Before the first batch it only clips."""
        by_name = {name: part.frozen() for name, part in self._by_name().items()}
        return StandardizeKeys(by_name) if self.is_dict and by_name else by_name.get("")

    def _entries(self, tree: Tree) -> Any:
        return tree if self.is_dict else {"": tree}

    def _by_name(self) -> dict[str, Any]:
        return dict(zip(self.names, self.parts, strict=True))
