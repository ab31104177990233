"""Small turns of phrase."""

import re

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def counted(count: int, things: str) -> str:
    """As in "1 episode" and "1,000 episodes"."""
    return f"{count:,} {things.removesuffix('s') if count == 1 else things}"


def listed(names: list[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def printable(text: str) -> str:
    """``text`` without the characters that XML cannot hold."""
    return _NOT_IN_XML.sub("\ufffd", text)
