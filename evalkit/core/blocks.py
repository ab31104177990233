"""What is said of a result, before it has a format. The terminal, Markdown and HTML each render these.

All strings are plain text. A ``str`` by itself is a paragraph.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

Tone = Literal["incomplete", "fail", "inconclusive", "pass", "finding"]
Medium = Literal["terminal", "report"]


@dataclass(frozen=True)
class Table:
    """A table of text. Its first ``text_columns`` are set flush left, and the others hold numbers or single words.

    In a terminal that is too narrow, the last ``spare_columns`` may go on in a table beneath, after the text columns.
    The ``minor`` ones, named by their headings, are left out in that order if that saves such a table.
    A ``note`` is a paragraph that goes with it.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    sortable: bool = False
    bold_row: int | None = None
    spare_columns: int = 0
    bold_cells: frozenset[tuple[int, int]] = frozenset()  # by row and column
    minor: Sequence[str] = ()
    note: str = ""


@dataclass(frozen=True)
class Figure:
    """A chart that is drawn, on Matplotlib's axes, only if the format needs it.

    One that has a ``file_name`` is a paper's: it is saved under that name, and as PDF too.
    """

    title: str
    caption: str
    draw: Callable[[Any], None]
    height_in: float = 3.0
    width_in: float = 5.2  # narrow enough for its text to be read on a phone
    file_name: str = ""


class Heading(NamedTuple):
    """Opens a section. In a report, a ``folded`` one stays closed until the reader opens it."""

    title: str
    subtitle: str = ""
    folded: bool = False


class Finding(NamedTuple):
    """Sentences to take away. A report gathers them at its top."""

    text: str
    tone: Tone = "finding"


class Lines(NamedTuple):
    """For the terminal alone, and never wrapped: a drawing in characters, or a path to copy."""

    lines: Sequence[str]


class Command(NamedTuple):
    """A line to paste into a shell."""

    purpose: str
    line: str


class Video(NamedTuple):
    """A recording. With ``alert``, it is not what it claims to be."""

    path: Path
    caption: str
    alert: str


class Closer(NamedTuple):
    """A job of a sweep that is worth a closer look. A report shows it in full, and the terminal offers its replay."""

    heading: str
    folder: str


class Only(NamedTuple):
    """Blocks for one medium. If they are a generator's, the other does not pay for them."""

    medium: Medium
    blocks: Iterable["Block"]


Block = str | Table | Figure | Heading | Finding | Lines | Command | Video | Closer | Only


def shown_in(medium: Medium, blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks that this medium renders."""
    for block in blocks:
        if isinstance(block, Only):
            yield from shown_in(medium, block.blocks if block.medium == medium else ())
        elif not isinstance(block, Figure if medium == "terminal" else Lines) and getattr(block, "rows", True):
            yield block
            yield from [block.note] if isinstance(block, Table) and block.note else []
