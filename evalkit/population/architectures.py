"""Tells which agents have one architecture, and tries out whether they can run as one batch."""

import copy
import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit.core.spaces import Tree, map_tree, take_rows
from evalkit.policies.network.batching import same_bits
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import sample_observations
from evalkit.population.stacking import ROW_MULTIPLE, StackedPolicy, named_tensors

# A stack has at least ROW_MULTIPLE rows, which a few large agents would pay dearly for.
MAX_STACKED_WEIGHTS = 100_000
# 16 bytes do for most BLAS kernels, and 64 for those of AVX-512.
_ALIGNMENTS = (4, 16)
_BOOKKEEPING = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs", "_flat_weights_names", "_all_weights"}
_SIMPLE = (int, float, str, type(None), type, torch.dtype, np.generic, FunctionType, BuiltinFunctionType)

ROUNDING_VARIES = (
    "Some agents have layers whose batched arithmetic rounds differently from row to row, so their fitness may depend "
    "on their place in the population."
)


class _OpaqueError(Exception):
    """A module holds something that can't be compared with another's."""


def module_key(module: nn.Module) -> Hashable | None:
    """Equal for modules that differ only in the values of their tensors. None if that can't be told."""
    try:
        return _describe(module)
    except _OpaqueError:
        return None


def policy_key(policy: NetworkPolicy) -> Hashable | None:
    """Likewise for policies, which may differ only in their network's tensors."""
    others = [stage for stage in (policy.normalizer, policy.encoder, policy.head) if stage is not None]
    keys = tuple(map(module_key, (policy.network, *others)))
    values = [
        tensor.detach().cpu().numpy().tobytes()
        for stage in others
        for name, tensor in named_tensors(stage)
        if policy.samples or not name.endswith("log_std")
    ]
    return None if None in keys else (keys, tuple(values), policy.needs_mask)


def _describe(module: nn.Module) -> Hashable:
    if module._forward_hooks or module._forward_pre_hooks:
        raise _OpaqueError
    tensors = (*module._parameters.items(), *module._buffers.items())
    return (
        type(module),
        *[(name, _frozen(value)) for name, value in vars(module).items() if name not in _BOOKKEEPING],
        *[(name, tensor.shape, tensor.dtype) for name, tensor in tensors if tensor is not None],
        *[(name, _describe(child)) for name, child in module._modules.items() if child is not None],
    )


def _frozen(value: Any) -> Hashable:
    if isinstance(value, _SIMPLE):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, dict):
        return _frozen(list(value.items()))
    if isinstance(value, Space):
        return repr(value)
    raise _OpaqueError


@dataclass(frozen=True, eq=False)
class Architecture:
    """A way to run like agents as one batch. Its fields are as for ``StackedPolicy``.

    Attributes:
        exact: An agent's outputs are the same, bit for bit, in any row of any batch.
    """

    shared: NetworkPolicy
    network: nn.Module
    alignment: int
    exact: bool = True

    def policy(self, tensors: list[Tensor], agents: int) -> StackedPolicy:
        """The policy of ``agents`` whose tensors are these."""
        placed = [tensor.detach().to(self.shared.compute_device) for tensor in tensors]
        return StackedPolicy(self.shared, self.network, placed, agents, self.alignment)


def find_architecture(prepared: NetworkPolicy, network: nn.Module) -> Architecture | None:
    """How to stack ``network``, a second one of the ``prepared`` policy's. None if it must run alone.

    Agents with random weights decide: stacked, they must act as each does alone.
    """
    weights = sum(tensor.numel() for _, tensor in named_tensors(network))
    fixed_sizes: tuple[int, ...] = getattr(network, "batch_sizes", ())
    if prepared.uses_global_rng or prepared.keeps_state or fixed_sizes or weights > MAX_STACKED_WEIGHTS:
        return None
    network = network.eval().to(prepared.compute_device)
    count, generator = 3 * ROW_MULTIPLE, torch.Generator().manual_seed(0)
    tensors = _random_tensors(network, count, generator)
    observations = map_tree(prepared._tensor, sample_observations(prepared.task.observation_space, count))
    steps = [take_rows(observations, torch.randperm(count, generator=generator)) for _ in range(3)]
    some = torch.randperm(count, generator=generator)[:ROW_MULTIPLE]

    def outputs(alignment: int, rows: Any) -> Tensor:
        agents = len(torch.arange(count)[rows])
        policy = Architecture(prepared, network, alignment).policy([tensor[rows] for tensor in tensors], agents)
        policy.load_all()
        return _outputs(policy, [take_rows(step, rows) for step in steps], agents)

    # A module may do what no stack can, such as read a layer's weight. torch.func warns where it would only loop.
    with suppress(Exception), warnings.catch_warnings(action="error"):
        alone = _outputs(_last_agent(prepared, network, tensors), [take_rows(s, slice(-1, None)) for s in steps], 1)
        if not torch.allclose(outputs(_ALIGNMENTS[0], slice(None))[-1:], alone, rtol=1e-3, atol=1e-4):
            return None
        for alignment in _ALIGNMENTS:
            if same_bits(outputs(alignment, slice(None))[some], outputs(alignment, some)):
                return Architecture(prepared, network, alignment)
        return Architecture(prepared, network, _ALIGNMENTS[0], exact=False)
    return None


def _random_tensors(network: nn.Module, count: int, generator: torch.Generator) -> list[Tensor]:
    drawn = {
        id(parameter): torch.randn(count, *parameter.shape, generator=generator).to(parameter)
        * (parameter.shape[1:].numel() or 1) ** -0.5
        for parameter in network.parameters()
    }
    return [drawn.get(id(tensor), tensor.expand(count, *tensor.shape)) for _, tensor in named_tensors(network)]


def _last_agent(shared: NetworkPolicy, network: nn.Module, tensors: list[Tensor]) -> NetworkPolicy:
    own = copy.deepcopy(network)
    for (_, tensor), values in zip(named_tensors(own), tensors, strict=True):
        tensor.copy_(values[-1])
    policy = NetworkPolicy(shared.task, own, shared.head, encoder=shared.encoder, normalizer=shared.normalizer)
    policy.compute_device = shared.compute_device
    return policy


def _outputs(policy: NetworkPolicy, steps: list[Tree], rows: int) -> Tensor:
    memory, noise, outputs = policy.initial_memory(rows), np.full((rows, policy.noise_size), 0.5), []
    for observation in steps:
        _, memory, output, _ = policy.act(observation, memory, noise)
        assert output is not None
        outputs.append(output)
    return torch.cat(outputs, 1)
