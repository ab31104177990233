"""Reads a table of numbers, as other tools write it and as spreadsheets save it again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from pathlib import Path

import numpy as np

from evalkit._util.csv_text import (
    DELIMITERS,
    HEADER_WITHIN_ROWS,
    Row,
    filled,
    is_number,
    numerals,
    plain_cell,
    rows_in,
    ungrouped,
)
from evalkit._util.errors import InputError, did_you_mean
from evalkit.core.episodes import LARGEST_VALUE

_RETURN_COLUMN = re.compile(r"r|((episode|episodic|ep|eval|total)_)?(return|reward|score)s?")
RUN_COLUMNS = ("run", "run_id", "training_seed", "train_seed")
_SUMMARY_LABEL = re.compile(r"(grand )?totals?|sum|mean|average|avg|median|std|stdev|min|max|count", re.IGNORECASE)


@dataclass(frozen=True)
class CsvTable:
    path: Path
    names: list[str]
    delimiter: str
    rows: list[Row]

    def cells(self, *names: str) -> list[str] | None:
        """The first of these columns that the table has."""
        position = next((self.names.index(name) for name in names if name in self.names), None)
        if position is None:
            return None
        return [cells[position] if position < len(cells) else "" for _, cells in self.rows]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    return ((line, filled(list(map(plain_cell, cells)))) for line, cells in rows_in(path, text, delimiter))


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lstrip("# ").lower())


def _is_wanted(name: str, column: str | None) -> bool:
    return name == column_name(column) if column else bool(_RETURN_COLUMN.fullmatch(name))


def _find_header(path: Path, text: str, column: str | None) -> tuple[str, Row]:
    """The delimiter and the header: the first row that names the returns, at best right above a number."""
    candidates = []
    for delimiter in DELIMITERS:
        top = list(islice(_rows(path, text, delimiter), HEADER_WITHIN_ROWS))
        if top and column is None and all(len(cells) == 1 and is_number(cells[0]) for _, cells in top):
            _require_no_index(path, [cells[0] for _, cells in top])
            # pandas calls a column with no name 0, and prints whole floats as 0.0.
            is_named = top[1:] and top[0][1] == ["0"] and all("." in cells[0] for _, cells in top[1:])
            return delimiter, (top[0][0] if is_named else 0, ["return"])
        for (line, cells), (_, below) in pairwise([*top, (0, [])]):
            wanted = [_is_wanted(column_name(cell), column) for cell in cells]
            over_number = [is_number(under) and not is_number(cell) for cell, under in zip(cells, below, strict=False)]
            both = any(map(min, wanted, over_number))
            candidates.append(((both, any(wanted), any(over_number), -line, len(cells)), delimiter, (line, cells)))
    if not candidates:
        raise InputError(f"{path} is empty", "Give a table with a header and a row for each episode.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _require_no_index(path: Path, cells: list[str]) -> None:
    """Rows such as 0,480 and 1,500 would pass for numbers with decimal commas."""
    before = [cell.partition(",")[0] for cell in cells if "," in cell]
    counts_rows = any(before[2:] and before == [*head, *map(str, range(len(cells) - len(head)))] for head in ([], [""]))
    if counts_rows or cells[0] == ",0":
        raise InputError(
            f"{path} seems to number its rows, and has no column that is named like returns",
            'Name that column, as pandas does with to_csv(path, header=["return"]).',
        )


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
    if not header_line and rows[0][1] == ["0"] and all(cells != ["0"] for _, cells in rows[1:]):
        warnings.append("The first line is counted as a return of 0. If it is pandas' header, change it to 'return'.")
    # Beneath a first column of numbers, such as the episodes', a row with a word or nothing there is a total.
    numbered = list(takewhile(lambda row: is_number(row[1][0]), rows))
    rest = rows[len(numbered) :]
    labels_episodes = not _is_wanted(names[0], column) and names[0] not in RUN_COLUMNS
    if labels_episodes and len(rest) < len(numbered) and not any(is_number(cells[0]) for _, cells in rest):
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


def numbers(table: CsvTable, name: str, are_whole: bool = False) -> np.ndarray:
    cells, lines = table.cells(name) or [], [line for line, _ in table.rows]
    by_line = dict(zip(lines, whole_numbers(table, cells) if are_whole else cells, strict=False))
    values = list(map(float, numerals(table.path, name, by_line, table.delimiter, [row for _, row in table.rows])))
    for line in (line for line, value in zip(lines, values, strict=False) if abs(value) > LARGEST_VALUE):
        problem = f"{table.path} line {line}: {name} is {by_line[line]!r}, which is too large"
        raise InputError(problem, "Correct or remove that row.")
    return np.array(values)


def whole_numbers(table: CsvTable, cells: list[str]) -> list[str]:
    """Steps, lengths or seeds without their thousands separators, unless the table prints all with three decimals."""
    marks = {cell[-4:-3] for cell in cells}
    if marks <= {".", ","} and all(re.fullmatch(r"\d+[.,]000", cell) for cell in cells):
        others = (cell for _, row in table.rows for cell in row if cell not in cells)
        if any(re.fullmatch(rf"-?\d+[{min(marks)}]\d{{3}}", cell) for cell in others):
            return [cell[:-4] for cell in cells]
    return ungrouped(cells)
