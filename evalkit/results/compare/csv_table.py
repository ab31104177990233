"""Reads a table of numbers, as other tools write it and as spreadsheets save it again."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from pathlib import Path

import numpy as np

from evalkit._util.errors import InputError, did_you_mean
from evalkit.core.episodes import LARGEST_VALUE

_RETURN_COLUMN = re.compile(r"r|((episode|episodic|ep|eval|total)_)?(return|reward|score)s?")
RUN_COLUMNS = ("run", "run_id", "training_seed", "train_seed")
_SUMMARY_LABEL = re.compile(r"(grand )?totals?|sum|mean|average|avg|median|std|stdev|min|max|count", re.IGNORECASE)
# The semicolon comes first: it is also the one that leaves a lone column of decimal commas whole.
_DELIMITERS = ";,\t|"
_HEADER_WITHIN_ROWS = 100
_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{0}' ]\d{{3}})+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
_NUMBER_BY_DECIMAL_MARK = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}

_Row = tuple[int, list[str]]  # A line number, and that line's cells.


@dataclass(frozen=True)
class CsvTable:
    path: Path
    names: list[str]
    delimiter: str
    rows: list[_Row]

    def cells(self, *names: str) -> list[str] | None:
        """The first of these columns that the table has."""
        position = next((self.names.index(name) for name in names if name in self.names), None)
        if position is None:
            return None
        return [cells[position] if position < len(cells) else "" for _, cells in self.rows]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path} line {reader.line_num} is not CSV: {error}", "Check the path.") from error


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lstrip("# ").lower())


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_BY_DECIMAL_MARK.values())


def _is_wanted(name: str, column: str | None) -> bool:
    return name == column_name(column) if column else bool(_RETURN_COLUMN.fullmatch(name))


def _find_header(path: Path, text: str, column: str | None) -> tuple[str, _Row]:
    """The delimiter and the header: the first row that names the returns, at best right above a number."""
    candidates = []
    for delimiter in _DELIMITERS:
        top = list(islice(_rows(path, text, delimiter), _HEADER_WITHIN_ROWS))
        if top and column is None and all(len(cells) == 1 and _is_number(cells[0]) for _, cells in top):
            return delimiter, (0, ["return"])
        for (line, cells), (_, below) in pairwise([*top, (0, [])]):
            wanted = [_is_wanted(column_name(cell), column) for cell in cells]
            over_number = [
                _is_number(under) and not _is_number(cell) for cell, under in zip(cells, below, strict=False)
            ]
            both = any(map(min, wanted, over_number))
            candidates.append(((both, any(wanted), any(over_number), -line, len(cells)), delimiter, (line, cells)))
    if not candidates:
        raise InputError(f"{path} is empty", "Give a table with a header and a row for each episode.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def read_table(path: Path, text: str, column: str | None) -> tuple[CsvTable, list[str]]:
    delimiter, (header_line, header) = _find_header(path, text, column)
    names = [column_name(cell) for cell in header]
    if not any(_is_wanted(name, column) for name in names):
        missing = f"no column {column!r}" if column else "no column that is named like returns"
        hint = did_you_mean(column or "return", header) or "Name the one to compare with --column."
        raise InputError(f"{path} has {missing}; its columns are: {', '.join(header)[:300]}", hint)
    rows, warnings = [], []
    for line, cells in _rows(path, text, delimiter):
        if line <= header_line or cells == header or cells[0].startswith(("# ", "#{")):
            continue
        if _SUMMARY_LABEL.fullmatch(label := next(filter(None, cells)).rstrip(":")):
            warnings.append(f"Line {line} is left out, as {label!r} marks a summary and not an episode.")
        elif len(cells) > len(names):
            raise InputError(
                f"{path} line {line} has {len(cells)} cells, but the header has {len(names)}",
                "If the numbers have decimal commas, separate the columns with semicolons.",
            )
        else:
            rows.append((line, cells))
    if not rows:
        raise InputError(f"{path} has a header but no episodes", "Give a table with a row for each episode.")
    # Beneath a first column of numbers, such as the episodes', a row with a word or nothing there is a total.
    numbered = list(takewhile(lambda row: _is_number(row[1][0]), rows))
    rest = rows[len(numbered) :]
    labels_episodes = not _is_wanted(names[0], column) and names[0] not in RUN_COLUMNS
    if labels_episodes and len(rest) < len(numbered) and not any(_is_number(cells[0]) for _, cells in rest):
        warnings += [
            f"Line {line} is left out, as its {header[0]!r} is no number like those above." for line, _ in rest
        ]
        rows = numbered
    return CsvTable(path, names, delimiter, rows), warnings


def return_column(table: CsvTable, column: str | None) -> str:
    found = [name for name in table.names if _is_wanted(name, column)]
    if found.count("return") == 1:
        return "return"
    if len(found) > 1:
        raise InputError(
            f"{table.path} has several columns that could hold the returns: {', '.join(found)}",
            "Name one with --column." if len(set(found)) > 1 else "Rename all but one.",
        )
    return found[0]


def numbers(table: CsvTable, name: str) -> np.ndarray:
    cells = table.cells(name) or []

    def refusal(position: int, problem: str, hint: str) -> InputError:
        return InputError(
            f"{table.path} line {table.rows[position][0]}: {name} is {cells[position]!r}, {problem}", hint
        )

    marks = set(_NUMBER_BY_DECIMAL_MARK)
    for position, cell in enumerate(cells):
        marks = {mark for mark in marks if _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(cell)}
        if not marks and _is_number(cell):
            raise refusal(position, "but earlier rows have another decimal mark", "Use one decimal mark throughout.")
        if not marks:
            raise refusal(position, "which is not a number", "Correct or remove that row.")
    mark = min(marks)
    if len(marks) > 1:
        marked = [position for position, cell in enumerate(cells) if "." in cell or "," in cell]
        mark = "," if any("," in cells[position] for position in marked) else "."
        if marked and _may_group_thousands(table, mark, beside_whole_numbers=len(marked) < len(cells)):
            problem = "where the mark could be a decimal one or group thousands"
            raise refusal(marked[0], problem, "Save the column without thousands separators, or with four decimals.")
    spelling = str.maketrans(mark, ".", "., '".replace(mark, ""))
    values = [float(cell.translate(spelling)) for cell in cells]
    for position, number in enumerate(values):
        if abs(number) > LARGEST_VALUE:
            raise refusal(position, "which is too large", "Correct or remove that row.")
    return np.array(values)


def _may_group_thousands(table: CsvTable, mark: str, beside_whole_numbers: bool) -> bool:
    """Whether to doubt a column whose every mark, as in 1,234, has exactly three digits after it."""
    if table.delimiter == ";" and len(table.names) > 1:
        return beside_whole_numbers
    return mark == "," or (beside_whole_numbers and table.delimiter != ",")
