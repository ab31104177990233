"""Stock layers: building them from names and tensors, and describing them as plain data."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.policies.network.recurrent import RecurrentNetwork

ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "selu": nn.SELU,
    "mish": nn.Mish,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "none": nn.Identity,
}

# The layers that can be stored, and the constructor arguments that each keeps as attributes.
_ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = {
    **dict.fromkeys(ACTIVATIONS.values(), ()),
    nn.ELU: ("alpha",),
    nn.LeakyReLU: ("negative_slope",),
    nn.GELU: ("approximate",),
    nn.Softplus: ("beta", "threshold"),
    nn.Dropout: ("p",),
    nn.Flatten: ("start_dim", "end_dim"),
    nn.Linear: ("in_features", "out_features", "bias"),
    nn.LayerNorm: ("normalized_shape", "eps", "elementwise_affine", "bias"),
    nn.Conv2d: ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias"),
    nn.GRU: ("input_size", "hidden_size", "num_layers", "bias", "batch_first"),
    nn.LSTM: ("input_size", "hidden_size", "num_layers", "bias", "batch_first"),
    nn.RNN: ("input_size", "hidden_size", "num_layers", "nonlinearity", "bias", "batch_first"),
}
_BY_NAME = {cls.__name__: cls for cls in _ARGUMENTS}


class SideBySide(nn.Module):
    """The outputs of two modules that read the same input, joined."""

    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.first(inputs), self.second(inputs)], 1)


def linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """A float32 layer over these tensors, which are not copied if they are float32 already."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().float().contiguous(), requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().float(), requires_grad=False)
    return layer


def flat_layers(network: nn.Module) -> Iterator[nn.Module]:
    """The layers of nested ``nn.Sequential``s in the order they run; any other module is one layer."""
    if type(network) is nn.Sequential:
        for layer in network:
            yield from flat_layers(layer)
    else:
        yield network


def describe_layers(network: nn.Module) -> list[dict[str, Any]]:
    """Each layer of a chain as {"type", "arguments", "weights"}. The inverse of ``build_layers``."""
    parts = (network.before, network.rnn, network.after) if isinstance(network, RecurrentNetwork) else (network,)
    return [_describe(layer) for part in parts for layer in flat_layers(part)]


def build_layers(descriptions: list[Mapping[str, Any]]) -> nn.Module:
    """The network that ``describe_layers`` described. Raises KeyError, TypeError or RuntimeError if it is damaged."""
    layers = [_build(description) for description in descriptions]
    return around_one_rnn(layers) or nn.Sequential(*layers)


def around_one_rnn(layers: list[nn.Module]) -> RecurrentNetwork | None:
    """Layers with one RNN, GRU or LSTM among them can't be called in a row, but say what is meant."""
    recurrent = [(position, layer) for position, layer in enumerate(layers) if isinstance(layer, nn.RNNBase)]
    if len(recurrent) != 1:
        return None
    ((position, rnn),) = recurrent
    return RecurrentNetwork(nn.Sequential(*layers[:position]), rnn, nn.Sequential(*layers[position + 1 :]))


def _describe(layer: nn.Module) -> dict[str, Any]:
    unusual = getattr(layer, "padding_mode", "zeros") != "zeros" or getattr(layer, "bidirectional", False)
    if type(layer) not in _ARGUMENTS or unusual:
        raise InputError(
            f"cannot save a policy that holds {layer!r}",
            f"Give an nn.Sequential of {', '.join(_BY_NAME)}. Any other model runs as policy=module:factory.",
        )
    arguments = {name: getattr(layer, name) for name in _ARGUMENTS[type(layer)]}
    if "bias" in arguments and not isinstance(layer, nn.RNNBase):
        arguments["bias"] = arguments["bias"] is not None
    weights = {name: tensor.detach().cpu().clone() for name, tensor in layer.state_dict().items()}
    return {"type": type(layer).__name__, "arguments": arguments, "weights": weights}


def _build(description: Mapping[str, Any]) -> nn.Module:
    weights = {name: tensor.float() for name, tensor in description["weights"].items()}
    cls = _BY_NAME[description["type"]]
    # On the meta device a layer takes no memory, whatever sizes the file claims, and no random numbers.
    placement = {"device": "meta"} if "bias" in _ARGUMENTS[cls] else {}
    layer = cls(**{name: description["arguments"][name] for name in _ARGUMENTS[cls]}, **placement)
    layer.load_state_dict(weights, assign=True)
    return layer
