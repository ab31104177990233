"""Opens what ``compare`` and ``report`` are given: folders, files, and from Python the objects themselves."""

from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import NamedTuple

from evalkit._util.errors import InputError
from evalkit._util.files import require_exists
from evalkit.results.files import load_result, read_versioned_json
from evalkit.results.own_files import RESULT_FILE, SUMMARY_FILE
from evalkit.results.result import FORMAT_VERSION, Result
from evalkit.results.sweep import FORMAT_VERSION as SUMMARY_VERSION, Sweep, load_sweep

Source = str | PathLike[str] | Result | Sweep

NEWEST_VERSION = max(FORMAT_VERSION, SUMMARY_VERSION)

_TABLES = (".csv", ".tsv", ".txt")


class Saved(NamedTuple):
    """A result, a sweep or the path of a table of scores, with the folder that holds its other files, if any."""

    name: str
    contents: Result | Sweep | Path
    folder: Path | None


def named(sources: Iterable[Source]) -> list[tuple[str, Source]]:
    """A path is called as it was typed, and an object by its policy or its folder, with a number if need be."""
    pairs: list[tuple[str, Source]] = []
    for position, source in enumerate(sources, 1):
        if isinstance(source, Result | Sweep):
            name = source.name if isinstance(source, Result) else str(source.folder or "sweep")
            pairs.append((f"{name} ({position})" if name in dict(pairs) else name, source))
        elif isinstance(source, str | PathLike):
            pairs.append((fspath(source), source))
        else:
            hint = "Give each path, Result or Sweep as an argument of its own."
            raise InputError(f"a {type(source).__name__} is no result", hint)
    return pairs


def open_saved(sources: Iterable[Source]) -> list[Saved]:
    """Each once. Raises InputError if one is missing, damaged or none of them."""
    opened: dict[object, Saved] = {}
    for name, source in named(sources):
        if isinstance(source, Result | Sweep):
            folder = getattr(source, "folder", None)
            opened.setdefault(id(source), Saved(name, source, folder and folder.resolve()))
        elif (file := file_of(name).resolve()) not in opened:
            is_table = Path(name).suffix.lower() in _TABLES and not Path(name).is_dir()
            contents = file if is_table else load_sweep(file) if _is_summary(file) else load_result(file)
            opened[file] = Saved(name, contents, file.parent)
    if not opened:
        raise InputError("no result was given", "Name the out folder of `evalkit run`.")
    return list(opened.values())


def file_of(name: str, kinds: Sequence[str] = (SUMMARY_FILE, RESULT_FILE)) -> Path:
    """The file itself, or the first of these ``kinds`` in a folder."""
    path = require_exists(name)
    if not path.is_dir():
        return path
    for file in (path / kind for kind in kinds):
        if file.is_file():
            return file
    inside = max((file.parent for kind in kinds for file in path.glob(f"*/{kind}")), default=None)
    raise InputError(
        f"{name} holds neither {RESULT_FILE} nor {SUMMARY_FILE}",
        f"Name the folders in it, such as {inside}."
        if inside
        else "Give the out folder of `evalkit run`. If that run was killed, repeat its command to finish it.",
    )


def _is_summary(file: Path) -> bool:
    if file.name in (RESULT_FILE, SUMMARY_FILE):
        return file.name == SUMMARY_FILE
    return "rows" in read_versioned_json(file, "result or summary", NEWEST_VERSION)
