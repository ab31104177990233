"""The rows and the numbers of a table, as other tools write it and as spreadsheets save it again."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from evalkit._util.errors import InputError

# The semicolon comes first: it is also the one that leaves a lone column of decimal commas whole.
DELIMITERS = ";,\t|"
HEADER_WITHIN_ROWS = 100

_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{0}' ]\d{{3}})+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
_NUMBER_BY_DECIMAL_MARK = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*")

Row = tuple[int, list[str]]  # A line number, and that line's cells.


def rows_in(path: Path, text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Each row that is not blank, without the space around its cells."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path} line {reader.line_num} is not CSV: {error}", "Check the path.") from error


def filled(cells: list[str]) -> list[str]:
    """Without the empty cells at its end."""
    return cells[: max((position + 1 for position, cell in enumerate(cells) if cell), default=0)]


def plain_cell(cell: str) -> str:
    """With the usual characters for wide digits, thin spaces and the minus sign."""
    return unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_BY_DECIMAL_MARK.values())


def ungrouped(cells: list[str]) -> list[str]:
    """For a column that can only hold whole numbers, in which 1.000 and 1,000 are therefore a thousand."""
    is_whole = all(re.fullmatch(r"\d+", cell) or _GROUPED.fullmatch(cell) for cell in cells)
    return [re.sub(r"\D", "", cell) for cell in cells] if is_whole else cells


def numerals(path: Path, name: str, cells: Mapping[int, str], delimiter: str, rows: Collection[list[str]]) -> list[str]:
    """One column's cells, given by their lines, as Python writes numbers. ``rows`` are the whole table's.

    Raises:
        InputError: A cell is no number, or could be either of two.
    """

    def refusal(line: int, problem: str, hint: str) -> InputError:
        return InputError(f"{path} line {line}: {name} is {cells[line]!r}, {problem}", hint)

    marks = set(_NUMBER_BY_DECIMAL_MARK)
    for line, cell in cells.items():
        marks = {mark for mark in marks if _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(cell)}
        if not marks and is_number(cell):
            raise refusal(line, "but earlier rows have another decimal mark", "Use one decimal mark throughout.")
        if not marks:
            raise refusal(line, "which is not a number", "Correct or remove that row.")
    mark = min(marks)
    if len(marks) > 1:  # every mark, as in 1,234, has exactly three digits after it
        marked = [line for line, cell in cells.items() if "." in cell or "," in cell]
        mark = "," if any("," in cells[line] for line in marked) else "."
        beside_whole, is_european = len(marked) < len(cells), delimiter == ";" and max(map(len, rows), default=0) > 1
        is_odd = beside_whole if is_european else mark == "," or (beside_whole and delimiter != ",")
        own = _NUMBER_BY_DECIMAL_MARK[mark].fullmatch
        if marked and (is_odd or any(is_number(cell) and not own(cell) for row in rows for cell in row)):
            problem = "where the mark could be a decimal one or group thousands"
            raise refusal(marked[0], problem, "Save the column without thousands separators, or with four decimals.")
    spelling = str.maketrans(mark, ".", "., '".replace(mark, ""))
    return [cell.translate(spelling) for cell in cells.values()]
