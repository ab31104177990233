"""Sets and removes a value by its dotted name, in which a number may stand for an item of a list."""

from collections.abc import Mapping
from typing import Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit.settings.parsing import dotted, merge

ABSENT: Any = object()


def value_at(data: Any, key: str) -> Any:
    """``ABSENT`` if there is none."""
    for name in key.split("."):
        if isinstance(data, list) and _is_index(name, data):
            data = data[int(name)]
        elif isinstance(data, Mapping) and name in data:
            data = data[name]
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
    place: Any = int(name) if is_list else name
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


def _is_index(name: str, items: Any) -> bool:
    return name.removeprefix("-").isdecimal() and -len(items) <= int(name) < len(items)
