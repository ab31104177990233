"""A report as GitHub's Markdown, short enough for a comment on a pull request."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence

from evalkit._util.wording import printable
from evalkit.core.blocks import Block, Command, Figure, Table, Video
from evalkit.reports.document import Document, Section
from evalkit.results.gates.verdicts import markdown_text
from evalkit.results.own_files import SIGNATURE

MAX_ROWS = 30
MAX_CHARACTERS = 65_536  # the most that GitHub takes in a comment

_CUT = "The rest is too long for a comment. The HTML report has it all."


def markdown(document: Document, links: Mapping[Figure, str]) -> str:
    """The text. It shows the figures that have a URL in ``links``, and leaves the others out."""
    parts = [f"<!-- {SIGNATURE} -->", f"## {_text(document.title)}"]
    for verdict in document.verdicts:
        more = [f"{len(verdict.rest):,} more are in the HTML report."] if verdict.rest else []
        parts += [f"**{verdict.label}**", "\n".join(f"- {_text(sentence)}" for sentence in [*verdict.first, *more])]
    parts += ["\n\n".join(_section(section, links)) for section in document.sections]
    text = ""
    for part in filter(None, parts):
        if len(text) + len(part) + len(_CUT) + 3 > MAX_CHARACTERS:
            return f"{text}{_CUT}\n"
        text += f"{part}\n\n"
    return text.removesuffix("\n")


def table_alone(document: Document, links: Mapping[Figure, str]) -> str:
    """An experiment's table, however long, with its caption, what is amiss, and the figures that have a URL."""
    table, caption = document.sections[0].blocks
    assert isinstance(table, Table)
    notes = [(each.label, text) for each in document.verdicts for text in each.first if each.tone != "finding"]
    notes += [("Warning", warning) for warning in document.warnings]
    parts = [f"<!-- {SIGNATURE} -->", _table(table, len(table.rows)), _text(str(caption))]
    parts += [*(f"**{label}:** {_text(text)}" for label, text in notes), *(_block(each, links) for each in links)]
    return "\n\n".join(parts) + "\n"


def _section(section: Section, links: Mapping[Figure, str]) -> Iterator[str]:
    blocks = [block for block in section.blocks if not isinstance(block, Figure) or block in links]
    if section.blocks and not blocks:
        return
    if section.folded:
        yield f"<details><summary>{html.escape(printable(' '.join(section.title.split())))}</summary>"
    else:
        yield f"### {_text(section.title)}"
    if section.subtitle:
        yield _text(section.subtitle)
    yield from (_block(block, links) for block in blocks)
    if section.folded:
        yield "</details>"


def _block(block: Block, links: Mapping[Figure, str]) -> str:
    match block:
        case Table():
            return _table(block)
        case Figure():
            return f"![{_text(block.title)}]({links[block]})\n\n{_text(f'{block.title}. {block.caption}')}"
        case Command():
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", block.line))))
            return f"{_text(block.purpose)}:\n\n{fence}sh\n{printable(block.line)}\n{fence}"
        case Video():
            return _text(f"{block.caption} Video: {block.path.name}. {block.alert}")
    return _text(str(block))


def _table(table: Table, most: int = MAX_ROWS) -> str:
    def line(cells: Sequence[str], row: int) -> str:
        texts = (markdown_text(str(cell)) for cell in cells)
        return f"| {' | '.join(f'**{t}**' if (row, at) in table.bold_cells else t for at, t in enumerate(texts))} |"

    rules = ["---" if position < table.text_columns else "---:" for position in range(len(table.headings))]
    lines = [line(table.headings, -1), f"|{'|'.join(rules)}|", *map(line, table.rows[:most], range(most))]
    if len(table.rows) > most:
        lines += ["", f"The HTML report has the other {len(table.rows) - most:,} rows."]
    return "\n".join(lines)


def _text(text: str) -> str:
    """At the start of a line, a dash, a plus or a numeral would also begin a list."""
    return re.sub(r"^(\d*)([-+]|(?<=\d)[.)](?= |$))", r"\1\\\2", markdown_text(text))
