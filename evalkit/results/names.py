"""Short names for a sweep's jobs: only what tells one from another, written as it is typed."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evalkit._util.wording import without_shared
from evalkit.results.sweep import CHECKPOINT_KEYS, Row
from evalkit.settings.command import assignment
from evalkit.settings.parsing import dotted

_SHORT_ENOUGH, _SHORT_ENOUGH_ALONE = 20, 40
_GROUP = re.compile(r"^(env|policy)\.(kwargs|options|perturb)\.")
_BARE = ("policy", "scenario", "env")  # their values are names already


def telling(swept: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each job's settings, less those that all share. A mapping counts entry by entry."""
    flat = [dotted(each) for each in swept]
    keys = dict.fromkeys(key for each in flat for key in each)
    differing = [key for key in keys if len({repr(each.get(key, ...)) for each in flat}) > 1]
    return [{key: each[key] for key in differing if key in each} for each in flat]


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Such as ``g`` for ``env.kwargs.g``, unless two would then be alike."""
    short = {key: _GROUP.sub("", key) for key in keys}
    counts = Counter(short.values())
    return {key: name if counts[name] == 1 and name not in _BARE else key for key, name in short.items()}


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else assignment("value", value).removeprefix("value=")


def label(settings: Mapping[str, Any]) -> str:
    """As in "demo g=1.6 deterministic=false"."""
    flat = dotted(settings) or settings
    names = short_keys(flat)
    keys = sorted(flat, key="policy".__ne__)
    return " ".join(f"{names[key]}=" * (key not in _BARE) + as_typed(flat[key]) for key in keys)


def short_paths(paths: Iterable[str]) -> tuple[dict[str, str], str]:
    """Long paths less the folders or the module that all share, and the pattern whose * they then fill, if any."""
    whole = {path: path for path in paths}
    nested = [path for path in whole if re.search("[/:]", path)]
    if not nested or max(map(len, nested)) <= (_SHORT_ENOUGH if nested[1:] else _SHORT_ENOUGH_ALONE):
        return whole, ""
    cut = r"(?<=[/:])(?!/)"
    parts = without_shared(nested, cut) if nested[1:] else re.split(cut, nested[0])[-1:]
    short = whole | dict(zip(nested, parts, strict=True))
    if short == whole or not all(parts) or len(set(short.values())) < len(whole):
        return whole, ""
    ends = [(path[:at], path[at + len(short[path]) :]) for path in nested[:1] for at in range(len(path))]
    fitting = ("*".join(pair) for pair in ends if all(short[path].join(pair) == path for path in nested))
    return (short, pattern) if (pattern := next(fitting, "")) else (whole, "")


def with_short_paths(rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """Copies to show, and a sentence that says what their paths leave out."""

    def key_of(row: Row) -> str:
        return next((key for key in reversed(CHECKPOINT_KEYS) if isinstance(row["settings"].get(key), str)), "")

    paths = [str(row["settings"].get(key_of(row)) or row["policy_path"] or row["folder"]) for row in rows]
    short, pattern = short_paths(paths)
    shown = [
        row | {"settings": row["settings"] | {key: short[path]}}
        if (key := key_of(row))
        else row | {"policy_path": short[path]}
        for row, path in zip(rows, paths, strict=True)
    ]
    return shown, [f"Names are short for {pattern}"] if pattern else []


def job_names(rows: Sequence[Row]) -> dict[str, str]:
    """By each row's folder, as in "demo seed=1 on moon"."""

    def name(settings: Mapping[str, Any]) -> str:
        places = {key: value for key, value in settings.items() if key in ("scenario", "env")}
        rest = {key: value for key, value in settings.items() if key not in places}
        return " on ".join(filter(None, (label(rest), label(places))))

    shown, _ = with_short_paths(rows)
    return {
        row["folder"]: name(own or row["settings"]) or str(row["policy_path"])
        for row, own in zip(shown, telling([row["settings"] for row in shown]), strict=True)
    }
