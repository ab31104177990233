"""From a chain's last layer to an action: a second head, spreads and saved action bounds."""

import re
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import InputError, Notice
from evalkit.checkpoints.formats.state_dict.chains import Chain, find_chains
from evalkit.checkpoints.formats.state_dict.layer_orders import Reading, layers_in, network_of, readings_of
from evalkit.checkpoints.formats.state_dict.layouts import Layout, clamped_exp
from evalkit.checkpoints.formats.state_dict.slopes import with_slopes
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import has_word, last_part, role_of, shared_length
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.heads import Beta, Gaussian, Head
from evalkit.policies.network.layers import SideBySide, linear
from evalkit.policies.task import Task
from evalkit.settings.policy import Squash

_LOG_STD = r"log_?(std|sigma)\w*|\w+_log_?std|sigma_param|state_independent_scale"


class ActionsFirst(nn.Module):
    """Reorders an output from [atoms, actions] to [actions, atoms]."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.actions = actions

    def forward(self, output: Tensor) -> Tensor:
        return output.unflatten(1, (-1, self.actions)).transpose(1, 2).flatten(1)


class _MeanAndStd(nn.Module):
    """Splits an output in half. Without ``to_std``, only the means go on."""

    def __init__(self, to_std: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.to_std = to_std

    def forward(self, output: Tensor) -> Tensor:
        mean, spread = output.chunk(2, dim=1)
        return mean if self.to_std is None else torch.cat([mean, self.to_std(spread.contiguous())], 1)


def beside(weights: Weights, chain: Chain, pattern: str) -> Tensor | None:
    """The tensor in the chain's state dict whose own name matches, and whose full name is most like the chain's."""
    names = [
        name
        for name in weights.tensors
        if re.fullmatch(pattern, last_part(name))
        and weights.origins[name] == chain[-1].origin
        and role_of(name) in (role_of(chain[-1].name), "spread")
    ]
    return weights.tensors[max(names, key=lambda name: shared_length(name, chain[-1].name))] if names else None


def beta_heads(chain: Chain, layers: list[Layer]) -> dict[Layer, Layer]:
    """If the chain ends in the alpha of a Beta distribution: each layer of that head, and its like in the beta's."""
    by_name = {layer.name: layer for layer in layers}
    alphas = [layer for layer in layers if "alpha" in layer.name.lower().removeprefix(layer.origin.lower())]
    pairs = {own: by_name.get(own.name.replace("alpha", "beta").replace("Alpha", "Beta"), own) for own in alphas}
    alike = {
        own: other
        for own, other in pairs.items()
        if other is not own and (other.kind, other.inputs, other.outputs) == (own.kind, own.inputs, own.outputs)
    }
    return alike if chain[-1] in alike else {}


def value_stream(reading: Reading, layers: list[Layer], points: int, modules: set[str]) -> Reading | None:
    """A dueling network's other reading. It only matters where a softmax follows the sum of the streams."""
    chain = layers_in(reading)
    spare = [at for at in layers if at.origin == chain[-1].origin and at not in chain and at.kind != "PReLU"]
    heads = [at for at in spare if role_of(at.name) == "critic"] or [at for at in spare if not role_of(at.name)]
    depth = max((shared_length(layer.name, chain[-1].name) for layer in heads), default=0)
    trunk = [layer for layer in chain[:-1] if shared_length(layer.name, chain[-1].name) <= depth]
    streams = [(stream, at) for at in range(len(trunk), -1, -1) for stream in find_chains(heads, chain[at].inputs)]
    # Where the names leave it open, the two streams are equally long.
    for stream, at in sorted(streams, key=lambda pair: len(pair[0]) != len(chain) - pair[1]):
        if stream[-1].outputs == points:
            own = readings_of(stream, [], modules, functional=True)[0]
            return (*reading[: reading.index(chain[at])], *with_slopes(own, layers)[0])
    return None


def forked(first: Reading, second: Reading, activation: str | None) -> nn.Sequential:
    """The network that gives the outputs of two readings side by side, and runs their trunk once."""
    fork = shared_length(first, second)  # type: ignore[arg-type]
    heads = (network_of(reading[fork:], activation) for reading in (first, second))
    return network_of(first[:fork], activation).append(SideBySide(*heads))


def box_head(
    network: nn.Sequential,
    chain: Chain,
    weights: Weights,
    layers: list[Layer],
    layout: Layout,
    task: Task,
    squash: Squash,
) -> Head:
    """The head for Box actions. Appends to ``network`` whatever turns its output into what that head reads."""
    if squash == "beta":
        return Beta(task.action_space)
    if layout.mean_clip:
        network.append(nn.Hardtanh(-layout.mean_clip, layout.mean_clip))
    space = _saved_bounds(weights, chain, task.action_space) if squash == "tanh" else task.action_space
    size, last = spaces.flatdim(space), chain[-1]
    spread = _spread_layer(last, layers) if last.outputs == size else None
    if last.outputs == size and (spread is None or task.deterministic):
        log_std = beside(weights, chain, _LOG_STD)
        if log_std is None and not task.deterministic and beside(weights, chain, r"\w*(std|sigma|var)\w*") is not None:
            raise _cannot_sample(weights)
        return Gaussian(space, squash, log_std if log_std is not None and log_std.numel() in (1, size) else None)
    if task.deterministic:
        network.append(_MeanAndStd(None))
        return Gaussian(space, squash)
    to_std = layout.to_std or (clamped_exp if spread and has_word(spread.name, r"log\w*") else None)
    if to_std is None or (spread and not (spread.tensors.keys() == last.tensors.keys() == {"weight", "bias"})):
        raise _cannot_sample(weights)
    if spread:
        network[-1] = linear(*(torch.cat([last.tensors[part], spread.tensors[part]]) for part in ("weight", "bias")))
    network.append(_MeanAndStd(to_std))
    return Gaussian(space, squash, std_in_output=True)


def _spread_layer(last: Layer, layers: list[Layer]) -> Layer | None:
    alike = (layer for layer in layers if (layer.origin, layer.outputs) == (last.origin, last.outputs))
    spreads = [layer for layer in alike if role_of(layer.name) == "spread" and layer.inputs == last.inputs]
    return max(spreads, key=lambda layer: shared_length(layer.name, last.name), default=None)


def _saved_bounds(weights: Weights, chain: Chain, space: spaces.Space) -> spaces.Space:
    """The action space, with the bounds that the actor scales to if it saved them."""
    scale, bias, low, high = (beside(weights, chain, f"action_{part}") for part in ("scale", "bias", "low", "high"))
    if scale is not None and bias is None and low is None:
        bias = torch.tensor(space.low + space.high).flatten() / 2  # type: ignore[attr-defined]
    if scale is not None and bias is not None and len({scale.numel(), bias.numel()} - {1}) < 2:
        scale, bias = scale.float().flatten(), bias.float().flatten()
        low, high = bias - scale, bias + scale
    elif (most := beside(weights, chain, "max_action")) is not None and low is None:
        low, high = -most.float(), most.float()
    if low is None or high is None:
        return space
    if not ({low.numel(), high.numel()} <= {1, spaces.flatdim(space)} and (low.flatten() <= high.flatten()).all()):
        raise InputError(f"the action bounds in {weights.source} are damaged, or are for other actions")
    lows, highs = (part.detach().float().flatten().expand(spaces.flatdim(space)).numpy() for part in (low, high))
    dtype: Any = space.dtype
    return spaces.Box(lows.astype(dtype).reshape(space.shape), highs.astype(dtype).reshape(space.shape), dtype=dtype)


def unused_scale(weights: Weights, chain: Chain, squash: Squash | None) -> list[Notice]:
    """The warning for a saved factor that this squash has no place for."""
    factors = [
        name
        for name in ("action_scale", "max_action")
        if (part := beside(weights, chain, name)) is not None and (part != 1).any()
    ]
    text = "The saved {} is not applied: it goes with policy.squash=tanh. For any other use of it, play the class."
    return [] if squash == "tanh" else [Notice("unused_weights", text.format(name)) for name in factors[:1]]


def _cannot_sample(weights: Weights) -> InputError:
    return InputError(
        f"{weights.source} does not say how the network's output becomes the spread of its actions",
        "Score the most likely actions, or load it with policy=module:factory and policy.weights.",
        ["deterministic=true"],
    )
