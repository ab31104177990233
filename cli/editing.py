"""Sets and removes a value by its dotted name, in which a number may stand for an item of a list."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.imports import TARGET
from evalkit.settings.parsing import dotted, key_in, merge
from evalkit.settings.targets import spellings

ABSENT: Any = object()
_MOST_REFERENCES = 10


def value_at(data: Any, key: str) -> Any:
    """``ABSENT`` if there is none."""
    for name in key.split("."):
        if isinstance(data, list) and _is_index(name, data):
            data = data[int(name)]
        elif isinstance(data, Mapping) and key_in(data, name) in data:
            data = data[key_in(data, name)]
        else:
            return ABSENT
    return data


def with_value(data: Any, key: str, value: Any, above: str = "") -> Any:
    """A copy of ``data`` with ``value`` laid over what ``key`` names. ``ABSENT`` removes that."""
    name, _, rest = key.partition(".")
    is_list = isinstance(data, list) or (above.endswith("wrappers.") and name.isdecimal())
    items = list(data if isinstance(data, list) else []) if is_list else dict(data if isinstance(data, Mapping) else {})
    if is_list and not _is_index(name, items):
        raise InputError(
            f"{above[:-1]} has {len(items)} item{'s' * (len(items) != 1)}, so there is no {above}{name}",
            "Items count from 0. To add one, give the whole list.",
        )
    place: Any = key_in(items, name) if isinstance(items, dict) else int(name)
    before = value_at(items, name)
    if rest:
        if above.endswith("wrappers.") and isinstance(before, str):
            before = {"_target_": before}
        items[place] = with_value(before, rest, value, f"{above}{name}.")
    elif value is ABSENT:
        del items[place]
    else:
        items[place] = merge(before, value) if isinstance(before, Mapping) and isinstance(value, Mapping) else value
    return items


def without(data: dict[str, Any], key: str, expected: Any) -> dict[str, Any]:
    """For ``~key``, or ``~key=expected``."""
    found = value_at(data, key)
    if found is ABSENT:
        hint = "~ removes what a preset, a config file or an earlier argument gives."
        raise InputError(f"~{key} has nothing to remove", did_you_mean(key, dotted(data)) or hint)
    if expected is not None and found != expected:
        raise InputError(f"~{key}={expected} does not apply, as {key} is {found}", f"~{key} removes any value.")
    return with_value(data, key, ABSENT)


def readied(data: dict[str, Any], keys: Iterable[str], beside: Collection[str]) -> dict[str, Any]:
    """The same settings, written so that each of ``keys`` finds what it is about to change.

    Beside a ``_target_``, env.k and env.kwargs.k are one setting, so its value moves to the name that is used.
    """
    has_target = TARGET in beside or value_at(data, f"env.{TARGET}") is not ABSENT
    for key in keys:
        if has_target and (names := spellings(key, beside)):
            data = _opened(_opened(data, names[0]), names[1])
            if (value := value_at(data, names[1])) is not ABSENT:
                data = with_value(with_value(data, names[1], ABSENT), names[0], value)
        data = _opened(data, key)
    return data


def _opened(data: dict[str, Any], key: str) -> dict[str, Any]:
    """A ``${site}`` on the way to ``key`` becomes a reference to each of its items, so that one can change alone."""
    for above in (key[: dot.start()] for dot in re.finditer(r"\.", key)):
        source, found = above, value_at(data, above)
        for _ in range(_MOST_REFERENCES):
            if isinstance(found, str) and (reference := re.fullmatch(r"\$\{(\.*)([\w.]+)\}", found)):
                source = ".".join([*source.split(".")[: -len(reference[1])], reference[2]])
                found = value_at(data, source)
        if source != above and found is ABSENT:
            hint = f"Give {source} first, or write {above} out."
            raise InputError(f"cannot change {key}, as {above} stands for {source}, which is not given by then", hint)
        if source != above and isinstance(found, list):
            data = with_value(data, above, [f"${{{source}.{position}}}" for position in range(len(found))])
        elif source != above and isinstance(found, Mapping):
            references = {name: f"${{{source}.{name}}}" for name in found if str(name).isidentifier()}
            data = with_value(data, above, {**found, **references})
    return data


def _is_index(name: str, items: Any) -> bool:
    return name.removeprefix("-").isdecimal() and -len(items) <= int(name) < len(items)
