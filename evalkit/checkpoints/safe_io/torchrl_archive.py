"""``torchrl.checkpoint`` archives and folders: JSON, and tensors as raw bytes."""

import io
import json
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit._util.errors import InputError
from evalkit.checkpoints.names import has_word
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import TORCHRL_MANIFEST
from evalkit.checkpoints.safe_io.pickle_allowlist import CONSTRUCTORS
from evalkit.checkpoints.safe_io.unpickle import load_torch, member_bytes

_FORMAT = "torchrl.checkpoint"
_FORMAT_VERSION = 1
_TRAINING_ONLY = r"optim(i[sz]ers?)?|replay|buffer|rng|logger"


class _Files:
    """The files in a folder or a zip."""

    def __init__(self, place: Path | zipfile.ZipFile) -> None:
        self.place = place

    def data(self, name: str) -> Tensor:
        if isinstance(self.place, zipfile.ZipFile):
            return member_bytes(self.place, name)
        path = self.place / name
        if not path.is_file() or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"it has no {name}")
        return torch.from_numpy(np.fromfile(path, np.uint8))

    def open(self, name: str) -> io.BytesIO:
        return io.BytesIO(self.data(name).numpy().data)


def load_archive(path: Path) -> dict[str, Any]:
    """The state of each component by its name, apart from those that only training needs."""
    with archives.reading(path):
        if path.is_dir():
            return _components(_Files(path), path)
        with archives.open_archive(path, path) as archive:
            return _components(_Files(archive), path)


def _components(files: _Files, path: Path) -> dict[str, Any]:
    manifest = json.load(files.open(TORCHRL_MANIFEST))
    if manifest.get("format") != _FORMAT:
        raise InputError(f"{path} is an archive, but no checkpoint", "If there is one inside, unpack it first.")
    if manifest["format_version"] != _FORMAT_VERSION:
        raise InputError(
            f"{path} is in a version of {_FORMAT} other than {_FORMAT_VERSION}, which is the one that evalkit reads",
            "Save the actor with torch.save(actor.state_dict(), FILE).",
        )
    states = {}
    for name, component in manifest["components"].items():
        if has_word(name, _TRAINING_ONLY):
            continue
        if component["adapter"] == "torchrl.json":
            states[name] = json.load(files.open(f"{component['path']}/value.json"))
        elif component["adapter"] == "torchrl.state_dict":
            states[name] = _state_dict(files, component["path"], component["files"], path)
    return states


def _state_dict(files: _Files, folder: str, names: list[str], path: Path) -> Any:
    if "state.pt" in names:
        return load_torch(files.open(f"{folder}/state.pt"), name=path)
    if "state.tdc" in names:
        tensors = _consolidated(files.data(f"{folder}/state.tdc"))
    elif "state.tdz" in names:
        with archives.open_archive(files.open(f"{folder}/state.tdz"), path) as archive:
            tensors = _memory_mapped(_Files(archive), "")
    else:
        tensors = _memory_mapped(files, f"{folder}/state/")
    return _decode(json.load(files.open(f"{folder}/state.json")), tensors, path, 0)


def _tensor(data: Tensor, dtype: str, shape: list[int]) -> Tensor:
    kind = CONSTRUCTORS[dtype]
    if not isinstance(kind, torch.dtype):
        raise ValueError(f"{dtype} is no type of tensor")
    return (data.view(kind) if len(data) else torch.empty(0, dtype=kind)).reshape(shape)


def _memory_mapped(files: _Files, prefix: str) -> dict[str, Tensor]:
    entries = {key: entry for key, entry in json.load(files.open(f"{prefix}meta.json")).items() if "tensor_" in key}
    return {
        key: _tensor(files.data(f"{prefix}{key}.memmap") if all(entry["shape"]) else torch.empty(0), *_kind(entry))
        for key, entry in entries.items()
    }


def _kind(entry: dict[str, Any]) -> tuple[str, list[int]]:
    return entry["dtype"], entry["shape"]


def _consolidated(data: Tensor) -> dict[str, Tensor]:
    """One file: the tensors' bytes, then JSON that says where each lies, then that JSON's length."""
    (length,) = struct.unpack("<q", data[-8:].numpy().tobytes())
    leaves = json.loads(data[-8 - length : -8].numpy().tobytes())["leaves"]
    return {
        key: _tensor(data[start : end - padding], dtype, shape)
        for key, (dtype, shape, start, end, padding) in leaves.items()
    }


def _decode(node: dict[str, Any], tensors: dict[str, Tensor], path: Path, depth: int) -> Any:
    if depth > archives.MAX_NESTING:
        raise archives.too_deep(path)

    def inner(part: dict[str, Any]) -> Any:
        return _decode(part, tensors, path, depth + 1)

    if node["kind"] in ("tensor", "numpy"):
        return tensors[node["key"]]
    if node["kind"] in ("list", "tuple"):
        return tuple(map(inner, node["items"]))
    if node["kind"] not in ("dict", "ordered_dict"):
        return node.get("value")
    mapping = OrderedDict((inner(key), inner(item)) for key, item in node["items"])
    if "metadata" in node:
        mapping._metadata = inner(node["metadata"])  # type: ignore[attr-defined]
    return mapping
