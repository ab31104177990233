"""Tells a file's container format from its content. Imports no torch."""

import re
from pathlib import Path
from typing import Literal

from evalkit.checkpoints import archives
from evalkit.errors import InputError

Container = Literal["zip", "torch", "pickle", "safetensors", "torchscript", "pt2", "onnx", "torchrl", "npz"]

HEAD_BYTES = 4096
TORCHRL_MANIFEST = "manifest.json"

_SIGNATURES: dict[Container, bytes] = {
    "zip": re.escape(archives.ZIP_MAGIC),
    "safetensors": rb".{4}\0{4}\{",
    "torch": rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46",
    "pickle": rb"\x80[\x02-\x05]",
    "onnx": rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
}
_ZIP_MEMBERS: dict[Container, str] = {
    "pt2": r"([^/]+/)?(archive_format|serialized_exported_program\.json)",
    "torchscript": r"[^/]+/constants\.pkl",
    "torch": r"[^/]+/data\.pkl",
    "torchrl": re.escape(TORCHRL_MANIFEST),
    "npz": r"[^/]+\.npy",
}
_FORMATS = "evalkit reads PyTorch, safetensors, TorchScript, torch.export, ONNX, TorchRL and Stable-Baselines3 files."
_FOREIGN = {
    rb"\Z": ("is empty", "Copy or download it again."),
    rb"version https://git-lfs": ("is a Git LFS pointer, not the file itself", "Fetch the file with: git lfs pull"),
    rb"(?i)\s*<(!doctype|html)": ("is a web page, not a checkpoint", "Download the raw file, not the page about it."),
    rb"\x1f\x8b|\xfd7zXZ|BZh|\x28\xb5\x2f\xfd|.{257}ustar": ("is a compressed file or tar archive", "Unpack it first."),
    rb"\x89HDF": ("is an HDF5 file, as Keras writes", "Export the model to ONNX."),
}


def read_head(path: Path) -> bytes:
    """The first bytes of a file."""
    with archives.reading(path), path.open("rb") as file:
        return file.read(HEAD_BYTES)


def signature(head: bytes) -> Container | None:
    """What a file's first bytes say that it is. All zip files are alike here."""
    return next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def member_names(path: Path) -> list[str]:
    """The names in a zip file."""
    with archives.open_archive(path, path) as archive:
        return archive.namelist()


def is_torchrl_folder(path: Path) -> bool:
    """Whether ``torchrl.checkpoint`` wrote this folder."""
    return (path / TORCHRL_MANIFEST).is_file() and (path / "components").is_dir()


def container_of(path: Path) -> Container:
    """The container format of a file; "zip" is any zip file of no other kind. Raises InputError for a foreign file."""
    if is_torchrl_folder(path):
        return "torchrl"
    if path.is_dir():
        raise InputError(f"{path} is a folder, but not one that is a single checkpoint", "Name a file in it.")
    if not path.is_file():
        raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}", "Check the path.")
    head = read_head(path)
    kind = signature(head)
    if kind is None:
        known = (words for pattern, words in _FOREIGN.items() if re.match(pattern, head, re.DOTALL))
        problem, hint = next(known, ("is not a checkpoint, or its start is damaged", _FORMATS))
        raise InputError(f"{path} {problem}", hint)
    if kind != "zip":
        return kind
    names = member_names(path)
    kinds = (kind for kind, pattern in _ZIP_MEMBERS.items() if any(re.fullmatch(pattern, name) for name in names))
    return next(kinds, "zip")
