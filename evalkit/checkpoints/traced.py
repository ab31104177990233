"""What ``torch.export`` and ONNX graphs share: inputs of fixed types and shapes, perhaps of a fixed batch size."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from evalkit._util.errors import InputError
from evalkit.checkpoints.names import words
from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.carrying import STATE_NAME, Carrying
from evalkit.policies.network.outputs import parts_of

_MAX_FIXED_ROWS = 65_536
_MAX_STATE_SIZE = 2**24
_UNNAMED = re.compile(r"(onnx::\w+_|input\.?|args_)?\d+")
_DIRECTIONS = ("in", "out", "input", "output", "prev", "next", "old", "new")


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
        self.inputs, self.outputs = inputs, outputs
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

    def output_at(self, key: str | None) -> str | None:
        """The name of the output that ``policy.key`` gives by name or by position."""
        names = [port.name for port in self.outputs]
        return key if key is None or key in names else {str(at): name for at, name in enumerate(names)}.get(key, key)

    def carrying(self, space: Space, key: str | None) -> Carrying | None:
        """The graph with its recurrent state fed back, if it has inputs beyond the observation that are such."""
        keys = list(space) if isinstance(space, spaces.Dict) else []
        observed = [port for key in keys for port in self.inputs if port.name == key]
        if len(observed) != len(list(leaves(space))):
            unpaired_first = sorted(self.inputs, key=lambda port: _stem(port) in map(_stem, self.outputs))
            observed = unpaired_first[: len(list(leaves(space)))]
        free = [port for port in self.outputs if port.name != key]
        pairs = _paired([port for port in self.inputs if port not in observed], free)
        if not pairs or len(pairs) == len(self.outputs):
            return None

        def call(graph: Any, features: Tree, state: list[Tensor]) -> dict[str, Tensor]:
            given, device = dict(zip(pairs, state, strict=True)), next(leaves(features)).device
            for port, part in zip(observed, leaves(features), strict=True):  # a fixed batch is filled with the one row
                shape = _smallest(port)
                given[port] = part.expand(shape) if part.shape[1:] == shape[1:] else part.reshape(shape)
            ran = parts_of(graph.run([given[port].to(device, port.dtype, copy=True) for port in graph.inputs]))
            outputs = zip(graph.outputs, (part for _, part in ran), strict=True)
            return {port.name: part[0] if is_filled and port not in pairs.values() else part for port, part in outputs}

        is_filled = len(observed[0].shape) > 1 and _smallest(observed[0])[0] > 1
        start = [torch.zeros(_smallest(port), dtype=port.dtype) for port in pairs]
        fed = " and ".join(f"{output.name} as {port.name}" for port, output in pairs.items())
        said = f"the graph gets back {fed}, from zeros in each episode"
        by_shape = [_smallest(port) for port, output in pairs.items() if _stem(port) != _stem(output)]
        rivals = [port.name for port in free if _smallest(port) in by_shape and key is None]
        return Carrying(self, call, start, [port.name for port in pairs.values()], said, rivals)

    def describe(self) -> str:
        """How often each operator occurs."""
        return "graph of " + ", ".join(f"{count} {name}" for name, count in Counter(self.operators).most_common(20))


def _paired(states: list[Port], outputs: list[Port]) -> dict[Port, Port]:
    """The output that each input gets back: the one of its name, or the last ones of its shape in turn. All or none."""
    pairs: dict[Port, Port] = {}
    for port in reversed(states):
        alike = [each for each in outputs if _smallest(each) == _smallest(port) and each not in pairs.values()]
        found = [each for each in alike if _stem(each) == _stem(port)] or (alike if _is_state(port) else [])
        if not found or math.prod(_smallest(port)) > _MAX_STATE_SIZE:
            return {}
        pairs[port] = found[-1]
    return dict(reversed(pairs.items()))


def _stem(port: Port) -> list[str]:
    """What h_in shares with h_out, and hidden with next_hidden."""
    return [word for word in words(port.name) if word not in _DIRECTIONS] or [port.name]


def _is_state(port: Port) -> bool:
    return len(port.shape) == 3 or any(pattern.fullmatch(port.name) for pattern in (STATE_NAME, _UNNAMED))


def _smallest(port: Port) -> tuple[int, ...]:
    return tuple(1 if length is None else length for length in port.shape)


def _fits(tensor: Tensor, wanted: Port) -> bool:
    lengths = zip(tensor.shape, wanted.shape, strict=False)
    return tensor.dim() == len(wanted.shape) and all(fixed in (None, length) for length, fixed in lengths)
