"""Learns what a whole model's outputs depend on, by running it with other numbers in its tensors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from evalkit.core.spaces import take_rows
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.recurrent import Recurrent
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import sample_observations

_ROWS = 8


@contextmanager
def same_draws(seed: int = 0) -> Iterator[None]:
    """Around a run whose outputs are to be compared with another's."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def other_weights(weights: Iterable[Tensor], change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Swaps their numbers for a while. The memory that they may share with another module is left alone."""
    kept = [(part, part.data) for part in weights]
    try:
        for part, data in kept:
            part.data = change(data)
        yield
    finally:
        for part, data in kept:
            part.data = data


def differ(first: Iterable[Tensor], second: Iterable[Tensor]) -> bool:
    """Whether any two in the same place do."""
    pairs = zip(first, second, strict=True)
    return any(own.shape != other.shape or not torch.allclose(own, other, 0, 0, True) for own, other in pairs)


def depends_on(policy: NetworkPolicy, tensors: list[Tensor], other: float) -> bool:
    """Whether an episode's first output changes if the tensors, which may be views of arrays, hold ``other``."""
    tensors = [part.data for part in tensors if part.is_floating_point() and part.is_contiguous()]
    plain, kept = _first_outputs(policy), [part.clone() for part in tensors]
    try:
        for part in tensors:
            part.fill_(other)
        with suppress(Exception):  # it can only fail over what it reads
            return differ(plain, _first_outputs(policy))
        return True
    finally:
        for part, data in zip(tensors, kept, strict=True):
            part.copy_(data)


def leftover_state(policy: NetworkPolicy, model: nn.Module) -> list[str]:
    """The model's attributes and buffers that a step changes and the next one reads, if they don't start as zeros."""
    before = {name: [part.clone() for part in own] for name, own in _held(model).items() if any(map(torch.any, own))}
    if not before or (hidden := HiddenState(policy.network, policy.source.policy)).has_reset:
        return []
    with same_draws(), hidden.lent():
        policy.network(policy.encoder(sample_observations(policy.task.observation_space, 1)))
        after = _held(model)
        alike = [name for name, own in before.items() if len(after.get(name, ())) == len(own)]
        changed = [name for name in alike if differ(before[name], after[name])]
    held = _held(model)
    return [name for name in changed if depends_on(policy, held[name], 0.0)]


def _held(model: nn.Module) -> dict[str, list[Tensor]]:
    values: dict[str, Any] = dict(model.named_buffers())
    for path, part in model.named_modules():
        own = vars(part).keys() - {"_parameters", "_buffers", "_flat_weights"}
        values |= {f"{path}.{name}".lstrip("."): vars(part)[name] for name in sorted(own)}
    return {
        name: [each for each in tree_leaves(value) if isinstance(each, Tensor) and each.layout == torch.strided]
        for name, value in values.items()
    }


def _first_outputs(policy: NetworkPolicy) -> list[Tensor]:
    network, outputs = policy.network, []
    features = policy.encoder(sample_observations(policy.task.observation_space, _ROWS))
    memory = [network.initial_memory()[None]] if isinstance(network, Recurrent) else []
    hidden = HiddenState(network, policy.source.policy)
    for row in range(_ROWS):
        with same_draws(), hidden.lent():
            outputs.append(tree_leaves(network(take_rows(features, slice(row, row + 1)), *memory))[0].clone())
    return outputs
