"""Writes and reads result.json and episodes.csv."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.errors import InputError, describe_exception, warnings_in, with_codes
from evalkit._util.files import atomic_path, csv_cell, expanded, plain, read_text
from evalkit.core.episodes import LARGEST_VALUE, Episodes
from evalkit.results.own_files import EPISODES_FILE, RESULT_FILE
from evalkit.results.result import FORMAT_VERSION, Result

PARTIAL_COLUMN = "partial_run"

_HEADER_FIELDS = [field.name for field in fields(Result) if field.name != "episodes"]


def result_json(result: Result) -> Iterator[str]:
    """The text of result.json in pieces, an episode to a line, so that it never has to fit in memory."""
    header = {"format_version": FORMAT_VERSION} | {name: plain(getattr(result, name)) for name in _HEADER_FIELDS}
    yield json.dumps(with_codes(header), indent=2, allow_nan=False).removesuffix("\n}") + ',\n  "episodes": ['
    encode = json.JSONEncoder(allow_nan=False).encode
    for position, row in enumerate(result.episodes.rows()):
        yield f"{',' if position else ''}\n    {encode(row)}"
    yield "\n  ]\n}\n"


def write_result(result: Result, folder: Path) -> None:
    """Write both files, each atomically. result.json comes last, so its presence means that both are whole."""
    with atomic_path(folder / EPISODES_FILE) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        # The table may be read without its result.json, and must not pass for a whole run's.
        mark = {} if result.status == "complete" else {PARTIAL_COLUMN: result.status}
        writer.writerow(map(csv_cell, [*result.episodes.named(), *mark]))
        writer.writerows(map(csv_cell, (*cells, *mark.values())) for cells in result.episodes.cells())
    with atomic_path(folder / RESULT_FILE) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(result_json(result))


def read_versioned_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """The contents of one of evalkit's JSON files, its format version checked before anything else."""
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}", f"Give a {kind} that evalkit wrote.") from error
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not an evalkit {kind}: it has no format_version", "Check the path.")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this evalkit reads up to {newest}", "Upgrade evalkit to read it."
        )
    return data


@contextmanager
def output_file(path: str | PathLike[str], name: str, newest: int) -> Iterator[dict[str, Any]]:
    """The contents of a JSON file, or of the one called ``name`` in a folder. A missing entry is an InputError."""
    file, kind = expanded(path), name.removesuffix(".json")
    if file.is_dir():
        file /= name
    data = read_versioned_json(file, kind, newest)
    try:
        yield data
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{file} is not a whole {kind} ({describe_exception(error)})", f"Give a {name} as evalkit wrote it."
        ) from error


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result from its output folder or its result.json.

    Raises:
        InputError: The file is missing, damaged, not a result, or from a newer evalkit.
    """
    with output_file(path, RESULT_FILE, FORMAT_VERSION) as data:
        episodes = Episodes.from_rows(data["episodes"])
        for name, values in {"return": episodes.returns, **episodes.metrics}.items():
            if not (np.abs(values) <= LARGEST_VALUE).all():
                raise ValueError(f"a {name} is missing or not finite")
        data["warnings"] = warnings_in(data)
        data.setdefault("sources", {})
        return Result(episodes=episodes, **{name: data[name] for name in _HEADER_FIELDS})
