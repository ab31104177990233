"""Wires up a Sequential or Functional model from its config, as Keras 2 or 3 wrote it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evalkit.checkpoints.formats.keras.files import Saved
from evalkit.checkpoints.formats.keras.layers import OPERATIONS, Options, UnknownError, constant, is_stock, modules_of
from evalkit.checkpoints.formats.libraries.stages import Apply

MODELS = ("Sequential", "Functional", "Model")

Way = list[tuple[str, str, int]]


class _Output(NamedTuple):
    """The output of the layer with this name."""

    layer: str


class Graph(nn.Module):
    """Runs each step on the outputs of its sources. It gives several outputs by their layers' names."""

    def __init__(
        self, inputs: dict[str, Any], steps: dict[str, tuple[nn.Module, list[str]]], outputs: list[str]
    ) -> None:
        super().__init__()
        self.shapes, self.outputs = inputs, outputs
        self.sources = {name: sources for name, (_, sources) in steps.items()}
        self.steps = nn.ModuleList(step for step, _ in steps.values())

    def forward(self, *given: Any) -> Any:
        parts = [given[0][name] for name in self.shapes] if isinstance(given[0], dict) else given
        values = {name: _fitted(part, shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}
        for (name, sources), step in zip(self.sources.items(), self.steps, strict=True):
            values[name] = step(*(values[source] for source in sources))
        outputs = {name: values[name] for name in self.outputs}
        return outputs if len(outputs) > 1 else values[self.outputs[0]]


def _fitted(x: Tensor, shape: Sequence[Any] | None) -> Tensor:
    """Only axes of length 1 are added or dropped, and a vector takes anything of its size: no axes change places."""
    if shape is None or None in shape:
        return x.float()
    own, wanted = ([length for length in each if length != 1] for each in (x.shape[1:], shape))
    if own != wanted and wanted != [math.prod(own)]:
        raise ValueError(f"the model reads shape {tuple(shape)}")
    return x.float().reshape(len(x), *shape)


def model_of(model: Options, saved: Saved, way: Way) -> Graph:
    """Raises UnknownError for what is not implemented, and any other error for a config that makes no sense."""
    config = model["config"]
    layers = config if isinstance(config, list) else config["layers"]
    steps: dict[str, tuple[nn.Module, list[str]]] = {}
    inputs: dict[str, Any] = {}
    seen: Counter[str] = Counter()
    name = ""
    for layer in layers:
        kind, options = layer["class_name"], layer["config"]
        previous, name = name, layer.get("name") or options["name"]
        shape = options.get("batch_shape") or options.get("batch_input_shape") if isinstance(options, dict) else None
        shape = shape["items"] if isinstance(shape, dict) else shape
        if kind == "InputLayer" or (model["class_name"] == "Sequential" and not previous):
            inputs[name if kind == "InputLayer" else previous] = shape and shape[1:]
        if kind == "InputLayer":
            continue
        arguments, keywords = ([_Output(previous)], {}) if model["class_name"] == "Sequential" else _call_of(layer)
        sources = [each.layer for each in _flat([arguments, list(keywords.values())]) if isinstance(each, _Output)]
        if operation := _operation_of(layer):
            step = _operation(operation, layer, arguments, keywords)
        else:
            if len(sources) != len(list(_flat(arguments))):
                raise UnknownError(f"a layer that is called with more than other layers' outputs, {name}")
            step = _layer(layer, saved, [*way, (name, kind, seen[kind])], keywords)
            seen[kind] += 1
        steps[name] = step, sources
    outputs = [name] if model["class_name"] == "Sequential" else _names_in(config["output_layers"])
    order = list(TopologicalSorter({name: sources for name, (_, sources) in steps.items()}).static_order())
    needed = set(outputs)  # some scripts add inputs that only their loss reads
    for each in reversed(order):
        needed.update(steps[each][1] if each in needed and each in steps else ())
    if not needed <= {*inputs, *steps}:
        raise ValueError("a layer reads one that does not exist")
    names = list(inputs) if model["class_name"] == "Sequential" else _names_in(config["input_layers"])
    used = {each: inputs[each] for each in names if each in needed or way}
    return Graph(used, {each: steps[each] for each in order if each in needed and each in steps}, outputs)


def _layer(layer: Options, saved: Saved, way: Way, keywords: Options) -> nn.Module:
    if not is_stock(layer):
        raise UnknownError(f"a layer of the class {layer['module']}.{layer['class_name']}")
    if keywords.get("training"):
        raise UnknownError(f"a layer that is always called with training=True, {way[-1][0]}")
    if layer["class_name"] not in MODELS:
        modules = modules_of(layer["class_name"], layer["config"], saved.take(way))
        return modules[0] if len(modules) == 1 else nn.Sequential(*modules)
    inner = model_of(layer, saved, way)
    if len(inner.outputs) > 1:
        raise UnknownError("an inner model with several outputs")
    return inner


def _call_of(layer: Options) -> tuple[list[Any], Options]:
    """The arguments that the layer is called with."""
    if len(layer["inbound_nodes"]) != 1:
        raise UnknownError(f"a layer that is called more than once, {layer['name']}")
    [call] = layer["inbound_nodes"]
    if isinstance(call, dict):
        return _value(call["args"]), {name: _value(value) for name, value in call["kwargs"].items()}
    parts = list(_flat([call], is_leaf=lambda each: bool(each) and isinstance(each[0], str)))
    arguments = [part[2] if part[0] == "_CONSTANT_VALUE" else _Output(part[0]) for part in parts]
    return arguments, {name: _value(value) for name, value in (parts[0][3] if len(parts[0]) > 3 else {}).items()}


def _value(saved: Any) -> Any:
    if isinstance(saved, dict) and saved["class_name"] == "__keras_tensor__":
        return _Output(saved["config"]["keras_history"][0])
    if isinstance(saved, dict):
        return _value(saved.get("items") or saved["config"]["value"])
    if isinstance(saved, list):
        return _Output(saved[0]) if saved and isinstance(saved[0], str) else [_value(part) for part in saved]
    return saved


def _flat(values: list[Any], is_leaf: Any = lambda each: False) -> Iterator[Any]:
    for value in values:
        yield from _flat(value, is_leaf) if isinstance(value, list) and not is_leaf(value) else [value]


def _names_in(ends: Any) -> list[str]:
    return [each.layer for each in _flat([_value(list(ends.values()) if isinstance(ends, dict) else ends)])]


def _operation_of(layer: Options) -> str | None:
    if layer["class_name"] == "TFOpLambda":
        return str(layer["config"]["function"]).rpartition(".")[2]
    if layer["class_name"] == "TensorFlowOpLayer":
        return str(layer["config"]["node_def"]["op"])
    # Keras 3's .h5 names no modules, and its operation Multiply is told from that layer by its options.
    is_bare = "module" not in layer and "inbound_nodes" in layer and "trainable" not in layer["config"]
    is_own = str(layer.get("module")).startswith("keras.src.ops") or (is_bare and layer["class_name"] not in MODELS)
    return str(layer["class_name"]) if is_own else None


def _operation(name: str, layer: Options, arguments: list[Any], keywords: Options) -> nn.Module:
    if name.lower() not in OPERATIONS:
        raise UnknownError(f"the operation {name}")
    function, options = OPERATIONS[name.lower()], layer["config"]
    if layer["class_name"] == "TensorFlowOpLayer":
        for at, value in sorted(options["constants"].items()):
            arguments.insert(int(at), value)
        keywords = {"keepdims": options["node_def"]["attr"]["keep_dims"].get("b", False)} if name == "Mean" else {}
    elif layer["class_name"] != "TFOpLambda":
        keywords = keywords | {key: _value(value) for key, value in options.items() if key != "dtype"}
    keywords = {key: value for key, value in keywords.items() if key != "name"}
    return Apply(partial(_call, function, name.lower().endswith("mean"), arguments, keywords))


def _call(function: Any, takes_axes: bool, arguments: list[Any], keywords: Options, *outputs: Tensor) -> Tensor:
    waiting = iter(outputs)

    def given(value: Any) -> Any:
        if isinstance(value, _Output):
            return next(waiting)
        return constant(value).to(outputs[0].device) if isinstance(value, list) and not takes_axes else value

    positional = [given(value) for value in arguments]  # first, as in the sources
    return torch.as_tensor(function(*positional, **{key: given(value) for key, value in keywords.items()}))
