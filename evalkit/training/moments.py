"""Running statistics of observations."""

from typing import Any

from gymnasium import spaces
from gymnasium.spaces import Space
from torch import nn

from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys
from evalkit.policies.network.running_moments import BatchMoments

NOT_NORMALIZED = (
    "train.normalize covers a Box observation, or the Box entries of a Dict. Boxes in a Tuple or nested deeper were "
    "left as they are; gymnasium.wrappers.FlattenObservation in env.wrappers brings them in."
)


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
        self.parts = nn.ModuleList(BatchMoments(box.shape) for box in boxes.values())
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
