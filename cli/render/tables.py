"""Fits a table to the terminal, with one line to a row."""

from collections.abc import Iterator, Sequence
from itertools import product

from rich.cells import cell_len
from rich.text import Text

from evalkit._util.wording import elided
from evalkit.core.blocks import Table
from evalkit.results.numbers import MISSING
from evalkit_cli.render.console import has_unicode, text

_GAP = 2
_FAIR_SHARE, _LEAST_SHARE = 0.4, 0.3  # of the width, for a column of names
_SHORTEST_NAME = 12
_INTERVAL = "95% interval"

_Column = Sequence[str]
"""Its heading, and then its cells."""


def table_lines(table: Table, width: int) -> Iterator[Text]:
    """Columns that don't fit go on in a table beneath, and names that don't are elided."""
    columns: list[_Column] = [
        [text(cell).plain.replace("\n", " ").replace("\t", " ") for cell in column]
        for column in zip(table.headings, *table.rows, strict=True)
    ]
    first, last = table.text_columns, len(columns) - table.spare_columns
    names = columns[:first]
    core, spare = ([c for c in part if {*c[1:]} - {"", MISSING}] for part in (columns[first:last], columns[last:]))
    # What the numbers may take, as the names give way more and more.
    room, more_room, most_room = (
        width - sum(min(_width(column), longest + _GAP) for column in names)
        for longest in (int(_FAIR_SHARE * width), int(_LEAST_SHARE * width), _SHORTEST_NAME)
    )
    intervals = [column for column in core if column[0] == _INTERVAL]
    if len(intervals) > 1 and _width(*core) > room:  # the later is of what the table is about
        core.remove(intervals[0])
    for limit, count in product((room, more_room), range(len(table.minor) + 1)):
        if _width(*(kept := _without(table.minor[:count], [*core, *spare]))) <= limit:
            core, spare = kept, []
            break
    if _width(*core) > more_room:
        core, spare = _without(table.minor, core), _without(table.minor, spare)
    while len(core) > 2 and _width(*core) > most_room:
        spare.insert(0, core.pop())
    parts = [core]
    for column in spare:
        if parts[-1] and _width(*parts[-1], column) > room:
            parts.append([])
        parts[-1].append(column)
    names = _narrowed(names, width - max(_width(*part) for part in parts))
    for at, part in enumerate(parts):
        yield from [Text()] * bool(at)
        yield from _lines(names, part, table.bold_row)


def _without(headings: Sequence[str], columns: list[_Column]) -> list[_Column]:
    return [column for column in columns if column[0] not in headings]


def _width(*columns: _Column) -> int:
    return sum(max(map(cell_len, column)) + _GAP for column in columns)


def _narrowed(names: list[_Column], room: int) -> list[_Column]:
    """The widest give way first."""
    widths, mark = [_width(column) for column in names], "\u2026" if has_unicode() else "~"
    fitting = (most for most in range(room, _SHORTEST_NAME, -1) if sum(min(w, most + _GAP) for w in widths) <= room)
    most = next(fitting, _SHORTEST_NAME)
    headings = elided([column[0] for column in names], most, mark)
    return [[heading, *elided(column[1:], most, mark)] for heading, column in zip(headings, names, strict=True)]


def _lines(names: list[_Column], numbers: list[_Column], bold_row: int | None) -> Iterator[Text]:
    widths = [_width(column) - _GAP for column in (*names, *numbers)]
    for at, row in enumerate(zip(*names, *numbers, strict=True), -1):
        spaces = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [cell + spaces[i] if i < len(names) else spaces[i] + cell for i, cell in enumerate(row)]
        if line := (" " * _GAP).join(["", *cells]).rstrip():
            yield Text(line, "bold" * (at in (-1, bold_row)))
