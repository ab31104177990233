"""What ``torch.export`` and ONNX graphs share: inputs of fixed types and shapes, perhaps of a fixed batch size."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, leaves

_MAX_FIXED_ROWS = 65_536


class Port(NamedTuple):
    """One input or output. None in ``shape`` is a length that may vary."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.name} [{', '.join('any' if length is None else str(length) for length in self.shape)}]"


class Graph(nn.Module):
    """Feeds features to a graph. A graph whose input has one axis was exported for one observation, with no batch."""

    casts_inputs = True

    def __init__(self, inputs: list[Port], outputs: list[Port], operators: list[str], source: object) -> None:
        super().__init__()
        if not inputs:
            raise InputError(f"{source} has no input for the observation", "Export it with an example observation.")
        self.inputs = inputs
        self.gives = " and ".join(map(str, outputs))
        self.operators = operators
        first = inputs[0].shape
        if first[:1] and first[0] is not None and not 0 < first[0] <= _MAX_FIXED_ROWS:
            raise InputError(f"{source} reads {inputs[0]}, and a batch may have 1 to {_MAX_FIXED_ROWS:,} rows")
        self.unbatched = len(first) < 2 and first != (None,) and inputs[0].dtype.is_floating_point
        self.fixed_rows = 1 if self.unbatched or not first else first[0]
        if self.fixed_rows is not None:
            # A row's result may depend on its place in the batch. One row, repeated to fill it, is always alike.
            self.batch_sizes = tuple(sorted({1, self.fixed_rows}))

    def run(self, inputs: list[Tensor]) -> Any:
        """The graph's outputs, for one tensor for each of ``self.inputs``."""
        raise NotImplementedError

    def forward(self, features: Tree) -> Any:
        given = list(leaves(features))
        if isinstance(features, Mapping) and all(wanted.name in features for wanted in self.inputs):
            given = [features[wanted.name] for wanted in self.inputs]
        rows = len(given[0])
        if self.unbatched:
            given = [part[0] for part in given]
        elif rows == 1 and self.fixed_rows:
            given = [part.repeat_interleave(self.fixed_rows, 0) for part in given]
        if len(given) != len(self.inputs) or not all(map(_fits, given, self.inputs)):
            offered = " and ".join(str(tuple(part.shape[1:])) for part in leaves(features))
            raise ValueError(
                f"the graph reads {' and '.join(map(str, self.inputs))}, but an observation has shape {offered}"
            )
        outputs = self.run([part.to(wanted.dtype) for part, wanted in zip(given, self.inputs, strict=True)])
        if self.unbatched or self.fixed_rows in (None, rows):
            return outputs
        return tree_map_only(Tensor, lambda part: part[:1] if part.shape[:1] == (self.fixed_rows,) else part, outputs)

    def describe(self) -> str:
        """How often each operator occurs."""
        return "graph of " + ", ".join(f"{count} {name}" for name, count in Counter(self.operators).most_common(20))


def _fits(tensor: Tensor, wanted: Port) -> bool:
    lengths = zip(tensor.shape, wanted.shape, strict=False)
    return tensor.dim() == len(wanted.shape) and all(fixed in (None, length) for length, fixed in lengths)
