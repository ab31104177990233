"""LSTM, GRU and plain recurrent layers and cells, each as one layer of a chain."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import nn

from evalkit.checkpoints.formats.state_dict.chains import Chain
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import last_part, parent_of
from evalkit.checkpoints.weights import Weights

# By how many rows the weights have for each unit.
_KINDS: dict[float, Any] = {4: nn.LSTM, 3: nn.GRU, 1: nn.RNN}


@dataclass(frozen=True, eq=False)
class Cell(Layer):
    """Its ``tensors`` are named as those of torch's layers, also where they are a cell's."""

    def module(self, activation: str = "none") -> nn.Module:
        depth = sum(field.startswith("weight_hh") for field in self.tensors)
        rnn = getattr(nn, self.kind)(self.inputs, self.outputs, depth, bias="bias_hh_l0" in self.tensors, device="meta")
        rnn.load_state_dict({field: tensor.float() for field, tensor in self.tensors.items()}, assign=True)
        return rnn


def find_cells(weights: Weights) -> list[Cell]:
    """The complete ones. One that also runs backwards, or has a projection, is none."""
    groups: dict[str, list[str]] = {}
    for name in weights.tensors:
        if re.match(r"(weight|bias)_(ih|hh|hr)", last_part(name)):
            groups.setdefault(parent_of(name), []).append(name)
    cells = []
    for owner, names in groups.items():
        tensors = {re.sub(r"(?<=h)$", "_l0", last_part(name)): weights.tensors[name] for name in names}
        try:
            (rows, inputs), units = tensors["weight_ih_l0"].shape, tensors["weight_hh_l0"].shape[1]
            kind, origin = _KINDS[rows / units].__name__, weights.origins[names[0]]
            cell = Cell(owner, kind, tensors, inputs, units, tuple(names), origin)
            cell.module()  # which checks every name and shape
        except (ArithmeticError, LookupError, RuntimeError, ValueError):
            continue
        cells.append(cell)
    return cells


def with_cell_moved(chain: Chain) -> list[Chain]:
    """The chain, and those with its cell between two other layers: fc1, lstm, fc2 is as usual as fc1, fc2, lstm."""
    cell = next((layer for layer in chain if isinstance(layer, Cell) and layer.inputs == layer.outputs), None)
    rest = [layer for layer in chain if layer is not cell]
    moved = [
        (*rest[:at], cell, *rest[at:])
        for at, (last, layer) in enumerate(pairwise(rest), 1)
        if cell and last.outputs == cell.inputs and not layer.is_norm
        if not (last_part(last.name).isdigit() or last_part(layer.name).isdigit())
    ]
    return list(dict.fromkeys([chain, *moved]))
