"""Reading what people saved, and writing files that are either whole or absent."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from evalkit._util.errors import InputError, RunError, did_you_mean

T = TypeVar("T")

# Two changes of a file within this time may get one time stamp: usually, and where stamps are round numbers.
_FINE_CLOCK_S, _COARSEST_CLOCK_S = 0.1, 2.0


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to; it replaces ``path`` only if the block succeeds."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Report an OSError as a failure to write a run's files there."""
    try:
        yield
    except OSError as error:
        hint = "Make room, then repeat the command with this out to resume it."
        raise RunError(f"cannot write to {place}: {error.strerror or error}", hint, code="cannot_write") from error


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def expanded(name: str | os.PathLike[str]) -> Path:
    """The path with ``~`` as the home folder. Unlike pathlib's, this leaves an unknown ``~user`` as it is."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def existing(name: str) -> Path | None:
    """The file or folder that somebody typed, if there is one. ``~`` is the home folder unless it exists as typed."""
    # os.path, because pathlib raises for a name that is too long.
    return next((Path(path) for path in (name, expanded(name)) if name and os.path.exists(path)), None)  # noqa: PTH110


def require_exists(name: str, other_names: Iterable[str] = ()) -> Path:
    """``existing(name)``, or an error that offers the closest of its neighbours and of ``other_names``."""
    if path := existing(name):
        return path
    folder = existing(str(Path(name).parent))
    neighbours = [path.name for path in islice(folder.glob("*"), 1000)] if folder else []
    close = did_you_mean(Path(name).name, [*neighbours, *other_names])
    raise InputError(f"{name} does not exist", close or f"Check the path; the working directory is {Path.cwd()}.")


def read_text(path: Path, most_bytes: int | None = None, too_large: InputError | None = None) -> str:
    """The text of a UTF-8 or UTF-16 file, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes)
            if too_large and file.read(1):
                raise too_large
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text", "Check the path, or save the file as UTF-8.") from error


def sha256_of(path: Path) -> str:
    """The hash of a file, or of the names and contents of everything in a folder."""
    if path.is_dir():
        members = sorted(member for member in path.rglob("*") if member.is_file())
        listing = [(member.relative_to(path).as_posix(), sha256_of(member)) for member in members]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    return _digest(path, version_of_file(path))


def version_of_file(path: Path) -> object:
    """What differs once a file or a folder's listing has changed. Just after a change, it never equals another."""
    status = path.stat()
    if time.time() - status.st_ctime < (_FINE_CLOCK_S if status.st_ctime_ns % 10**7 else _COARSEST_CLOCK_S):
        return object()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def by_folder(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Remembers what ``read`` makes of a folder's listing, which a sweep would otherwise go through for each file."""
    remembered = lru_cache(maxsize=64)(lambda folder, version: read(folder))
    return lambda folder: remembered(folder, version_of_file(folder))


@lru_cache(maxsize=4096)
def _digest(path: Path, version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plain(value: Any) -> Any:
    """``value`` as strict JSON data: arrays become lists, NaN None, and infinities and other objects their text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def csv_cell(value: Any) -> Any:
    """A value for a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
