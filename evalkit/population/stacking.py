"""Many networks of one architecture as one network, in which each row of the batch has weights of its own."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from evalkit.core.spaces import Array, Tree, map_tree
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.policy import Decision, Memory

# torch's elementwise kernels round differently in the scalar tail that other row counts leave.
ROW_MULTIPLE = 32


def named_tensors(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every parameter and buffer, in the order that ``stack`` takes them. A tied one comes once for each use."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None:
            yield prefix + name, tensor
    for name, child in module._modules.items():
        if child is not None:
            yield from named_tensors(child, f"{prefix}{name}.")


def stack(module: nn.Module, tensors: Iterator[Tensor], alignment: int) -> nn.Module:
    """``module`` over ``tensors``, each of which has an extra first axis for the row.

    ``torch.func`` can run any layer that way, but a call of it costs more than a small network's arithmetic, and it
    has no rule for recurrent layers. So those and linear ones are written out, padded to widths of ``alignment``.
    """
    if type(module) is nn.Linear:
        return _Linear(next(tensors), None if module.bias is None else next(tensors), alignment)
    if type(module) in (nn.RNN, nn.GRU, nn.LSTM):
        return _Recurrence(module, {name: next(tensors) for name, _ in named_tensors(module)}, alignment)
    holds_lists = any(isinstance(child, nn.ParameterList | nn.ParameterDict) for child in module.children())
    if holds_lists or any("." not in name for name, _ in named_tensors(module)):
        return _Mapped(module, {name: next(tensors) for name, _ in named_tensors(module)})
    stacked = copy.copy(module)
    stacked._modules = {
        name: None if child is None else stack(child, tensors, alignment) for name, child in module._modules.items()
    }
    return stacked


class _Linear(nn.Module):
    """A matrix's product depends on where the matrix starts in memory, unless all start on the same boundary."""

    def __init__(self, weight: Tensor, bias: Tensor | None, alignment: int) -> None:
        super().__init__()
        rows, self.width, inputs = weight.shape
        self.padding, extra = (0, -inputs % alignment), (0, -self.width % alignment)
        self.matrices = nn.functional.pad(weight, self.padding + extra).mT
        self.offsets = nn.functional.pad(weight.new_zeros(rows, self.width) if bias is None else bias, extra)[:, None]

    def forward(self, x: Tensor) -> Tensor:
        rows, *between, inputs = x.shape
        padded = torch.constant_pad_nd(x.reshape(rows, -1, inputs), self.padding)
        return torch.baddbmm(self.offsets, padded, self.matrices).narrow(2, 0, self.width).reshape(rows, *between, -1)


class _Recurrence(nn.Module):
    """One step of an RNN, GRU or LSTM, called as torch's own is."""

    def __init__(self, rnn: Any, tensors: dict[str, Tensor], alignment: int) -> None:
        super().__init__()
        self.mode, self.batch_first = rnn.mode, rnn.batch_first
        self.layers = [
            [
                _Linear(tensors[f"weight_{side}_l{n}"], tensors.get(f"bias_{side}_l{n}"), alignment)
                for side in ("ih", "hh")
            ]
            for n in range(rnn.num_layers)
        ]

    def forward(self, sequence: Tensor, state: Any) -> tuple[Tensor, Any]:
        time_axis, is_lstm = int(self.batch_first), self.mode == "LSTM"
        x, hidden, cells = sequence.squeeze(time_axis), [], []
        for n, (read_input, read_hidden) in enumerate(self.layers):
            before = state[0][n] if is_lstm else state[n]
            seen, recalled = read_input(x), read_hidden(before)
            if is_lstm:
                admit, keep, candidate, emit = (seen + recalled).chunk(4, 1)
                cells.append(keep.sigmoid() * state[1][n] + admit.sigmoid() * candidate.tanh())
                x = emit.sigmoid() * cells[-1].tanh()
            elif self.mode == "GRU":
                split = 2 * before.shape[1]
                reset, keep = (seen[:, :split] + recalled[:, :split]).sigmoid().chunk(2, 1)
                candidate = (seen[:, split:] + reset * recalled[:, split:]).tanh()
                x = candidate + keep * (before - candidate)
            else:
                x = (seen + recalled).tanh_() if self.mode == "RNN_TANH" else (seen + recalled).relu_()
            hidden.append(x)
        return x.unsqueeze(time_axis), (torch.stack(hidden), torch.stack(cells)) if is_lstm else torch.stack(hidden)


class _Mapped(nn.Module):
    """Any other module with weights: each row is a batch of one for its own."""

    def __init__(self, module: nn.Module, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.call = partial(vmap(partial(functional_call, module, tie_weights=False)), tensors)

    def forward(self, *inputs: Tree) -> Tree:
        return map_tree(lambda values: values[:, 0], self.call(map_tree(lambda values: values[:, None], inputs)))


class StackedPolicy(NetworkPolicy):
    """Agents that differ only in their network's tensors. Slot i is agent i, which its memory's "agent" tells.

    Call ``load_all`` before a run. An agent that is left out of a step must then stay out: as they become fewer, the
    weights of those that have finished are dropped.

    Args:
        shared: A prepared policy, whose other stages all agents use.
        network: The architecture, as it is before ``prepare``.
        tensors: One [agents, ...] tensor for each of its ``named_tensors``.
    """

    def __init__(
        self, shared: NetworkPolicy, network: nn.Module, tensors: list[Tensor], agents: int, alignment: int
    ) -> None:
        super().__init__(shared.task, network, shared.head, encoder=shared.encoder, normalizer=shared.normalizer)
        self.needs_mask, self.compute_device = shared.needs_mask, shared.compute_device
        self._tensors, self._alignment = tensors, alignment
        self._row_of = torch.zeros(agents, dtype=torch.int64, device=self.compute_device)

    def load_all(self) -> None:
        """Get every agent ready to act."""
        self._load(torch.arange(len(self._row_of), device=self.compute_device))

    def initial_memory(self, slots: int) -> Memory:
        return super().initial_memory(slots) | {"agent": torch.arange(slots, device=self.compute_device)}

    @torch.inference_mode()  # cheaper than no_grad, which tells with so many small operations
    def act(self, observation: Tree, memory: Memory, noise: Array | None = None, mask: Array | None = None) -> Decision:
        return super().act(observation, memory, noise, mask)

    def _load(self, agents: Tensor) -> None:
        self._rows = len(agents) + -len(agents) % ROW_MULTIPLE
        self._row_of[agents] = torch.arange(len(agents), device=agents.device)
        padded = agents[np.arange(self._rows) % len(agents)]
        everyone = self._rows == len(agents) == len(self._row_of)
        tensors = (tensor if everyone else tensor.index_select(0, padded) for tensor in self._tensors)
        self.stacked = stack(self.network, tensors, self._alignment)

    def _network_inputs(self, observation: Tree, memory: Memory) -> tuple[dict[str, Tree], Memory]:
        inputs, memory = super()._network_inputs(observation, memory)
        return inputs | {"agent": memory["agent"]}, memory

    def _run_network(self, inputs: dict[str, Tree]) -> tuple[Tensor, ...]:
        agents = inputs.pop("agent")
        if self._rows > ROW_MULTIPLE and len(agents) <= self._rows // 2:
            self._load(agents)
        if len(agents) == self._rows:
            return self._run_stacked(*inputs.values())
        rows = self._row_of[agents]

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros((self._rows, *values.shape[1:])).index_copy_(0, rows, values)

        return tuple(output.index_select(0, rows) for output in self._run_stacked(*map_tree(spread, inputs).values()))

    def _run_stacked(self, *inputs: Tree) -> tuple[Tensor, ...]:
        outputs = self.stacked(*inputs)
        return outputs if len(inputs) > 1 else (outputs,)
