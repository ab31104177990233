"""DQN's stack of convolutions, under any names, as one layer of a chain.

A state dict has no strides. These kernels hardly come with any others, and the next layer's width has to confirm them.
"""

from dataclasses import dataclass

from gymnasium import spaces
from torch import Tensor, nn

from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import joined, last_part, parent_of, shared_length
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.layers import ACTIVATIONS

_USUAL_SIZE = (84, 84)
# By kernel size, in order. The network of 2013 has only the first two.
_STRIDES = {8: 4, 4: 2, 3: 1}


@dataclass(frozen=True, eq=False)
class Convolutions(Layer):
    """It is named after its last convolution, and reads ``shape``: frames, height and width."""

    parts: tuple[str, ...]
    shape: tuple[int, int, int]

    def module(self, activation: str = "none") -> nn.Module:
        layers: list[nn.Module] = []
        for name in self.parts:
            own = {last_part(key): part.float() for key, part in self.tensors.items() if parent_of(key) == name}
            outputs, inputs, kernel, _ = own["weight"].shape
            convolution = nn.Conv2d(inputs, outputs, kernel, _STRIDES[kernel], bias="bias" in own, device="meta")
            convolution.load_state_dict(own, assign=True)
            layers += [convolution, ACTIVATIONS[activation]()]
        return nn.Sequential(*layers[:-1], nn.Flatten())

    def same_as(self, other: Layer) -> bool:
        pairs = zip(self.tensors.values(), other.tensors.values(), strict=True)
        return len(self.tensors) == len(other.tensors) and all(own.equal(theirs) for own, theirs in pairs)

    def reads(self) -> str:
        return "{} frames of {} x {}".format(*self.shape)

    def fits(self, space: spaces.Space) -> bool:
        return _frame_size(space, self.shape[0]) == self.shape[1:]


class Frames(nn.Module):
    """Frames as [batch, *shape], whether the environment stacks them first or last."""

    def __init__(self, shape: tuple[int, int, int], divisor: float) -> None:
        super().__init__()
        self.shape, self.divisor = shape, divisor

    def forward(self, observation: Tensor) -> Tensor:
        is_last = observation.shape[1:] == (*self.shape[1:], self.shape[0])
        frames = observation.permute(0, 3, 1, 2) if is_last else observation
        return frames.reshape(len(frames), *self.shape).contiguous().float() / self.divisor


def find_convolutions(weights: Weights, widths: set[int], space: spaces.Space | None) -> list[Convolutions]:
    """The stacks whose output is as wide as one of ``widths``, on the frames of ``space`` or else on the usual ones."""
    kernels = {
        parent_of(name): tensor
        for name, tensor in weights.tensors.items()
        if last_part(name) == "weight" and tensor.dim() == 4 and tensor.is_floating_point() and tensor.numel()
    }
    stacks = []
    for first in [name for name, kernel in kernels.items() if kernel.shape[2:] == (8, 8)]:
        parts, frames = [first], kernels[first].shape[1]
        for side in list(_STRIDES)[1:]:
            onward = [name for name, each in kernels.items() if each.shape[1:] == (len(kernels[parts[-1]]), side, side)]
            if not onward:
                break
            parts.append(max(onward, key=lambda name: shared_length(name, first)))
        fields = (joined(name, field) for name in parts for field in ("weight", "bias"))
        tensors = {name: weights.tensors[name] for name in fields if name in weights.tensors}
        is_whole = all(
            tensor.shape == kernels[parent_of(name)].shape[: tensor.dim()] for name, tensor in tensors.items()
        )
        for size in filter(None, [_frame_size(space, frames), _USUAL_SIZE] * (is_whole and len(parts) > 1)):
            height, width = size
            for side, stride in list(_STRIDES.items())[: len(parts)]:
                height, width = (max(0, (length - side) // stride + 1) for length in (height, width))
            if (outputs := len(kernels[parts[-1]]) * height * width) in widths:
                inputs, origin = frames * size[0] * size[1], weights.origins[joined(first, "weight")]
                common = (parts[-1], "Convolutions", tensors, inputs, outputs, tuple(tensors), origin)
                stacks.append(Convolutions(*common, tuple(parts), (frames, *size)))
                break
    return stacks


def _frame_size(space: spaces.Space | None, frames: int) -> tuple[int, int] | None:
    lengths = [length for length in space.shape if length > 1] if isinstance(space, spaces.Box) else []
    if frames > 1:
        lengths = lengths[1:] if lengths[:1] == [frames] else lengths[:-1] if lengths[-1:] == [frames] else []
    return (lengths[0], lengths[1]) if len(lengths) == 2 else None
