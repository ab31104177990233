"""What the paths of checkpoints say about their training runs and steps."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import PurePath
from typing import NamedTuple

# 1200, 1_200_000, 500k, 1.5M or 1e6, but no part of "a2c" or "0.95".
COUNT = (
    r"(?<!\d)(?<!\d\.)"
    r"(\d{1,3}(?:[_,]\d{3}){0,4}[_,]000|\d{1,6}(?:\.\d{1,6})?(?:[km]|e\+?\d{1,2})|\d{1,18})"
    r"(?!\.?\d)"
)
_GAP = r"[-_=. ]?"
# The finer unit wins when a name has both, as in "epoch=3-step=1200".
_UNITS = (r"(?:time)?steps?|frames?", r"iter(?:ation)?s?|itr|updates?|epochs?|ep(?:isode)?s?|gen(?:eration)?s?")
_RUN_LABEL = r"(?<![a-z])(?:seed|run|trial)[-_=]?\d+"
_NO_STEP = rf"{_RUN_LABEL}|(?<![a-z])(?:(?:rew(?:ard)?|return|score|loss|lr)[-_=]{{0,2}}[\d.]+|(?:v|td|sb|c(?=51))\d+)"
_STEP_FOLDER = r"(?:checkpoint|ckpt)?[-_]?\d+"
# What a trainer puts within the folder of a run.
_PART_OF_A_RUN = r"checkpoints?|ckpts?|best(_model)?"
_PLAIN_DIGITS = str.maketrans({"k": "e3", "m": "e6", "_": "", ",": ""})


class Place(NamedTuple):
    """A checkpoint's training run, and its step if its path gives one."""

    run: str
    step: int | None


class _Count(NamedTuple):
    value: int
    series: str  # what the name shares with those of the same run


def places(paths: Sequence[str]) -> dict[str, Place]:
    """The place of each path. A run is a folder, or one of several numbered series in a folder."""
    folders = defaultdict(list)
    for path in paths:
        folders[PurePath(path).parent].append(path)
    found: dict[str, Place] = {}
    for folder, members in folders.items():
        counts = _counts({path: _stem(path) for path in members})
        if not counts and (step := _folder_step(folder.name.lower())) is not None:
            found |= dict.fromkeys(members, Place(str(folder.parent), step))
            continue
        series = {name for name, size in Counter(count.series for count in counts.values()).items() if size > 1}
        for path in members:
            count = counts.get(path)
            apart = count is not None and len(series) > 1 and count.series in series
            found[path] = Place(str(folder / f"{count.series}*" if count and apart else folder), count and count.value)
    runs = {place.run for place in found.values()}
    parts = {run for run in runs if re.fullmatch(_PART_OF_A_RUN, PurePath(run).name) and _above(run) in runs}
    return {path: at._replace(run=_above(at.run)) if at.run in parts else at for path, at in found.items()}


def count_of(text: str) -> int:
    """The value of a ``COUNT``."""
    return int(Decimal(text.lower().translate(_PLAIN_DIGITS)))


def _above(folder: str) -> str:
    return str(PurePath(folder).parent)


def _stem(path: str) -> str:
    return re.sub(r"(\.[a-z_][a-z_2]*)+$", "", PurePath(path).name.lower())


def _folder_step(name: str) -> int | None:
    count = _labelled(name) or (next(iter(_bare(name)), None) if re.fullmatch(_STEP_FOLDER, name) else None)
    return count and count.value


def _counts(stems: dict[str, str]) -> dict[str, _Count]:
    """The step in each name that has one. Of several bare numbers, it is the only one that differs between names."""
    bare = {path: _bare(stem) for path, stem in stems.items()}
    columns = defaultdict(set)
    for counts in bare.values():
        for position, count in enumerate(counts):
            columns[len(counts), position].add(count.value)
    found = {}
    for path, counts in bare.items():
        varying = [count for i, count in enumerate(counts) if len(counts) == 1 or len(columns[len(counts), i]) > 1]
        if step := _labelled(stems[path]) or (varying[0] if len(varying) == 1 else None):
            found[path] = step
    return found


def _labelled(stem: str) -> _Count | None:
    text, matches = _masked(stem), []
    for unit in _UNITS:
        after = re.search(rf"(?<![a-z])(?:{unit}){_GAP}{COUNT}", text)
        before = re.search(rf"{COUNT}{_GAP}(?:{unit})(?![a-z])", text)
        # A plural can count either neighbour, as in "2000_steps_3" and "epochs_3_steps_2000".
        if before and after and before[0].endswith("s") and count_of(before[1]) > count_of(after[1]):
            after = None
        matches.append(after or before)
    found = [match for match in matches if match]
    return _count(stem, found[0], min(match.start() for match in found)) if found else None


def _bare(stem: str) -> list[_Count]:
    return [_count(stem, match, match.start()) for match in re.finditer(rf"{COUNT}(?![a-z])", _masked(stem))]


def _masked(stem: str) -> str:
    return re.sub(_NO_STEP, lambda match: "#" * len(match[0]), stem)


def _count(stem: str, match: re.Match[str], start: int) -> _Count:
    return _Count(count_of(match[1]), "*".join([stem[:start], *re.findall(_RUN_LABEL, stem[start:])]))
