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
# An interval stays on one line, as a word does, and so does a time with its unit.
_WORD = re.compile(r"(?:\[[^][]{,40}\]|\d s\b|\S)+")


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
    """Print prose, wrapped between words on a terminal. A long path stays whole, as does code between blank lines."""
    terminal, prose = console(stderr), text(sentence) if isinstance(sentence, str) else sentence.copy()
    if terminal.is_terminal:
        lines = prose.plain.split("\n")
        prose.plain = "\n".join(
            line if "" in lines[:at] and "" in lines[at:] else _wrapped(line, terminal.width)
            for at, line in enumerate(lines)
        )
    terminal.print(prose, soft_wrap=True)


def _wrapped(line: str, width: int) -> str:
    """Spaces become line breaks, so that styles stay where they are. An indented line is code, and must copy whole."""
    if line.startswith(" "):
        return line
    characters, start = list(line), 0
    for word in _WORD.finditer(line):
        overruns, could_fit = cell_len(line[start : word.end()]) > width, cell_len(word[0]) <= width
        if word.start() > start and overruns and (could_fit or word.start() - start > width // 2):
            characters[word.start() - 1], start = "\n", word.start()
    return "".join(characters)


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> RenderableType:
    """An indented table whose first ``text_columns`` may wrap; the others are numbers, set flush right."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in (headings, *rows)]
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for position, heading in enumerate(cells[0]):
        is_text = position < text_columns
        grid.add_column(heading, justify="left" if is_text else "right", no_wrap=not is_text, overflow="fold")
    for row in cells[1:]:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, _INDENT), expand=False)


def has_unicode() -> bool:
    """Whether block characters can be printed."""
    # In the C locale Python writes UTF-8 all the same, which such a terminal cannot show.
    return not console().options.ascii_only and locale.getencoding() not in ("ANSI_X3.4-1968", "US-ASCII")
