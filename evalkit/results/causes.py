"""One cause is one message, however many jobs it struck."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evalkit._util.errors import code_of
from evalkit._util.wording import counted, listed
from evalkit.results.sweep import Row

_MOST_NAMED, _MOST_ALIKE = 4, 2
_LONGEST_LIST = 60
_OF_THE_SAMPLE = ("few_episodes", "no_spread")
# A path, a file's name, or a number that is not part of a word.
_PARTICULARS = re.compile(r"\S*/\S*|\S+\.(?:pt|pth|zip|pkl|onnx|npz|npy|ckpt)\b|(?<![\w-])-?\d[\d.,]*(?:e[-+]\d+)?")


def cause_of(message: str) -> str:
    """What two messages of one cause share: all but their numbers and their paths."""
    return _PARTICULARS.sub("", message)


def error_cause(row: Row) -> tuple[str | None, ...]:
    """Errors that take different fixes have different causes."""
    return row["code"], cause_of(str(row["error"]).replace(row["policy_path"] or "/", "/")), *row["retry_with"]


def error_and_hint(row: Row) -> tuple[str, str]:
    """A failed row has both in one text. The lines that go on from a message are indented."""
    message, *hint = re.split(r"\n(?! )", str(row["error"]), maxsplit=1)
    return message, "".join(hint)


def by_error(rows: Iterable[Row]) -> list[list[Row]]:
    """The failed rows, those of one cause together."""
    groups = defaultdict(list)
    for row in (row for row in rows if row["status"] == "failed"):
        groups[error_cause(row)].append(row)
    return list(groups.values())


def failures(rows: Sequence[Row], names: Mapping[str, str]) -> Iterator[tuple[str, str, Row]]:
    """For each cause a message that names its jobs, the hint, and the first of them. ``names`` are by folder."""
    for first, *others in by_error(rows):
        name, (message, hint) = names[first["folder"]], error_and_hint(first)
        is_named = first["settings"].keys() <= {"policy"} and message.startswith(str(first["policy_path"]))
        likewise = f"\nLikewise {who([names[row['folder']] for row in others], len(rows))}." if others else ""
        yield f"{name}: " * (not is_named) + message + likewise, hint, first


def warnings_of(row: Row) -> list[str]:
    """How far to trust a job's own interval matters only if something shows it or is judged by it."""
    counts = row["interval_counts"] or row["gate"]
    return [warning for warning in row["warnings"] if counts or code_of(warning) not in _OF_THE_SAMPLE]


def who(names: Sequence[str], among: int, things: str = "jobs") -> str:
    """Some of ``among`` things, in few words."""
    if len(names) == among > 1:
        return f"every {things.removesuffix('s')}"
    fitting = (most for most in range(_MOST_NAMED, 1, -1) if len(", ".join(names[:most])) <= _LONGEST_LIST)
    return listed(list(names), next(fitting, 1))


def by_warning(warned: Iterable[tuple[str, str]], among: int, things: str = "jobs") -> list[tuple[str, str]]:
    """From each name and warning, for each cause whom it concerns and the first one's warning."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name, warning in warned:
        cause = cause_of(warning)
        # Two warnings of one job are two things to know.
        groups[cause if groups[cause].get(name, warning) == warning else warning][name] = warning
    said = []
    for group in groups.values():
        (name, warning), *others = group.items()
        likewise = f"{name}, and likewise {counted(len(others), f'other {things}')}"
        said.append((likewise if len(set(group.values())) > 1 else who(list(group), among, things), warning))
    return said


def once_each(warnings: Iterable[str]) -> list[str]:
    """Of warnings that each name what they are about, the first of each cause, which counts the others."""
    groups = defaultdict(list)
    for warning in dict.fromkeys(warnings):
        groups[cause_of(re.sub(r"^\S+: ", "", warning))].append(warning)
    return [
        text
        for first, *rest in groups.values()
        for text in ([f"{first} ({len(rest):,} more like this.)"] if len(rest) >= _MOST_ALIKE else [first, *rest])
    ]
