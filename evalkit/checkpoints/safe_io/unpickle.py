"""The one restricted unpickler. It imports nothing that a file names, and calls only evalkit's own constructors.

torch's two container formats are read here too, because ``torch.load`` hands some files to loaders that run code.
"""

import io
import pickle
import re
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.pickle_allowlist import BYSTANDERS, CONSTRUCTORS, StandIn, Storage, set_state

Source = Path | IO[bytes]

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
# Hashing a tuple visits everything in it, however often parts repeat.
_MAX_TUPLE_ITEMS = 10_000_000
_ALIGNMENT = 64  # torch's own; kernels may round differently at another
_MAX_STACK = 200_000
_CONTAINERS = (dict, list, tuple, set, frozenset, StandIn)


class UntrustedError(InputError):
    """Loading would run code that the file chooses."""

    code = "untrusted"

    @classmethod
    def because(cls, name: object, reason: str) -> "UntrustedError":
        """The refusal of the file ``name``; ``reason`` completes "<name> ..."."""
        hint = "Nothing in it was run. Allow that only if you trust whoever made the file."
        return cls(f"{name} {reason}", hint, ["policy.trust=true"])


def load_pickle(source: Source, stand_ins: Sequence[str] = (), name: object = None) -> Any:
    """The value in a plain pickle.

    Args:
        stand_ins: Regular expressions. A dotted name that one matches in full becomes a ``StandIn``.
        name: What to call the file in messages; by default its path.

    Raises:
        UntrustedError: It names something else that isn't plain data, NumPy's or a tensor.
        InputError: It is damaged or past the limits.
    """
    with _opened(source, name) as (file, name):
        return _Unpickler(file, stand_ins, name).load()


def load_torch(source: Source, stand_ins: Sequence[str] = (), name: object = None) -> Any:
    """The value that ``torch.save`` or ``pickle.dump`` wrote, with its tensors on the CPU. See ``load_pickle``."""
    with _opened(source, name) as (file, name):
        start = file.tell()
        is_zip = file.read(4) == archives.ZIP_MAGIC
        file.seek(start)
        if not is_zip:
            return _load_legacy(file, stand_ins, name)
        with archives.open_archive(file, name) as archive:
            return _load_zip(archive, stand_ins, name)


def member_bytes(archive: zipfile.ZipFile, name: str) -> Tensor:
    """A zip member as a uint8 tensor, checked against its checksum."""
    member = archive.getinfo(name)
    if member.compress_type != zipfile.ZIP_STORED:
        return torch.from_numpy(np.frombuffer(archives.read_member(archive, name), np.uint8).copy())
    # NumPy asks the system for large pages, which saves more time than the checksum takes.
    block = np.empty(member.file_size + _ALIGNMENT, np.uint8)
    data = block[-block.ctypes.data % _ALIGNMENT :][: member.file_size]
    archives.read_stored(archive, member, data.data)
    return torch.from_numpy(data)


def children(value: Any) -> Iterable[Any]:
    """Whatever a loaded value holds."""
    if isinstance(value, StandIn):
        return value.args, value.state, value.items
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple | set | frozenset) else ()


@contextmanager
def _opened(source: Source, name: object) -> Iterator[tuple[IO[bytes], object]]:
    name = name or (source if isinstance(source, Path) else "the file")
    with archives.reading(name):
        if isinstance(source, Path):
            with source.open("rb") as file:
                yield file, name
        else:
            yield source, name


def _fill(data: Tensor, file: IO[bytes]) -> None:
    if file.readinto(data.numpy().data) != len(data):  # type: ignore[attr-defined]
        raise EOFError("a tensor's data ends early")


def _load_zip(archive: zipfile.ZipFile, stand_ins: Sequence[str], name: object) -> Any:
    names = archive.namelist()
    root = names[0].partition("/")[0]
    if f"{root}/byteorder" in names and archives.read_member(archive, f"{root}/byteorder") != b"little":
        raise InputError(f"{name} was saved on a big-endian machine", "Load it with torch here, and save it again.")
    loaded: dict[str, Tensor] = {}

    def storage(dtype: torch.dtype, key: str, *_: Any) -> Storage:
        if key not in loaded:
            loaded[key] = member_bytes(archive, root + "/data/" + key)
        return Storage(loaded[key], dtype)

    return _Unpickler(io.BytesIO(archives.read_member(archive, f"{root}/data.pkl")), stand_ins, name, storage).load()


def _load_legacy(file: IO[bytes], stand_ins: Sequence[str], name: object) -> Any:
    """Five pickles in a row (magic number, version, system, value, storage keys), then each storage's bytes."""
    storages: dict[str, Storage] = {}
    room = bytes_left(file)

    def storage(dtype: torch.dtype, key: str, _location: str, count: int, view: Any = None) -> Storage:
        nonlocal room
        if key not in storages:
            room -= int(count) * dtype.itemsize
            if room < 0 or view is not None:
                raise ValueError("a tensor is larger than the file")
            storages[key] = Storage(torch.empty(count * dtype.itemsize, dtype=torch.uint8), dtype)
        return storages[key]

    first = _Unpickler(file, stand_ins, name).load()
    if type(first) is not int or first != _LEGACY_MAGIC_NUMBER:
        return first
    _, _, value, keys = (_Unpickler(file, stand_ins, name, storage).load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise ValueError("a tensor has no data")
    for data, dtype in map(storages.__getitem__, keys):
        if struct.unpack("<q", file.read(8))[0] * dtype.itemsize != len(data):
            raise ValueError("a tensor's data has the wrong length")
        _fill(data, file)
    return value


def bytes_left(file: IO[bytes]) -> int:
    start = file.tell()
    end = file.seek(0, io.SEEK_END)
    return end - file.seek(start)


def _after(opcode: bytes, check: str) -> Callable[[Any], None]:
    step = pickle._Unpickler.dispatch[opcode[0]]

    def checked_step(unpickler: Any) -> None:
        step(unpickler)
        getattr(unpickler, check)()

    return checked_step


class _Unpickler(pickle._Unpickler):
    """Built on the Python unpickler: the C one can't be kept from setting state or from sizing its memo by the file."""

    stack: list[Any]
    metastack: list[Any]
    read: Callable[[int], bytes]

    def __init__(
        self, file: IO[bytes], stand_ins: Sequence[str], name: object, storage: Callable[..., Storage] | None = None
    ) -> None:
        super().__init__(file, encoding="latin-1")
        self.stand_ins = stand_ins
        self.name = name
        self.storage = storage
        self.nested_tuples: dict[int, tuple[int, int, tuple[Any, ...]]] = {}

    def load(self) -> Any:
        value = super().load()
        level = [value]
        seen: set[int] = set()
        for _ in range(archives.MAX_NESTING):
            fresh = {id(part): part for parent in level for part in children(parent) if isinstance(part, _CONTAINERS)}
            level = [part for key, part in fresh.items() if key not in seen]
            seen.update(fresh)
        if level:
            raise archives.too_deep(self.name)
        return value

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{_PYTHON_2_MODULES.get(module, module)}.{name}"
        if dotted in CONSTRUCTORS:
            return CONSTRUCTORS[dotted]
        if dotted == "torch.storage._load_from_bytes":
            return lambda data: _load_legacy(io.BytesIO(data), (), self.name)
        if any(re.fullmatch(pattern, dotted) for pattern in (*BYSTANDERS, *self.stand_ins)):
            return StandIn(dotted)
        shown = dotted[:200] if dotted.isprintable() else ascii(dotted[:200])
        raise UntrustedError.because(self.name, f"names {shown}, which is not on the allow-list")

    def persistent_load(self, saved_id: Any) -> Any:
        if saved_id[0] == "module":  # legacy files keep a class's source beside its name
            return saved_id[1]
        if self.storage is None or not isinstance(saved_id[1], torch.dtype):
            raise ValueError("a reference to data outside the pickle")
        return self.storage(*saved_id[1:])

    def _build(self) -> None:
        state = self.stack.pop()
        set_state(self.stack[-1], state)

    def _new_object(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.stack[-1](*args)

    def _new_object_with_keywords(self) -> None:
        self.stack.pop()
        self._new_object()

    def _byte_array(self) -> None:
        self.stack.append(bytearray(self.read(struct.unpack("<Q", self.read(8))[0])))

    def _check_stack(self) -> None:
        if len(self.metastack) > 2 * archives.MAX_NESTING or len(self.stack) > _MAX_STACK:
            raise archives.too_deep(self.name)

    def _check_tuple(self) -> None:
        made = self.stack[-1]
        inner = [self.nested_tuples.get(id(part)) or (1, len(part)) for part in made if isinstance(part, tuple)]
        if inner:
            depth, items = 1 + max(part[0] for part in inner), len(made) + sum(part[1] for part in inner)
            if depth > archives.MAX_NESTING or items > _MAX_TUPLE_ITEMS:
                raise archives.too_deep(self.name)
            self.nested_tuples[id(made)] = (depth, items, made)

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **{op[0]: _after(op, "_check_stack") for op in (pickle.MARK, pickle.EMPTY_LIST, pickle.EMPTY_DICT)},
        **{op[0]: _after(op, "_check_tuple") for op in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)},
        pickle.BUILD[0]: _build,
        pickle.NEWOBJ[0]: _new_object,
        pickle.NEWOBJ_EX[0]: _new_object_with_keywords,
        pickle.BYTEARRAY8[0]: _byte_array,
    }
