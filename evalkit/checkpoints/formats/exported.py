"""``torch.export`` archives. torch's loader unpickles and evaluates text, so the graph is read as JSON and run here."""

import io
import json
import operator
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.operators import EXPORT_OPERATORS
from evalkit.checkpoints.safe_io.pickle_allowlist import Storage, strided_tensor
from evalkit.checkpoints.safe_io.unpickle import UntrustedError, load_torch, member_bytes
from evalkit.checkpoints.traced import Graph, Port
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.settings.policy import PolicySettings

Values = dict[str, Any]
Argument = Callable[[Values], Any]

_SCHEMA_VERSION = 8
# Where the device that the graph runs on is kept among its values. No name in a graph has a space.
_DEVICE = "the device"
_DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), start=1)),
    **{6: torch.float16, 7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16},
}
_MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
_ON_SIZES = {
    f"_operator.{name}": getattr(operator, name)
    for name in (
        "add",
        "sub",
        "mul",
        "floordiv",
        "truediv",
        "mod",
        "neg",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "getitem",
    )
}
_CHECKS = ("torch.ops.aten._assert_", "torch.ops.aten.sym_constrain_range")
_WITHOUT_GRADIENTS = "torch.ops.higher_order.wrap_with_set_grad_enabled"
_PLAIN_ARGUMENTS = ("as_int", "as_ints", "as_bool", "as_bools", "as_string", "as_strings")


class _Step(NamedTuple):
    name: str
    function: Callable[..., Any]
    positional: list[Argument]
    keywords: dict[str, Argument]
    outputs: list[Any]


class _Program:
    """A graph as a list of calls to allow-listed operators."""

    def __init__(self, graph: dict[str, Any], source: Path) -> None:
        self.source = source
        self.inputs = [_name(entry) for entry in graph["inputs"]]
        self.outputs = [self._argument(entry) for entry in graph["outputs"]]
        self.steps = [self._step(node) for node in graph["nodes"] if not node["target"].startswith(_CHECKS)]

    def __call__(self, device: torch.device, *inputs: Any) -> list[Any]:
        values: Values = {_DEVICE: device, **dict(zip(self.inputs, inputs, strict=True))}
        for _, function, positional, keywords, outputs in self.steps:
            result = function(*[get(values) for get in positional], **{k: get(values) for k, get in keywords.items()})
            _store(values, outputs[0] if len(outputs) == 1 else outputs, result)
        return [get(values) for get in self.outputs]

    def __deepcopy__(self, memo: Any) -> "_Program":
        return self

    def _step(self, node: dict[str, Any]) -> _Step:
        target, inputs, outputs = node["target"], node["inputs"], [_name(entry) for entry in node["outputs"]]
        if target == _WITHOUT_GRADIENTS:
            inner = _Program(inputs[1]["arg"]["as_graph"]["graph"], self.source)
            given = [self._argument({"as_device": None}), *(self._argument(entry["arg"]) for entry in inputs[2:])]
            flat = outputs[0] if len(outputs) == 1 and isinstance(outputs[0], list) else outputs
            return _Step("no_grad", inner, given, {}, [flat])
        arguments = [(entry["name"], self._argument(entry["arg"])) for entry in inputs]
        if target in _ON_SIZES:
            return _Step(target.partition(".")[2], _ON_SIZES[target], [get for _, get in arguments], {}, outputs)
        name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
        if not target.startswith("torch.ops.aten.") or f"aten::{name}" not in EXPORT_OPERATORS:
            raise UntrustedError.because(self.source, f"uses {target[:200]}, which is not on the allow-list")
        packet = getattr(torch.ops.aten, name)
        if overload not in packet.overloads():
            raise ValueError(f"this torch has no {target}")
        # A model that was exported in training mode plays in eval mode, as a pickled one does.
        keywords = {key: _constant(False) if key in ("train", "training") else get for key, get in arguments}
        return _Step(name, getattr(packet, overload), [], keywords, outputs)

    def _argument(self, entry: dict[str, Any]) -> Argument:
        ((kind, value),) = entry.items()
        if kind in ("as_tensor", "as_name"):
            return operator.itemgetter(value["name"] if kind == "as_tensor" else value)
        if kind in ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"):
            return self._argument(value)
        if kind in ("as_tensors", "as_optional_tensors", "as_sym_ints", "as_sym_floats", "as_sym_bools", "as_floats"):
            wrapper = {"as_tensors": "as_tensor", "as_floats": "as_float"}.get(kind)
            parts = [self._argument({wrapper: part} if wrapper else part) for part in value]
            return lambda values: [get(values) for get in parts]
        if kind == "as_device":
            return operator.itemgetter(_DEVICE)
        if kind in _PLAIN_ARGUMENTS:
            return _constant(value)
        converters: dict[str, Callable[[Any], Any]] = {
            "as_none": lambda _: None,
            "as_float": float,
            "as_scalar_type": _DTYPES.__getitem__,
            "as_memory_format": _MEMORY_FORMATS.__getitem__,
            "as_layout": lambda _: torch.strided,
        }
        if kind not in converters:
            raise UntrustedError.because(self.source, f"has an argument of the kind {kind}, which evalkit cannot check")
        return _constant(converters[kind](value))


def _constant(value: Any) -> Argument:
    return lambda _: value


def _name(entry: dict[str, Any]) -> Any:
    """The name that a value goes by, a list of names, or None for a constant."""
    ((kind, value),) = entry.items()
    if kind == "as_tensors":
        return [part["name"] for part in value]
    return value.get("name", value.get("as_name")) if isinstance(value, dict) else None


def _store(values: Values, names: Any, result: Any) -> None:
    if not isinstance(names, list):
        values[names] = result
    elif names:
        for name, part in zip(names, result, strict=True):
            _store(values, name, part)


class _Exported(Graph):
    """The program with its weights. ``slots`` says what each input is: a weight's position, or a value as it is."""

    def __init__(self, module: dict[str, Any], tensors: dict[str, Tensor], source: Path) -> None:
        super().__init__(*_interface(module), source)
        self.program = _Program(module["graph"], source)
        self.weights = nn.ParameterList()
        self.slots: list[tuple[str, Any]] = []
        for spec, entry in zip(module["signature"]["input_specs"], module["graph"]["inputs"], strict=True):
            ((kind, details),) = spec.items()
            if kind in ("parameter", "buffer", "tensor_constant"):
                self.slots.append(("weight", len(self.weights)))
                self.weights.append(nn.Parameter(tensors[details[f"{kind}_name"]], requires_grad=False))
            elif kind in ("user_input", "constant_input"):
                self.slots.append(("input", None) if "as_tensor" in entry else ("constant", None))
            else:
                raise UntrustedError.because(source, f"has an input of the kind {kind}, which evalkit cannot check")
        kinds = [next(iter(spec)) for spec in module["signature"]["output_specs"]]
        if "buffer_mutation" in kinds:
            raise UntrustedError.because(source, "changes its buffers as it runs, which only torch's own loader does")
        self.returned = [position for position, kind in enumerate(kinds) if kind == "user_output"]
        self.output_names = list(_leaf_names(_tree(module, "out_spec"), ""))

    def run(self, inputs: list[Tensor]) -> Any:
        given = iter(inputs)
        values = [
            self.weights[at] if kind == "weight" else next(given) if kind == "input" else None
            for kind, at in self.slots
        ]
        outputs = self.program(inputs[0].device, *values)
        return dict(zip(self.output_names, (outputs[position] for position in self.returned), strict=True))


class _Trusted(Graph):
    """What torch's own loader makes of the archive. It can't be switched between training and eval mode."""

    def __init__(self, module: dict[str, Any], path: Path) -> None:
        super().__init__(*_interface(module), path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            program = torch.export.load(file)
        self.structure = program.call_spec.in_spec
        self.model = program.module()

    def train(self, mode: bool = True) -> "_Trusted":
        return self

    def run(self, inputs: list[Tensor]) -> Any:
        positional, keywords = self.structure.unflatten(inputs)
        return self.model(*positional, **keywords)


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Read a ``.pt2`` file. Only with ``trust``, and only if it has to, does this call ``torch.export.load``."""
    with archives.open_archive(path, path) as archive, archives.reading(path):
        members = {name.partition("/")[2] or name: name for name in archive.namelist()}
        graphs = [name for key, name in members.items() if key.startswith(("models/", "serialized_exported_program"))]
        if not graphs:
            raise ValueError("it holds no graph; a package that AOTInductor compiled can't be read")
        saved = json.loads(archives.read_member(archive, graphs[0]))
        module = saved["graph_module"]
        try:
            if saved["schema_version"]["major"] != _SCHEMA_VERSION:
                raise UntrustedError.because(path, "is in a version of torch.export's format that evalkit cannot check")
            graph: Graph = _Exported(module, _tensors(archive, members, Path(graphs[0]).stem, path), path)
        except UntrustedError:
            if not settings.trust:
                raise
            graph = _Trusted(module, path)
        return model_checkpoint("export", graph, settings, shared=isinstance(graph, _Trusted))


def _tensors(archive: zipfile.ZipFile, members: dict[str, str], model: str, path: Path) -> dict[str, Tensor]:
    def unpickled(member: str) -> Any:
        data = archives.read_member(archive, members[member])
        return load_torch(io.BytesIO(data), name=path) if data else {}

    tensors: dict[str, Tensor] = {}
    for kind, oldest in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
        config = f"data/{kind}/{model}_{kind}_config.json"
        if config not in members:  # before torch 2.9, each kind was one torch file
            tensors |= unpickled(oldest if oldest in members else f"data/{kind}/{model}{'.pt' * (kind == 'weights')}")
            continue
        for name, entry in json.loads(archives.read_member(archive, members[config]))["config"].items():
            member, meta = f"data/{kind}/{entry['path_name']}", entry["tensor_meta"]
            if entry["use_pickle"]:
                tensors[name] = unpickled(member)
                continue
            size, stride = ([part["as_int"] for part in meta[field]] for field in ("sizes", "strides"))
            storage = Storage(member_bytes(archive, members[member]), _DTYPES[meta["dtype"]])
            tensors[name] = strided_tensor(storage, meta["storage_offset"]["as_int"], size, stride)
    return tensors


def _interface(module: dict[str, Any]) -> tuple[list[Port], list[Port], list[str]]:
    """The graph's inputs, its outputs and the names of its operators."""

    def ports(side: str) -> Iterator[Port]:
        own = (f"user_{side}put", "constant_input")
        specs = [spec[kind] for spec in module["signature"][f"{side}put_specs"] for kind in own if kind in spec]
        for spec, path in zip(specs, _leaf_names(_tree(module, f"{side}_spec"), ""), strict=True):
            if tensor := spec.get("arg", {}).get("as_tensor"):
                meta, key = module["graph"]["tensor_values"][tensor["name"]], path.rpartition(".")[2]
                name = path if side == "out" else tensor["name"] if key.isdigit() else key
                yield Port(name, _DTYPES[meta["dtype"]], tuple(length.get("as_int") for length in meta["sizes"]))

    operators = [node["target"].removeprefix("torch.ops.aten.").split(".")[0] for node in module["graph"]["nodes"]]
    return list(ports("in")), list(ports("out")), operators


def _tree(module: dict[str, Any], which: str) -> dict[str, Any]:
    return json.loads(module["module_call_graph"][0]["signature"][which])[1]


def _leaf_names(tree: dict[str, Any], name: str) -> Iterator[str]:
    """The keys and positions that lead to each leaf of a serialised pytree."""
    if tree["type"] is None:
        yield name or "0"
        return
    is_dict = tree["type"] in ("builtins.dict", "collections.OrderedDict")
    keys = json.loads(tree["context"]) if is_dict else range(len(tree["children_spec"]))
    for key, child in zip(keys, tree["children_spec"], strict=True):
        yield from _leaf_names(child, f"{name}.{key}" if name else str(key))
