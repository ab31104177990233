"""``env.starts``: a table with a row of reset options for each episode."""

import csv
import io
import json
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import read_text, require_exists, version_of_file
from evalkit.settings.gate import MAX_EPISODES
from evalkit.settings.marks import texts_in

MAX_STARTS_BYTES = 2**26
SEEDS_PER_RUN = 1_000_000

_MOST_TEXTS = 20_000
_HINT = "Give a CSV file with a header, or JSON Lines with a mapping on each line."
_NUMBER = r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# What a column's cells may all be, in the order of trying. A leading zero makes a cell a label.
_TYPES: dict[str, Callable[[str], Any]] = {
    r"[-+]?(0|[1-9]\d*)": int,
    _NUMBER: float,
    r"(?i)true|false": lambda cell: cell.lower() == "true",
    r"(?s)\[.*\]|\{.*\}": json.loads,
}


def read_starts(name: str) -> list[dict[str, Any]]:
    """Each row's options. Copy one before handing it on."""
    path = require_exists(name)
    return _rows(path, version_of_file(path))


def texts_of_starts(name: str) -> list[str]:
    """The distinct pieces of text in the rows, each of which may name a file."""
    path = require_exists(name)
    return _texts(path, version_of_file(path))


@lru_cache(maxsize=8)
def _texts(path: Path, version: object) -> list[str]:
    return list(dict.fromkeys(text for _, text in texts_in("", _rows(path, version))))[:_MOST_TEXTS]


def row_of_seed(env_seed: Any, rows: int) -> Any:
    """The row follows from the seed, so that is enough to replay or to pair an episode."""
    return env_seed % SEEDS_PER_RUN % rows


@lru_cache(maxsize=8)
def _rows(path: Path, version: object) -> list[dict[str, Any]]:
    too_large = InputError(f"{path} is past the limit of {MAX_STARTS_BYTES:,} bytes", "Let its rows name data files.")
    text = read_text(path, MAX_STARTS_BYTES, too_large)
    try:
        rows = _json_rows(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(text)
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{path}: {error}", _HINT) from error
    if not 1 <= len(rows) <= MAX_EPISODES:
        raise InputError(f"{path} has {len(rows):,} rows, and env.starts takes from 1 to {MAX_EPISODES:,}", _HINT)
    return rows


def _json_rows(text: str) -> list[dict[str, Any]]:
    """One list is as good as its items, each on a line."""
    rows, position, decoder, blanks = [], 0, json.JSONDecoder(object_pairs_hook=_once_each), re.compile(r"\s*")
    while (position := blanks.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        rows += value if isinstance(value, list) else [value]
    for number in (number for number, row in enumerate(rows, 1) if not isinstance(row, dict)):
        raise ValueError(f"row {number} is not a mapping of options")
    return rows


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names):
        raise ValueError(f"{next(name for name in names if names.count(name) > 1)} is given twice")
    return dict(pairs)


def _csv_rows(text: str) -> list[dict[str, Any]]:
    header = re.split("[\r\n]", text.lstrip(), maxsplit=1)[0]
    delimiter = max(",;\t", key=re.sub('"[^"]*"', "", header).count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    numbered = ((reader.line_num, row) for row in reader)
    lines = {line: [cell.strip() for cell in row] for line, row in numbered if "".join(row).strip()}
    if not lines:
        return []
    names = lines.pop(next(iter(lines)))
    if any(re.fullmatch(_NUMBER, name) for name in names):
        raise ValueError("its first row holds numbers, and not the names of the options")
    for line, cells in lines.items():
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise ValueError(f"line {line} has {len(cells)} cells, and the header has {len(names)}")
    # A first column with no name is pandas' index.
    for at in (
        at for at, name in enumerate(names) if at and not name and any(c[at:][:1] > [""] for c in lines.values())
    ):
        raise ValueError(f"column {at + 1} has no name")
    columns = _once_each([(name, at) for at, name in enumerate(names) if name])
    values = {
        name: _typed(name, {n: c[at] for n, c in lines.items() if c[at]}, delimiter) for name, at in columns.items()
    }
    return [{name: column[line] for name, column in values.items() if line in column} for line in lines]


def _typed(name: str, cells: dict[int, str], delimiter: str) -> dict[int, Any]:
    """A column's cells by their lines, all of one type."""
    plain = {line: cell.replace("\u2212", "-") for line, cell in cells.items()}
    if delimiter != ",":
        plain = {line: re.sub(r"^([-+]?\d+),(?=\d+([eE][-+]?\d+)?$)", r"\1.", cell) for line, cell in plain.items()}
    for pattern, convert in _TYPES.items():
        if all(re.fullmatch(pattern, cell) for cell in plain.values()):
            try:
                return {line: convert(cell) for line, cell in plain.items()}
            except ValueError as error:
                raise ValueError(f"a list or mapping in the column {name} is not JSON ({error})") from error
    words = [line for line, cell in plain.items() if not re.fullmatch(_NUMBER, cell) and not cell.isdigit()]
    if words and (2 * len(words) <= len(cells) or all(re.fullmatch(r"[-+]?\d+,\d+", plain[line]) for line in words)):
        raise ValueError(f"line {words[0]}: {name} is {cells[words[0]]!r}, which is not plainly a number")
    return cells
