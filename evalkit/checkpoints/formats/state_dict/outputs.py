"""From a chain's last layer to an action: return distributions, spreads and saved action bounds."""

import re
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.state_dict.chains import Chain
from evalkit.checkpoints.formats.state_dict.layouts import Layout, clamped_exp
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import has_word, last_part, role_of, shared_length
from evalkit.checkpoints.weights import Weights
from evalkit.policies.network.heads import Gaussian, Head
from evalkit.policies.network.layers import linear
from evalkit.policies.task import Task
from evalkit.settings.policy import Squash

_LOG_STD = r"log_?(std|sigma)\w*|\w+_log_?std|sigma_param|state_independent_scale"


class ExpectedReturn(nn.Module):
    """Q-values from a distribution for each action: logits over ``atoms``, or quantiles if there are none.

    Args:
        value: The state's share of a dueling network, as a network of its own.
    """

    atoms: Tensor | None

    def __init__(self, network: nn.Module, actions: int, atoms: Tensor | None, value: nn.Module | None = None) -> None:
        super().__init__()
        self.network = network
        self.actions = actions
        self.value = value
        self.register_buffer("atoms", None if atoms is None else atoms.detach().float().flatten())

    def forward(self, features: Tensor) -> Tensor:
        output = self.network(features).unflatten(1, (self.actions, -1))
        if self.value is not None:
            output = output - output.mean(1, keepdim=True) + self.value(features)[:, None]
        return output.mean(2) if self.atoms is None else (output.softmax(2) * self.atoms).sum(2)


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
    if scale is not None and bias is not None and scale.shape == bias.shape:
        low, high = bias.float() - scale.float(), bias.float() + scale.float()
    if low is None or high is None:
        return space
    if not ({low.numel(), high.numel()} <= {1, spaces.flatdim(space)} and (low.flatten() <= high.flatten()).all()):
        raise InputError(f"the action bounds in {weights.source} are damaged, or are for other actions")
    lows, highs = (part.detach().float().flatten().expand(spaces.flatdim(space)).numpy() for part in (low, high))
    dtype: Any = space.dtype
    return spaces.Box(lows.astype(dtype).reshape(space.shape), highs.astype(dtype).reshape(space.shape), dtype=dtype)


def _cannot_sample(weights: Weights) -> InputError:
    return InputError(
        f"{weights.source} does not say how the network's output becomes the spread of its actions",
        "Score the most likely actions, or load it with policy=module:factory and policy.weights.",
        ["deterministic=true"],
    )
