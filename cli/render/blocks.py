"""Renders blocks on the terminal."""

from collections.abc import Iterable

from rich.text import Text

from evalkit.core.blocks import Block, Closer, Command, Finding, Heading, Lines, Table, shown_in
from evalkit.views.sketches import IN_ASCII
from evalkit_cli.render.console import console, has_unicode, say, show, text
from evalkit_cli.render.tables import table_lines

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def show_blocks(blocks: Iterable[Block]) -> list[Closer]:
    """Print them, with a blank line around each table and drawing. Gives the jobs that they pick."""
    closers, is_led_into, wants_room = [], True, False
    for block in shown_in("terminal", blocks):
        if isinstance(block, Closer):
            closers.append(block)
            continue
        if block == Lines([]):
            continue
        is_roomy = isinstance(block, Table | Heading) or (isinstance(block, Lines) and block.lines[0][0] == " ")
        leads_in = isinstance(block, str) and block.endswith(":")
        if (is_roomy or leads_in or wants_room) and not is_led_into:
            show("")
        is_led_into, wants_room = leads_in, is_roomy
        match block:
            case Heading(title, subtitle):
                say(Text.assemble(text(title, "bold"), text(subtitle and f", {subtitle}")))
            case Table():
                show(*table_lines(block, console().width))
            case Lines(lines):
                show(*(line if has_unicode() else line.translate(IN_ASCII) for line in lines))
            case Command(purpose, line):
                say(f"{purpose}:")
                show(f"  {line}")
            case Finding(sentence, tone):
                say(text(sentence, _STYLES.get(tone, "")))
            case str():
                say(block)
    return closers
