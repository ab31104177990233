"""TorchScript archives. ``torch.jit.load`` runs code from the file, so the archive is checked before it gets there."""

import pickletools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from evalkit._util.errors import InputError
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.operators import SCRIPT_OPERATORS
from evalkit.checkpoints.safe_io.unpickle import UntrustedError
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.settings.policy import PolicySettings

_TENSOR_DATA = re.compile(r"[^/]+/(data|constants)/\d+")
_PICKLED_NAMES = re.compile(
    r"__torch__(?!\.torch\.classes)\S* \w+|collections OrderedDict|torch (\w+Storage|device)"
    r"|torch\._utils _rebuild_tensor_v2|torch\.jit\._pickle (build_\w+|restore_type_tag)"
)
# Saved code calls aten's operators as torch.name(...), and all others as ops.namespace.name(...).
_CALL = re.compile(r"(?<![\w.])(?:torch|ops\s*\.\s*(\w+))\s*\.\s*(\w+)\s*\(")
_TEXT = re.compile(r'"(?:\\.|[^"\\\n])*"')


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Load a scripted or traced module onto the CPU."""
    with archives.open_archive(path, path) as archive, archives.reading(path):
        _check_archive(archive, path, settings.trust)
        with warnings.catch_warnings(action="ignore"):
            model = torch.jit.load(str(path), map_location="cpu").eval()
        if not model._c._has_method("forward"):
            raise InputError(f"{path} has no forward method", "Script or trace a module whose forward acts.")
        if not settings.trust:
            for called in filter(model._c._has_method, ("forward", "reset")):
                _refuse_unknown(_operators(model._c._get_method(called).inlined_graph), path)
        return model_checkpoint("torchscript", model, settings, shared=True)


def _check_archive(archive: zipfile.ZipFile, path: Path, trust: bool) -> None:
    names = archive.namelist()
    if len({name.lower() for name in names}) < len(names):  # torch could pick another of them than we do
        raise ValueError("two members have the same name")
    for member in archive.infolist():
        name = member.filename
        if _TENSOR_DATA.fullmatch(name) and member.compress_type == zipfile.ZIP_STORED:
            archives.read_stored(archive, member)
            continue
        data = archives.read_member(archive, name)  # which checks it too: torch's parser should see no damage
        if trust:
            continue
        if name.lower().endswith(".py"):
            _check_code(data.decode(), path)
        elif name.lower().endswith(".pkl"):
            _check_pickle(data, path)
        elif name.lower().partition("/")[2] == "model.json":
            raise UntrustedError.because(path, "is in TorchScript's oldest format, which evalkit cannot check")


def _check_code(code: str, path: Path) -> None:
    if "__setstate__" in code:
        raise UntrustedError.because(path, "defines __setstate__, which runs as soon as it is loaded")
    # Loading also works out default arguments and constants, so the operators can't wait for the graph.
    calls = _CALL.findall(_TEXT.sub("", code))
    _refuse_unknown((f"{namespace or 'aten'}::{name}" for namespace, name in calls), path)


def _check_pickle(data: bytes, path: Path) -> None:
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "GLOBAL" and not _PICKLED_NAMES.fullmatch(str(argument)):
            name = str(argument).replace(" ", ".")
            raise UntrustedError.because(path, f"names {name}, which is not on the allow-list")


def _operators(block: Any) -> Iterator[str]:
    for node in block.nodes():
        yield node.kind()
        for inner in node.blocks():
            yield from _operators(inner)


def _refuse_unknown(operators: Iterable[str], path: Path) -> None:
    if unknown := sorted(set(operators) - SCRIPT_OPERATORS):
        raise UntrustedError.because(path, f"uses {listed(unknown)}, which is not on the allow-list")
