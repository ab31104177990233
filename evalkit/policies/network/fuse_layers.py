"""Rewrites chains of stock layers into equivalent ones that are faster and treat every row alike."""

from typing import Any

import torch
from torch import Tensor, nn

from evalkit.policies.network.layers import flat_layers

# A row's result depends on where the row starts in memory, unless every row starts on a 16-byte boundary.
_ALIGNED_WIDTH = 4
# A folded tanh is off by up to 6e-8, which the next layer multiplies by its rows' norms. This keeps that near 1e-6.
_MAX_ROW_NORM = 16.0


class Chain(nn.Sequential):
    """Runs its layers without looking for hooks, which for a small batch takes as long as the arithmetic."""

    def forward(self, x: Any) -> Any:
        for layer in self._modules.values():
            x = layer.forward(x)
        return x


class Dense(nn.Module):
    """A linear layer whose input is padded with zeros to an aligned width.

    Args:
        half_tanh: Follow it with tanh(x / 2) / 2. torch's sigmoid is over three times faster than its tanh on the CPU.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, half_tanh: bool) -> None:
        super().__init__()
        self.padding = -weight.shape[1] % _ALIGNED_WIDTH
        self.register_buffer("weight", nn.functional.pad(weight, (0, self.padding)) if self.padding else weight)
        self.register_buffer("bias", bias)
        self.register_buffer("half_", weight.new_tensor(0.5) if half_tanh else None)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, half = self._buffers.values()  # reading them as attributes takes as long as a small product
        assert weight is not None
        x = nn.functional.linear(torch.constant_pad_nd(x, (0, self.padding)) if self.padding else x, weight, bias)
        return x if half is None else x.sigmoid_().sub_(half)


def rewrite(network: nn.Module, fold_tanh: bool) -> nn.Module:
    """Rewrite each ``nn.Sequential`` within ``network``. Layers are replaced, never changed, so weights may be shared.

    Only for networks that evalkit put together: somebody else's module may index its layers or read their weights.

    Args:
        fold_tanh: Between two linear layers, compute tanh as ``Dense`` does, and double their weights to make up.
    """
    if isinstance(network, Chain):
        return network
    if type(network) not in (nn.Sequential, nn.Linear):
        for name, child in list(network.named_children()):
            setattr(network, name, rewrite(child, fold_tanh))
        return network
    layers = list(flat_layers(network))
    folded = {i + 1 for i in range(len(layers) - 2) if fold_tanh and _can_fold(*layers[i : i + 3])}
    chain = Chain()
    for i, layer in enumerate(layers):
        if type(layer) is nn.Linear:
            chain.append(_dense(layer, after_fold=i - 1 in folded, before_fold=i + 1 in folded))
        elif i not in folded:
            chain.append(rewrite(layer, fold_tanh))
    return chain


def _can_fold(first: nn.Module, activation: nn.Module, second: nn.Module) -> bool:
    if not (type(first) is nn.Linear and type(activation) is nn.Tanh and type(second) is nn.Linear):
        return False
    return bool(torch.linalg.vector_norm(second.weight, dim=1).max() <= _MAX_ROW_NORM)


def _dense(layer: nn.Linear, after_fold: bool, before_fold: bool) -> Dense:
    weight, bias = layer.weight.detach().contiguous(), None if layer.bias is None else layer.bias.detach()
    if after_fold:
        weight = 2 * weight
    if before_fold:
        weight, bias = 2 * weight, None if bias is None else 2 * bias
    return Dense(weight, bias, half_tanh=before_fold)
