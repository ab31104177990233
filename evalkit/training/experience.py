"""A batch as the updates read it."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Experience:
    """Tensors on the training device, episodes one after another.

    Attributes:
        features, draws, reward: A row for each step.
        lengths, terminated, final_features: A row for each episode.
    """

    features: Tensor
    draws: tuple[Tensor, ...]
    reward: Tensor
    lengths: Tensor
    terminated: Tensor
    final_features: Tensor

    def at_last_steps(self, values: Tensor) -> Tensor:
        """A column that has each episode's value at its last step, and zeros elsewhere."""
        column = values.new_zeros(len(self.reward))
        column[self.lengths.cumsum(0) - 1] = values
        return column
