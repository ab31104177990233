"""The settings by their dotted names, with their types, for whatever must know them before a run is composed."""

import types
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_GO_TO_THE_USERS_CODE = {"kwargs", "options", "wrappers"}


@cache
def types_of(cls: Any) -> dict[str, tuple[Any, ...]]:
    """What each setting may be. A group has the settings of all its subclasses that are loaded, as algo has PPO's."""
    found: dict[str, tuple[Any, ...]] = {}
    for kind in _with_subclasses(cls):
        hints = get_type_hints(kind)
        for name, hint in ((each.name, hints[each.name]) for each in fields(kind)):
            options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
            found[name] = (*found.get(name, ()), *options)
            for group in (each for each in options if isinstance(each, type) and is_dataclass(each)):
                found |= {f"{name}.{inner}": each for inner, each in types_of(group).items()}
    return found


def words_for(options: tuple[Any, ...]) -> list[str]:
    """The values of a setting that can be listed."""
    listed = [str(word) for option in options if get_origin(option) is Literal for word in get_args(option)]
    return [*listed, *(["true", "false"] if bool in options else [])]


def is_text(cls: type, key: str) -> bool:
    """Whether "7" stays text in this setting."""
    if options := types_of(cls).get(key):
        return str in options and not {int, float} & set(options)
    is_constructors = key.startswith("env.") and ".".join(key.split(".")[:2]) not in types_of(cls)
    return is_constructors or not _GO_TO_THE_USERS_CODE.isdisjoint(key.split("."))


def _with_subclasses(cls: Any) -> Iterator[Any]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)
