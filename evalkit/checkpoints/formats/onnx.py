"""ONNX models, run by onnxruntime on the CPU."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.imports import import_extra
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.unpickle import UntrustedError
from evalkit.checkpoints.traced import Graph, Port
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.settings.policy import PolicySettings

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_ONLY_FATAL_MESSAGES = 4


class _Session(Graph):
    def __init__(self, session: Any, operators: list[str], weights_behind: dict[str, set[str]], source: Path) -> None:
        outputs = [_port(entry, source) for entry in session.get_outputs() if entry.type.startswith("tensor")]
        super().__init__([_port(entry, source) for entry in session.get_inputs()], outputs, operators, source)
        self.session, self.weights_behind = session, weights_behind
        self.output_names = [port.name for port in outputs]

    def run(self, inputs: list[Tensor]) -> dict[str, Tensor]:
        feed = {wanted.name: part.cpu().contiguous().numpy() for wanted, part in zip(self.inputs, inputs, strict=True)}
        outputs = zip(self.output_names, self.session.run(self.output_names, feed), strict=True)
        return {name: torch.from_numpy(array).to(inputs[0].device) for name, array in outputs}

    def __deepcopy__(self, memo: Any) -> "_Session":
        return self  # it keeps no state, and a session can't be copied


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Check the model's domains and external data, unless it is trusted, and start a session for it."""
    onnx = import_extra("onnx", "onnx", "reading ONNX files")
    with archives.reading(path):
        model = onnx.load_model_from_string(path.read_bytes())
        parts = list(_messages(model))
        nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
        tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
        local = {(function.domain, function.name) for function in model.functions}
        foreign = {node.domain for node in nodes if (node.domain, node.op_type) not in local} - _STANDARD_DOMAINS
        if foreign and not settings.trust:
            raise UntrustedError.because(path, f"uses operators from {listed(sorted(foreign))}, no standard domain")
        locations = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
        side_files = tuple(_external_file(path, location, settings.trust) for location in sorted(locations))
        parameters = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
        operators = [str(node.op_type) for node in model.graph.node]
        behind = {output.name: _weights_behind(output.name, model.graph) for output in model.graph.output}
        del model, parts, nodes, tensors  # onnxruntime is about to read the weights again
        graph = _Session(_start_session(path), operators, behind, path)
    return replace(model_checkpoint("onnx", graph, settings), parameters=parameters, side_files=side_files)


def _weights_behind(output: str, graph: Any) -> set[str]:
    needed = {output}
    for node in reversed(graph.node):  # they are stored in the order in which they run
        needed.update(() if needed.isdisjoint(node.output) else node.input)
    return needed & {tensor.name for tensor in graph.initializer}


def _messages(message: Any) -> Iterator[Any]:
    """Every protobuf message within this one, so that no subgraph, function or attribute is overlooked."""
    yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _messages(part)


def _external_file(path: Path, location: str, trust: bool) -> Path:
    file = path.parent / location
    inside = file.resolve().is_relative_to(path.parent.resolve()) or _in_one_cache(path, file)
    if not trust and (not inside or Path(location).is_absolute() or ".." in Path(location).parts):
        hint = "Put the weights beside the model, or export it with external_data=False."
        raise InputError(f"{path} keeps its weights in {location}, outside its own folder", hint)
    if not file.is_file():
        raise InputError(f"{path} keeps its weights in {location}, which is missing", "Put that file beside it.")
    return file


def _in_one_cache(path: Path, file: Path) -> bool:
    """A download cache links both files into a repository's blobs, and from there perhaps into those that all share."""
    if file.resolve().parent == path.resolve().parent:
        return True
    own, other = (
        (each.parent / each.readlink()).parent.resolve() if each.is_symlink() else None for each in (path, file)
    )
    return own is not None and own == other and file.resolve().is_relative_to(own.parent.parent / "blobs")


@contextmanager
def _without_telemetry() -> Iterator[None]:
    already_set = _NO_TELEMETRY in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        yield
    finally:
        if not already_set:
            del os.environ[_NO_TELEMETRY]


def _start_session(path: Path) -> Any:
    with _without_telemetry():
        runtime = import_extra("onnxruntime", "onnx", "running ONNX files")
        options = runtime.SessionOptions()
        # One thread gives the same bits in every worker, and survives a fork.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            return runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:
            problem = describe_exception(error).splitlines()[0][:400]
            hint = "It or its external data may be damaged or cut off. Copy or export it again."
            raise InputError(f"onnxruntime cannot load {path}: {problem}", hint) from error


def _port(entry: Any, source: Path) -> Port:
    name = entry.type.removeprefix("tensor(").removesuffix(")")
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(
            f"{source} takes or gives a {entry.type}, which evalkit cannot handle", "Export it for tensors."
        )
    return Port(entry.name, dtype, tuple(length if isinstance(length, int) else None for length in entry.shape))
