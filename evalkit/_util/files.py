"""Reading what people saved, and writing files that are either whole or absent."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, RunError, did_you_mean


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


def existing(name: str) -> Path | None:
    """The file or folder that somebody typed, if there is one. ``~`` is the home folder unless it exists as typed."""
    # os.path, because pathlib raises for a name that is too long and for an unknown ~user.
    return next((Path(path) for path in (name, os.path.expanduser(name)) if os.path.exists(path)), None)  # noqa: PTH110, PTH111


def require_exists(name: str, other_names: Iterable[str] = ()) -> Path:
    """``existing(name)``, or an error that offers the closest of its neighbours and of ``other_names``."""
    if path := existing(name):
        return path
    folder = existing(str(Path(name).parent))
    neighbours = [path.name for path in islice(folder.glob("*"), 1000)] if folder else []
    close = did_you_mean(Path(name).name, [*neighbours, *other_names])
    raise InputError(f"{name} does not exist", close or f"Check the path; the working directory is {Path.cwd()}.")


def read_text(path: Path) -> str:
    """The text of a UTF-8 or UTF-16 file, with or without a byte-order mark."""
    try:
        data = path.read_bytes()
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
