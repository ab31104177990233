"""Stages of a policy that remember something from one step to the next."""

import torch
from torch import Tensor, nn

from evalkit.core.spaces import Tree


class Recurrent(nn.Module):
    """A network or normaliser whose memory the loop keeps, one row for each slot."""

    def initial_memory(self) -> Tensor:
        """One slot's memory at the start of an episode: a flat tensor."""
        raise NotImplementedError

    def forward(self, inputs: Tree, memory: Tensor) -> tuple[Tree, Tensor]:
        """The stage's output, and the memory for the next step. Must not change ``memory`` in place."""
        raise NotImplementedError


class RecurrentNetwork(Recurrent):
    """``before``, then an RNN, GRU or LSTM taken one step at a time from a zero state, then ``after``."""

    def __init__(self, before: nn.Module, rnn: nn.RNNBase, after: nn.Module) -> None:
        super().__init__()
        self.before = before
        self.rnn = rnn
        self.after = after
        self.state_shape = (2 if isinstance(rnn, nn.LSTM) else 1, rnn.num_layers, rnn.hidden_size)

    def initial_memory(self) -> Tensor:
        return torch.zeros(self.state_shape).flatten()

    def forward(self, inputs: Tree, memory: Tensor) -> tuple[Tensor, Tensor]:
        states = memory.unflatten(1, self.state_shape).permute(1, 2, 0, 3).contiguous()
        time_axis = 1 if self.rnn.batch_first else 0
        sequence = self.before(inputs).unsqueeze(time_axis)
        output, state = self.rnn(sequence, states.unbind() if len(states) == 2 else states[0])
        states = torch.stack(state) if isinstance(state, tuple) else state[None]
        return self.after(output.squeeze(time_axis)), states.permute(2, 0, 1, 3).flatten(1)


class RecurrentWithInput(Recurrent):
    """``before``, then a recurrent network, then ``after`` on that network's output followed by its input."""

    def __init__(self, before: nn.Module, inner: Recurrent, after: nn.Module) -> None:
        super().__init__()
        self.before = before
        self.inner = inner
        self.after = after

    def initial_memory(self) -> Tensor:
        return self.inner.initial_memory()

    def forward(self, inputs: Tree, memory: Tensor) -> tuple[Tensor, Tensor]:
        features = self.before(inputs)
        output, memory = self.inner(features, memory)
        return self.after(torch.cat([output, features], 1)), memory
