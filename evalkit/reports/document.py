"""A report before it has a format: verdicts, then sections of blocks. All its strings are plain text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evalkit.core.blocks import Block, Closer, Figure, Finding, Heading, Table, Tone, shown_in

MAX_FIGURES = 60
_IN_VIEW = 5

# The gravest comes first.
_LABELS: dict[Tone, str] = {
    "incomplete": "Incomplete",
    "fail": "Gate failed",
    "inconclusive": "Gate inconclusive",
    "pass": "Gate passed",
    "finding": "Findings",
}


class Section(NamedTuple):
    """A ``folded`` one stays closed until the reader opens it."""

    title: str
    subtitle: str
    blocks: list[Block]
    folded: bool


class Verdict(NamedTuple):
    """The sentences of one tone: the ``first`` few, which are always in view, and the ``rest``."""

    tone: Tone
    label: str
    first: list[str]
    rest: list[str]


@dataclass
class Document:
    """Collects what a report says. Its ``warnings`` must reach the user even if the format has no place for them."""

    title: str
    sections: list[Section] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _sentences: dict[Tone, list[str]] = field(default_factory=lambda: {tone: [] for tone in _LABELS})

    @property
    def verdicts(self) -> list[Verdict]:
        """The gravest first."""
        return [
            Verdict(tone, _LABELS[tone], said[:_IN_VIEW], said[_IN_VIEW:])
            for tone, said in self._sentences.items()
            if said
        ]

    def state(self, tone: Tone, *sentences: str) -> None:
        """Add to the verdicts at the top. The lines of an error, its cause and its hint, become sentences."""
        self._sentences[tone] += [re.sub(r"\.?\n", ". ", sentence) for sentence in sentences]

    def take(self, blocks: Iterable[Block], prefix: str = "", in_order: bool = False) -> list[Closer]:
        """Add a view's findings after ``prefix``, and its sections, by default the open ones first.

        Gives its closer looks.
        """
        sections: list[tuple[Heading, list[Block]]] = []
        closers = []
        for block in shown_in("report", blocks):
            if isinstance(block, Heading):
                sections.append((block, []))
            elif isinstance(block, Finding):
                self.state(block.tone, prefix + block.text)
            elif isinstance(block, Closer):
                closers.append(block)
            else:
                sections[-1][1].append(block)
        for heading, contents in sorted(sections, key=lambda section: section[0].folded and not in_order):
            self.add(heading.title, contents, heading.subtitle, heading.folded)
        return closers

    def add(self, title: str, blocks: Sequence[Block], subtitle: str = "", folded: bool = False) -> None:
        """Add a section, without its empty tables. Figures past ``MAX_FIGURES`` give way to a note."""
        kept: list[Block] = []
        has_note = False
        for block in blocks:
            if isinstance(block, Figure):
                if len(self.figures) >= MAX_FIGURES and not block.file_name:
                    has_note = True
                    continue
                self.figures.append(block)
            if not isinstance(block, Table) or block.rows:
                kept.append(block)
        if has_note:
            kept.append(f"Figures are left out here: a report draws {MAX_FIGURES} at most.")
        if kept:
            self.sections.append(Section(title, subtitle, kept, folded))
