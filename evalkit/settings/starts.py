"""``env.starts``: a table with a row of reset options for each episode."""

import json
import math
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from evalkit._util.csv_text import DELIMITERS, HEADER_WITHIN_ROWS, Row, filled, is_number, numerals, plain_cell, rows_in
from evalkit._util.errors import InputError
from evalkit._util.files import read_text, require_exists, version_of_file
from evalkit.settings.gate import MAX_EPISODES
from evalkit.settings.marks import texts_in

MAX_STARTS_BYTES = 2**26
SEEDS_PER_RUN = 1_000_000

_MOST_TEXTS = 20_000
_HINT = "Give a CSV file with a header, or JSON Lines with a mapping on each line."
# A spreadsheet saves these in its own language.
_TRUE, _FALSE = {"true", "wahr", "vrai", "verdadero", "vero", "waar"}, {"false", "falsch", "faux", "falso", "onwaar"}
_TOTAL = re.compile(r"((grand )?totals?|sum|average):?", re.IGNORECASE)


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
        rows = _json_rows(text) if text.lstrip().startswith(("{", "[")) else _csv_rows(path, text)
    except (ValueError, RecursionError) as error:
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


def _header(path: Path, text: str, delimiter: str) -> Row:
    """The first row, unless a title stands above: comments, or narrower rows that a blank line sets off."""
    top = list(islice(rows_in(path, text, delimiter), HEADER_WITHIN_ROWS))
    while len(top) > 1 and re.match(r"sep=.?$|# ", top[0][1][0]) and len(filled(top[0][1])) < max(2, len(top[1][1])):
        del top[0]
    for position, (above, row) in enumerate(pairwise(top), 1):
        if row[0] > above[0] + 1 and len(filled(row[1])) > max(len(filled(cells)) for _, cells in top[:position]):
            return row if not any(map(is_number, row[1])) else top[0]
    return top[0] if top else (0, [])


def _csv_rows(path: Path, text: str) -> list[dict[str, Any]]:
    headers = {delimiter: _header(path, text, delimiter) for delimiter in sorted(DELIMITERS, key=",".__ne__)}
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter][1]))
    first, names = headers[delimiter]
    names = [name.removeprefix("# ") for name in names[:1]] + names[1:]  # as NumPy writes a header
    lines = {line: cells for line, cells in rows_in(path, text, delimiter, strict=True) if line > first}
    if any(map(is_number, names)):
        raise ValueError("its first row holds numbers, and not the names of the options")
    labels = [next(filter(None, cells)) for cells in lines.values()]
    if names[1:] and labels[1:] and _TOTAL.fullmatch(labels[-1]) and labels.count(labels[-1]) == 1:
        raise ValueError(f"line {max(lines)} is a row of totals, and would be played as an episode")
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
        name: _typed(path, name, {n: c[at] for n, c in lines.items() if c[at]}, delimiter, lines.values())
        for name, at in columns.items()
    }
    if len(lines) > 2 and _is_sum(max(lines), len(lines), list(values.values())):
        raise ValueError(f"line {max(lines)} adds up the rows above, and would be played as an episode")
    return [{name: column[line] for name, column in values.items() if line in column} for line in lines]


def _is_sum(last: int, count: int, columns: list[dict[int, Any]]) -> bool:
    """Whether the last line lacks a cell that all others have, and has only totals."""
    totals = [[*column.values()] for column in columns if last in column]
    are_totals = all(type(c[-1]) in (int, float) and c[-1] and math.isclose(sum(c[:-1]), c[-1]) for c in totals)
    return are_totals and any(last not in column and len(column) == count - 1 for column in columns)


def _typed(path: Path, name: str, cells: dict[int, str], delimiter: str, rows: Collection[list[str]]) -> dict[int, Any]:
    """A column's cells by their lines, all of one type."""
    plain = {line: plain_cell(cell) for line, cell in cells.items()}
    words = [line for line, cell in plain.items() if not is_number(cell)]
    if not words and any(re.match(r"[-+]?0\d", cell) for cell in plain.values()):  # labels, as 007 is
        return cells
    if 2 * len(words) <= len(cells):  # one stray word is refused, and does not make text of them all
        for line in (line for line, cell in plain.items() if delimiter == "," and re.fullmatch(r"\d+,\d\d?", cell)):
            raise ValueError(f"line {line}: {name} is {cells[line]!r}, which could be a number or a pair")
        texts = numerals(path, name, plain, delimiter, rows)
        return dict(zip(cells, map(float if re.search("[.eE]", "".join(texts)) else int, texts), strict=True))
    lowered = {cell.lower() for cell in plain.values()}
    if lowered <= _TRUE | _FALSE:
        return {line: cell.lower() in _TRUE for line, cell in plain.items()}
    if "no" in lowered and lowered <= {"yes", "no"}:
        raise ValueError(f"{name} holds yes or no, and as text both are true. Write true and false, or use JSON Lines")
    if all(re.fullmatch(r"(?s)\[.*\]|\{.*\}", cell) for cell in cells.values()):
        try:
            return {line: json.loads(cell.replace("\u2212", "-")) for line, cell in cells.items()}
        except ValueError as error:
            raise ValueError(f"a list or mapping in the column {name} is not JSON ({error})") from error
    return cells
