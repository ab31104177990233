"""What a file of saved tensors holds, whichever container it came in."""

import io
import json
import math
import pickle
import sys
import types
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from evalkit._util.errors import InputError
from evalkit._util.files import read_text
from evalkit._util.import_folders import importable
from evalkit.checkpoints.safe_io import archives, torchrl_archive
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME
from evalkit.checkpoints.safe_io.stock_modules import STOCK_NAMES
from evalkit.checkpoints.safe_io.unpickle import UntrustedError, bytes_left, load_pickle, load_torch

_LARGE_TENSOR_SIZE, _MAX_JSON_BYTES = 2**16, 2**24
# What libraries put in their checkpoints. None of it is imported: each becomes a stand-in.
_LIBRARY_NAMES = (
    r"(tianshou\.utils\.statistics|gym(nasium)?\.wrappers\.\w+|stable_baselines3\.common\.\w+)\.RunningMeanStd",
    r"(pytorch_lightning|lightning_fabric|lightning\.\w+)\.utilities\.\w+\.AttributeDict",
    r"omegaconf\.(dictconfig|listconfig|base|nodes)\.[A-Z]\w+|typing\.Any",
    r"gym(nasium)?\.spaces\.\w+\.[A-Z]\w+",
    r"torch\.optim\.\w+\.[A-Z]\w+",
)


def load_payload(path: Path, trust: bool = False) -> tuple[Any, tuple[Path, ...]]:
    """The saved value, and the source files beside it that were imported to make it, which takes ``trust``."""
    container = (file := Glimpse(path)).container()
    if container == "safetensors":
        return _load_safetensors(path), ()
    if container == "npz":
        return _load_npz(path), ()
    if container == "npy":
        with archives.reading(path), path.open("rb") as opened:
            return load_npy(opened, path), ()
    if container == "torchrl":
        return torchrl_archive.load_archive(path), ()
    if container is None and file.members:
        raise InputError(f"{path} holds a whole model or is a plain zip file", "Give a file of saved tensors.")
    if container is None:
        raise file.refusal("Give a file of saved tensors, not a whole model.")
    try:
        return load_torch(path, (STOCK_NAMES, *_LIBRARY_NAMES)), ()
    except UntrustedError:
        if not trust:
            raise
    return _load_trusted(path, is_torch_file=container == "torch")


def load_json(path: Path, hint: str, **options: Any) -> Any:
    """``hint`` says how to mend the file, and ``options`` are for ``json.loads``."""
    too_large = InputError(f"{path} is past the limit of {_MAX_JSON_BYTES:,} bytes", hint)
    try:
        return json.loads(read_text(path, _MAX_JSON_BYTES, too_large), **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", hint) from error


def _load_safetensors(path: Path) -> dict[str, Any]:
    from safetensors import safe_open

    def copied(name: str) -> torch.Tensor:
        # A copy is free of the file, which a training run may overwrite. Each has its own mapping, so that the
        # pages of one are let go before the next is read.
        with safe_open(path, "pt") as own:
            return own.get_tensor(name).clone()

    with archives.reading(path), safe_open(path, "pt") as file:
        sizes = {name: math.prod(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
        large = {name: copied(name) for name, size in sizes.items() if size > _LARGE_TENSOR_SIZE}
        small = {name: file.get_tensor(name).clone() for name in sizes if name not in large}
        return (file.metadata() or {}) | small | large


def _load_npz(path: Path) -> dict[str, Any]:
    with archives.open_archive(path, path) as archive, archives.reading(path):
        members = {name: io.BytesIO(archives.read_member(archive, name)) for name in archive.namelist()}
        return {name.removesuffix(".npy"): load_npy(file, path) for name, file in members.items()}


def load_npy(file: IO[bytes], name: object) -> np.ndarray:
    """NumPy pickles an array of objects, and would make room for whatever size a file claims."""
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    if dtype.hasobject:
        return load_pickle(file, [ANY_NAME], name)
    if math.prod(shape) * dtype.itemsize > bytes_left(file):
        raise EOFError("an array's data ends early")
    file.seek(0)
    return np.load(file, allow_pickle=False)


class _Missing(StandIn):
    """Stands in for a class that cannot be imported, so that only what needs it fails."""

    def __new__(cls, *args: Any, **_: Any) -> "_Missing":
        made = super().__new__(cls)
        StandIn.__init__(made, cls.__name__, args)
        return made

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _TrustingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return type(f"{module}.{name}", (_Missing,), {})


def _load_trusted(path: Path, is_torch_file: bool) -> tuple[Any, tuple[Path, ...]]:
    pickle_module = types.ModuleType("pickle")
    vars(pickle_module).update(Unpickler=_TrustingUnpickler, load=pickle.load)
    folder, before = path.absolute().parent, set(sys.modules)
    with (
        importable(folder, named=True),
        importable(Path.cwd(), named=True),
        archives.reading(path),
        path.open("rb") as file,
    ):
        with warnings.catch_warnings(action="ignore"):
            if is_torch_file:
                payload = torch.load(file, "cpu", pickle_module, weights_only=False)
            else:
                payload = _TrustingUnpickler(file).load()
        files = {name: getattr(sys.modules[name], "__file__", None) for name in sys.modules.keys() - before}
    beside = {name: Path(source) for name, source in sorted(files.items()) if source and Path(source).parent == folder}
    for name in beside:
        del sys.modules[name]  # the next checkpoint may have another module of this name beside it
    return payload, tuple(beside.values())
