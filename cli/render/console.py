"""The terminal. Nothing is ever read as markup, so a file named [red] stays as it is."""

import locale
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Without a terminal there is no edge to wrap at, but a table should still fit a CI log.
_PIPED_WIDTH = 120
_INDENT = 2
_LONGEST_NAME = 32


def console(stderr: bool = False) -> Console:
    """A console for results, or for progress and warnings."""
    stream = sys.stderr if stderr else sys.stdout
    colours: Any = None if os.environ.get("NO_COLOR") else "auto"
    terminal = Console(file=stream, color_system=colours, markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal and "COLUMNS" not in os.environ:
        terminal.width = _PIPED_WIDTH
    return terminal


def text(value: Any, style: str = "") -> Text:
    """``value`` with any control character, which a terminal would obey, spelled out."""
    return Text(_CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(value)), style)


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Print each part. Lines of text are left for the terminal to wrap, so that paths and commands copy whole."""
    terminal = console(stderr)
    for part in parts:
        terminal.print(text(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str | Text))


def say(sentence: str | Text, stderr: bool = False) -> None:
    """Print prose, wrapped between words on a terminal."""
    terminal = console(stderr)
    terminal.print(text(sentence) if isinstance(sentence, str) else sentence, soft_wrap=not terminal.is_terminal)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> RenderableType:
    """An indented table whose first ``text_columns`` may wrap; the others are numbers, set flush right."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in (headings, *rows)]
    columns = list(zip(*cells, strict=True))
    words = [max(map(cell_len, " ".join(cell.plain for cell in column).split()), default=1) for column in columns]
    numbers = [max(cell.cell_len for cell in column) for column in columns[text_columns:]]
    least_width = _INDENT + sum(words[:text_columns] + numbers) + 2 * len(columns)
    # Before a name is broken in two, the first of two intervals goes.
    if headings.count("95% interval") > 1 and least_width > console().width:
        del columns[headings.index("95% interval")]
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for position, column in enumerate(columns):
        is_text = position < text_columns
        grid.add_column(column[0], justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in list(zip(*columns, strict=True))[1:]:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def fitting_parts(
    headings: Sequence[str], rows: Sequence[Sequence[Text]], text_columns: int, spare_columns: int
) -> list[tuple[list[str], list[list[Text]]]]:
    """The headings and rows of as many tables as it takes to fit the terminal. A long name is left to fold."""
    widths = [max(cell_len(heading), *(row[at].cell_len for row in rows)) + 2 for at, heading in enumerate(headings)]
    room = console().width - sum(min(width, _LONGEST_NAME) for width in widths[:text_columns])
    parts = [list(range(text_columns, len(headings) - spare_columns))]
    for at in range(len(headings) - spare_columns, len(headings)):
        if parts[-1] and sum(widths[each] for each in (*parts[-1], at)) > room:
            parts.append([])
        parts[-1].append(at)
    chosen = [[*range(text_columns), *part] for part in parts]
    return [([headings[at] for at in part], [[row[at] for at in part] for row in rows]) for part in chosen]


def has_unicode() -> bool:
    """Whether block characters can be printed."""
    # In the C locale Python writes UTF-8 all the same, which such a terminal cannot show.
    return not console().options.ascii_only and locale.getencoding() not in ("ANSI_X3.4-1968", "US-ASCII")
