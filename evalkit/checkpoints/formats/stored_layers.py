"""The linear and normalising layers that a state dict's names and shapes show."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from evalkit.checkpoints.names import joined, last_part, parent_of
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.layers import linear

# A noisy layer acts on its means. These are their names in most code, and in Tianshou.
_ALIASES = {"weight_mu": "weight", "bias_mu": "bias", "mu_W": "weight", "mu_bias": "bias"}
_UNUSED = {
    *("weight_sigma", "bias_sigma", "weight_epsilon", "bias_epsilon", "sigma_W", "sigma_bias", "eps_p", "eps_q"),
    "num_batches_tracked",
}
_FIELDS = {"weight", "bias", "running_mean", "running_var"}
_PLAIN_BATCH_NORM = {"running_mean", "running_var", "num_batches_tracked"}


@dataclass(frozen=True, eq=False)
class Layer:
    """One module's tensors. ``names`` are their names in the checkpoint, and ``origin`` the dict that held them."""

    name: str
    kind: str
    tensors: dict[str, Tensor]
    inputs: int
    outputs: int
    names: tuple[str, ...]
    origin: str

    @property
    def is_linear(self) -> bool:
        return self.kind == "Linear"

    @property
    def is_norm(self) -> bool:
        return self.kind in ("LayerNorm", "BatchNorm")

    def reads(self) -> str:
        """Its input, for people."""
        return f"shape ({self.inputs},)"

    def module(self, activation: str = "none") -> nn.Module:
        """A new float32 module in eval mode, over the same tensors where they are float32 already.

        ``activation`` is for a layer that has several parts.
        """
        if self.is_linear:
            return linear(self.tensors["weight"], self.tensors.get("bias"))
        affine = "weight" in self.tensors
        norm = nn.LayerNorm(self.inputs) if self.kind == "LayerNorm" else nn.BatchNorm1d(self.inputs, affine=affine)
        norm.load_state_dict(self.tensors, strict=False)
        return norm.eval()

    def same_as(self, other: "Layer") -> bool:
        """Whether the two hold the same numbers."""
        pairs = ((tensor, other.tensors[field]) for field, tensor in self.tensors.items())
        return self.tensors.keys() == other.tensors.keys() and all(torch.equal(*pair) for pair in pairs)


def find_layers(weights: Weights) -> list[Layer]:
    """The complete layers, in the file's order. Convolutions, recurrent layers and the like are not among them."""
    groups: dict[str, dict[str, str]] = {}
    for name in weights.tensors:
        field = _ALIASES.get(last_part(name), last_part(name))
        if field in _FIELDS or field in _UNUSED:
            groups.setdefault(parent_of(name), {})[field] = name
    return [layer for name, fields in groups.items() if (layer := _layer(name, fields, weights))]


def incomplete_layers(weights: Weights, layers: list[Layer]) -> list[str]:
    """What is wrong with each module that has a bias, but is neither a complete layer nor a convolution."""
    whole = {name for layer in layers for name in layer.names}
    problems = []
    for name, bias in weights.tensors.items():
        if last_part(name) == "bias" and name not in whole:
            partner = joined(parent_of(name), "weight")
            weight = weights.tensors.get(partner)
            if weight is None and len(weights.under(parent_of(name))) == 1:
                problems.append(f"{partner} is missing")
            elif weight is not None and weight.dim() <= 2:
                problems.append(f"{partner}, of shape {tuple(weight.shape)}, doesn't go with a bias of {bias.numel()}")
    return problems


def _layer(name: str, fields: dict[str, str], weights: Weights) -> Layer | None:
    tensors = {field: weights.tensors[stored] for field, stored in fields.items() if field in _FIELDS}
    first = tensors.get("weight", tensors.get("running_mean"))
    if first is None or not all(part.is_floating_point() and part.dim() and part.numel() for part in tensors.values()):
        return None
    if any(part.shape != first.shape[:1] for part in tensors.values() if part is not first):
        return None
    if first.dim() == 2 and tensors.keys() <= {"weight", "bias"}:
        kind = "Linear"
    elif first.dim() == 1 and tensors.keys() == {"weight", "bias"}:
        kind = "LayerNorm"
    elif first.dim() == 1 and (tensors.keys() == _FIELDS or fields.keys() == _PLAIN_BATCH_NORM):
        kind = "BatchNorm"
    else:
        return None
    names = tuple(fields.values())
    return Layer(name, kind, tensors, first.shape[-1], len(first), names, weights.origins[names[0]])
