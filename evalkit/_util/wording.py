"""Small turns of phrase."""

import re
from collections.abc import Sequence
from itertools import takewhile

_WILDCARD = re.compile(r"[*?]|\{\w+\}")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def counted(count: int, things: str) -> str:
    """As in "1 episode" and "1,000 episodes"."""
    return f"{count:,} {things.removesuffix('s') if count == 1 else things}"


def listed(names: list[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def differing_parts(paths: Sequence[str]) -> list[str]:
    """Each of several paths or patterns, less the folders that all begin or end with, and at best its wildcards."""
    folders = without_shared(paths, "(?<=/)")
    fixed = ["/".join(part for part in name.split("/") if not _WILDCARD.search(part)) for name in folders]
    words = [name.strip("/_. -") for name in without_shared(folders, r"(?<=[/_ -])|(?=[/_ -]|\.\D)")]
    for names in (fixed, words):
        if all(names) and len(set(names)) == len(paths) and not _WILDCARD.search("".join(names)):
            return names
    return folders if len(set(folders)) == len(paths) else list(paths)


def without_shared(names: Sequence[str], between: str) -> list[str]:
    """The names less the pieces that all begin or end with. ``between`` is a regular expression that cuts them up."""
    pieces = [re.split(between, name) for name in names]
    head = _shared([each[:-1] for each in pieces])
    tail = _shared([each[:head:-1] for each in pieces])
    return ["".join(each[head : len(each) - tail]).rstrip("/ ") for each in pieces]


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many items they all start with."""
    return len([*takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))])


def elided(names: Sequence[str], width: int, mark: str = "\u2026") -> list[str]:
    """Names that fit ``width``, or are as little longer as it takes to tell them apart.

    Long ones lose the words that they all have, from the left, and then their middle.
    """
    long = {name: re.findall(r"[^/_ :=-]*[/_ :=-]*", name) for name in names if len(name) > width}
    words = list(long.values())
    shared = [word for word in words[0] if len(word) > 2 and all(word in each for each in words)] if words[1:] else []
    brief = {name: name for name in names}
    for count in range(1, len(shared) + 1):
        lost, before = set(shared[:count]), brief
        kept = {name: "".join("\0" if word in lost else word for word in own) for name, own in long.items()}
        brief = brief | {name: re.sub("\0+", mark, text) for name, text in kept.items()}
        if len(set(brief.values())) < len(brief):
            brief = before
        elif max(map(len, brief.values())) <= width:
            break
    for most in range(width, max(map(len, names), default=0)):
        for head in ((most - 1) // 2, 0, most - 2):
            cut = {n: b if len(b) <= most else b[:head] + mark + b[head + 1 - most :] for n, b in brief.items()}
            if len(set(cut.values())) == len(cut):
                return [cut[name] for name in names]
    return [brief[name] for name in names]


def wrapped(name: str, width: int) -> list[str]:
    """A name in lines of at most ``width``, cut after a separator or before a capital if it has any."""
    lines = [""]
    for word in re.split(r"(?<=[_/ -])|(?<=[a-z])(?=[A-Z])", name):
        for piece in (word[start : start + width] for start in range(0, len(word), width)):
            lines += [""] * (len((lines[-1] + piece).rstrip()) > width)
            lines[-1] += piece
    return [line.strip() for line in lines]


def printable(text: str) -> str:
    """``text`` without the characters that XML cannot hold."""
    return _NOT_IN_XML.sub("\ufffd", text)
