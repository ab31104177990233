"""What a file's first bytes and a zip's members tell. Imports no torch."""

import re
from functools import cached_property
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io import archives

TORCHRL_MANIFEST = "manifest.json"
PICKLE = rb"\x80[\x02-\x05]"
NPY, HDF5 = rb"\x93NUMPY", rb"\x89HDF"

_HEAD_BYTES, _START_BYTES = 4096, 2**20
_OWN_CODE = "Load it in a policy=module:factory."
_FOREIGN = {
    rb"version https://git-lfs": ("is a Git LFS pointer, not the file itself", "Fetch the file with: git lfs pull"),
    rb"(?i)\s*<(!doctype|html)": ("is a web page, not a checkpoint", "Download the raw file, not the page about it."),
    rb"\x1f\x8b|\xfd7zXZ|BZh|\x28\xb5\x2f\xfd|.{257}ustar": ("is a compressed file or tar archive", "Unpack it first."),
    HDF5: ("is an HDF5 file, but none that Keras wrote", _OWN_CODE),
    rb"[\x90-\x9f\xdc\xdd].*(float32|float64|[<>]f[48])|[\x91-\x9f\xdc]+.{,2}(\xcb.{8}|\xca.{4}){2}": (
        "is a msgpack list, and not Flax's",
        _OWN_CODE,
    ),
    rb"\s*(\{\s*\"|\[\s*[-\d\[{\"])": ("is JSON, in which evalkit reads no policy", _OWN_CODE),
    rb"\([dl]p[01]\n|cnumpy": ("is a pickle of protocol 0 or 1", "Load it, and dump it again with Python 3."),
    archives.ZIP_MAGIC: ("is a zip file, but no checkpoint", "If there is one inside, unpack it first."),
}


class Glimpse:
    """A file or folder, of which each part is read once, when it is asked for. Damage raises InputError."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def head(self) -> bytes:
        if not self.path.is_file():
            return b""
        with archives.reading(self.path), self.path.open("rb") as file:
            return file.read(_HEAD_BYTES)

    @cached_property
    def members(self) -> list[str]:
        if not self.head.startswith(archives.ZIP_MAGIC):
            return []
        with archives.open_archive(self.path, self.path) as archive:
            return archive.namelist()

    @cached_property
    def start(self) -> bytes:
        """The start of the file or, in a zip of torch's, of its pickle."""
        pickles = [name for name in self.members if re.fullmatch(r"[^/]+/data\.pkl", name)]
        with archives.reading(self.path), self.path.open("rb") as file:
            if not pickles:
                return file.read(_START_BYTES)
            with archives.open_archive(file, self.path) as archive:
                return archives.read_member(archive, pickles[0], _START_BYTES)

    def pickles(self, *patterns: bytes) -> bool:
        """Whether it is a pickle or a torch file that has all of these early on."""
        return self.container() in ("torch", "pickle") and all(re.search(each, self.start) for each in patterns)

    def starts(self, pattern: bytes) -> bool:
        return re.match(pattern, self.head, re.DOTALL) is not None

    def holds(self, pattern: str) -> bool:
        """Whether it is a zip with such a member."""
        return any(re.fullmatch(pattern, name) for name in self.members)

    def container(self) -> str | None:
        """How it stores tensors, if it is a file of saved values and not a whole program."""
        kinds = {
            "safetensors": self.starts(rb".{4}\0{4}\{"),
            "torch": self.starts(PICKLE + rb"(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46")
            or (self.holds(r"[^/]+/data\.pkl") and not self.holds(r"[^/]+/constants\.pkl")),
            "pickle": self.starts(PICKLE),
            "torchrl": is_torchrl_folder(self.path) or TORCHRL_MANIFEST in self.members,
            "npy": self.starts(NPY),
            "npz": self.holds(r"[^/]+\.npy"),
        }
        return next((kind for kind, is_one in kinds.items() if is_one), None)

    def refusal(self, hint: str) -> InputError:
        """Why this is no checkpoint. ``hint`` is for a file of which nothing is known."""
        path = self.path
        if is_tensorflow(path):
            hint = "Save the Keras model with model.save('policy.keras'), or load it in a policy=module:factory."
            return InputError(f"{path} is in TensorFlow's own format, which only it opens", hint, code="unknown_format")
        if path.is_dir():
            return InputError(f"{path} is a folder, but not one that is a single checkpoint", "Name a file in it.")
        if not path.is_file():
            return InputError(
                f"{path} {'is not a regular file' if path.exists() else 'does not exist'}", "Check the path."
            )
        if not self.head:
            return InputError(f"{path} is empty", "Copy or download it again.", code="damaged")
        known = (words for pattern, words in _FOREIGN.items() if self.starts(pattern))
        if found := next(known, None):
            return InputError(f"{path} {found[0]}", found[1], code="unknown_format")
        return InputError(f"{path} is not a checkpoint, or its start is damaged", hint, code="damaged")


def is_torchrl_folder(path: Path) -> bool:
    """Whether ``torchrl.checkpoint`` wrote this folder."""
    return (path / TORCHRL_MANIFEST).is_file() and (path / "components").is_dir()


def is_tensorflow(path: Path) -> bool:
    """Whether it is a SavedModel, or a part of a TensorFlow checkpoint."""
    is_index = path.suffix == ".index" and path.with_suffix(".data-00000-of-00001").is_file()
    is_part = re.fullmatch(r"saved_model\.pb|.*\.data-\d{5}-of-\d{5}", path.name) is not None
    return is_index or (is_part and path.is_file()) or (path / "saved_model.pb").is_file()


def is_vecnormalize(path: Path) -> bool:
    """Whether the file begins as ``VecNormalize.save`` would begin it."""
    return b"VecNormalize" in Glimpse(path).head[:200]
