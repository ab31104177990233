"""Checks plain data against the settings dataclasses."""

import dataclasses
import types
from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from evalkit._util.errors import InputError, did_you_mean

T = TypeVar("T")

_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _MismatchError(Exception):
    """A value is not of the wanted type."""


def parse(cls: type[T], data: Any, prefix: str = "") -> T:
    """Build the dataclass ``cls`` from a mapping. ``prefix`` (``"env."``) says where it sits, for messages.

    A class may define ``variant(data)``, which returns the subclass that ``data`` describes.
    """
    if isinstance(data, cls):
        return data
    kind: Any = cls
    if not isinstance(data, Mapping):
        example = f"{prefix}{next(iter(_hints(kind)))}=..."
        raise InputError(f"{prefix.rstrip('.')} holds several settings, but got {data!r}", f"Set one, as in {example}")
    if hasattr(kind, "variant"):
        kind = kind.variant(data)
    hints = _hints(kind)
    values = {}
    for key, value in data.items():
        if key not in hints:
            raise _unknown_setting(kind, prefix, str(key), value)
        try:
            values[key] = _convert(hints[key], value, f"{prefix}{key}")
        except _MismatchError:
            raise InputError(
                f"{prefix}{key} must be {_describe(hints[key])}, but got {value!r}",
                did_you_mean(str(value), map(str, _choices(hints[key]))),
            ) from None
    return kind(**values)


def require(condition: object, setting: str, rule: str, value: object) -> None:
    """Refuse a setting's value unless ``condition`` holds; ``rule`` completes "<setting> must be ..."."""
    if not condition:
        raise InputError(f"{setting} must be {rule}, but {'is not set' if value is None else f'got {value!r}'}")


def setting_names(cls: type, prefix: str = "") -> Iterator[str]:
    """The dotted name of every setting in ``cls``."""
    for name, hint in _hints(cls).items():
        yield prefix + name
        for group in (each for each in _options(hint) if isinstance(each, type) and dataclasses.is_dataclass(each)):
            yield from setting_names(group, f"{prefix}{name}.")


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``override`` laid over it, nested mappings merged key by key."""
    merged = dict(base)
    for name, value in override.items():
        key = key_in(base, name)
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def key_in(data: Mapping[Any, Any], name: Any) -> Any:
    """The key that a part of a dotted name stands for: "17" is 17 in a mapping that has whole numbers as keys."""
    is_number = isinstance(name, str) and name.removeprefix("-").isdecimal() and name not in data
    return int(name) if is_number and any(isinstance(key, int) for key in data) else name


def nested(key: str, value: Any) -> dict[str, Any]:
    """``nested("env.kwargs.g", 9)`` is ``{"env": {"kwargs": {"g": 9}}}``."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def dotted(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The inverse of ``nested``: each value under its dotted name. An empty mapping leaves no entry."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


@cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _unknown_setting(cls: type, prefix: str, key: str, value: Any) -> InputError:
    names = list(setting_names(cls, prefix))
    typed = prefix + key
    while isinstance(value, Mapping) and value:
        key, value = next(iter(value.items()))
        typed += f".{key}"
    elsewhere = [
        name for name in names if name.endswith(f".{key}") and name not in (f"baseline.{key}", f"opponent.{key}")
    ]
    hint = f"Did you mean {' or '.join(elsewhere)}?" if elsewhere else did_you_mean(typed, names)
    known = ", ".join(prefix + name for name in _hints(cls))
    return InputError(f"unknown setting {typed}", hint or f"The settings are: {known}.")


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def _choices(hint: Any) -> list[Any]:
    return [choice for option in _options(hint) if get_origin(option) is Literal for choice in get_args(option)]


def _describe(hint: Any) -> str:
    kinds = {**_NAMES, list: "a list, such as [1,2]", dict: "a mapping"}
    if list[dict[str, Any]] in _options(hint):
        kinds[list] = "a list, such as [module.Class,{_target_:module.Other,size:4}]"
    words = [kinds[kind] for option in _options(hint) if (kind := get_origin(option) or option) in kinds]
    return " or ".join([*map(str, _choices(hint)), *words]) or "a mapping"


def _convert(hint: Any, value: Any, name: str) -> Any:
    options = _options(hint)
    if value is None and type(None) in options:
        return None
    for option in options:
        try:
            return _convert_one(option, value, name)
        except _MismatchError:
            continue
    raise _MismatchError


def _convert_one(hint: Any, value: Any, name: str) -> Any:
    origin = get_origin(hint)
    if hint is Any:
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return parse(hint, {} if value is None else value, f"{name}.")
    if origin is Literal:
        for choice in get_args(hint):
            if str(choice).lower() == str(value).lower() and value is not None:
                return choice
    elif origin is list:
        items = value.tolist() if hasattr(value, "tolist") else value
        items = items if isinstance(items, list | tuple | range) else [items]
        return [_convert(get_args(hint)[0], item, name) for item in items]
    elif origin is dict:
        if isinstance(value, str) and name.endswith(".wrappers"):  # one that takes no arguments
            return {"_target_": value}
        if isinstance(value, Mapping):
            return {str(key): _convert(get_args(hint)[1], item, f"{name}.{key}") for key, item in value.items()}
    else:
        return _convert_scalar(hint, value)
    raise _MismatchError


def _convert_scalar(hint: Any, value: Any) -> Any:
    if hint is bool and str(value).lower() in _BOOLEANS:
        return _BOOLEANS[str(value).lower()]
    if hint is str and isinstance(value, str | PathLike):
        return fspath(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        if hint is str:
            return str(value)
        if hint is int and (isinstance(value, Integral) or float(value).is_integer()):
            return int(value)  # type: ignore[call-overload]
        if hint is float and value == value:
            return float(value)
    raise _MismatchError
