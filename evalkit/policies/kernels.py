"""Rewrites chains of stock layers into equivalent ones that are faster and treat every row alike."""

from typing import Any

import torch
from torch import Tensor, nn

from evalkit.policies.layers import flat_layers, linear

# A row's result depends on where the row starts in memory, unless every row starts on a 16-byte boundary.
_ALIGNED_WIDTH = 4
# HalfTanh is off by up to 6e-8, which the next layer multiplies by its rows' norms. This keeps that near 1e-6.
_MAX_ROW_NORM = 16.0


class Chain(nn.Sequential):
    """Runs its layers without looking for hooks, which for a small batch takes as long as the arithmetic."""

    def forward(self, x: Any) -> Any:
        for layer in self._modules.values():
            x = layer.forward(x)
        return x


class HalfTanh(nn.Module):
    """tanh(x / 2) / 2, in place. torch's sigmoid is over three times faster than its tanh on the CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sigmoid_().sub_(0.5)


class AlignedLinear(nn.Module):
    """A linear layer whose input is padded with zeros to an aligned width."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.padding = (0, -layer.in_features % _ALIGNED_WIDTH)
        self.layer = linear(nn.functional.pad(layer.weight, self.padding), layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer.forward(torch.constant_pad_nd(x, self.padding))


def rewrite(network: nn.Module) -> nn.Module:
    """Rewrite each ``nn.Sequential`` within ``network``. Layers are replaced, never changed, so weights may be shared.

    Only for networks that evalkit put together: somebody else's module may index its layers or read their weights.
    """
    if isinstance(network, Chain):
        return network
    if type(network) not in (nn.Sequential, nn.Linear):
        for name, child in list(network.named_children()):
            setattr(network, name, rewrite(child))
        return network
    layers = list(flat_layers(network))
    with torch.no_grad():
        for i in range(len(layers) - 2):
            layers[i : i + 3] = _fold_tanh(*layers[i : i + 3])
        return Chain(*(_align(layer) if type(layer) is nn.Linear else rewrite(layer) for layer in layers))


def _fold_tanh(first: nn.Module, activation: nn.Module, second: nn.Module) -> list[nn.Module]:
    if not (type(first) is nn.Linear and type(activation) is nn.Tanh and type(second) is nn.Linear):
        return [first, activation, second]
    if torch.linalg.vector_norm(second.weight, dim=1).max() > _MAX_ROW_NORM:
        return [first, activation, second]
    doubled_bias = None if first.bias is None else 2 * first.bias
    return [linear(2 * first.weight, doubled_bias), HalfTanh(), linear(2 * second.weight, second.bias)]


def _align(layer: nn.Linear) -> nn.Module:
    return AlignedLinear(layer) if layer.in_features % _ALIGNED_WIDTH else layer
