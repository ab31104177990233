"""What each setting is, said once beside its type, and everything that is read off that."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from enum import Flag, auto
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

from evalkit._util.files import existing, plain
from evalkit.settings.parsing import dotted


class Mark(Flag):
    """Goes in a field's ``Annotated``. A field that states no effect has its group's, and in the end ``PLAY``."""

    # Its effect.
    PLAY = auto()  # changes what happens in an episode
    RECORD = auto()  # changes only what an episode's record holds
    VERDICT = auto()  # changes which episodes are played, or how they are judged
    NO_NUMBER = auto()  # changes how the work is done, or what is kept of it
    # What its value is.
    PATH = auto()  # a file or folder, which the command line takes as typed
    ARGUMENTS = auto()  # handed to the user's code, so any text in it may name a file
    CODE = auto()  # may name a module
    RECORDABLE = auto()  # a checkpoint or its sidecar may give it


class Alike(frozenset[Any]):
    """Also goes in ``Annotated``: the values of a setting between which no number changes."""


EFFECTS = Mark.PLAY | Mark.RECORD | Mark.VERDICT | Mark.NO_NUMBER
CHANGES_RECORDS = Mark.PLAY | Mark.RECORD
_NAMES_FILES = Mark.PATH | Mark.ARGUMENTS


def marked(cls: type, wanted: Mark) -> list[str]:
    """The fields of a settings class that have any of these marks."""
    return [name for name in _annotations(cls) if _marks(cls, name, Mark.PLAY) & wanted]


def walk(settings: Any, prefix: str = "", effect: Mark = Mark.PLAY) -> Iterator[tuple[str, Any, Mark]]:
    """The dotted name, the value and the marks of every setting."""
    for name, marks, alike, may_be_group in _fields(settings.__class__, effect):
        value = getattr(settings, name)
        if may_be_group and is_dataclass(value):
            yield from walk(value, f"{prefix}{name}.", marks & EFFECTS)
        elif may_be_group and isinstance(value, dict):
            for key, group in value.items():
                yield from walk(group, f"{prefix}{name}.{key}.", marks & EFFECTS)
        else:
            yield prefix + name, value, Mark.NO_NUMBER if alike and value in alike else marks


def values_of(settings: Any, wanted: Mark) -> dict[str, Any]:
    """The settings that have any of these marks, as plain data under dotted names."""
    return dotted(plain({name: value for name, value, marks in walk(settings) if _has(marks, wanted)}))


def with_texts(settings: Any, wanted: Mark, change: Callable[[str], str]) -> Any:
    """``settings`` with ``change`` applied to all text in the settings that have any of these marks."""
    changed = {}
    for name, marks, _, may_be_group in _fields(settings.__class__, Mark.PLAY):
        value = getattr(settings, name)
        if may_be_group and is_dataclass(value):
            changed[name] = with_texts(value, wanted, change)
        elif may_be_group and isinstance(value, dict) and value:
            changed[name] = {key: with_texts(group, wanted, change) for key, group in value.items()}
        elif _has(marks, wanted) and value:
            changed[name] = _changed(value, change)
    is_same = all(value is getattr(settings, name) for name, value in changed.items())
    return settings if is_same else replace(settings, **changed)


def input_paths(settings: Any) -> dict[str, Path]:
    """Each file or folder that exists and that the episodes may depend on, by the setting that names it."""
    named = (
        pair
        for name, value, marks in walk(settings)
        if value and _has(marks, CHANGES_RECORDS) and _has(marks, _NAMES_FILES)
        for pair in texts_in(name, value)
    )
    return {name: path for name, text in named if (path := existing(text))}


def texts_in(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each piece of text in a setting, however deep, under its dotted name."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from texts_in(f"{name}.{key}", item)
    elif isinstance(value, str | Path):
        yield name, str(value)


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is dict:
        return {key: _changed(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_changed(item, change) for item in value)
    return type(value)(change(str(value))) if type(value) is str or isinstance(value, Path) else value


def _has(marks: Mark, wanted: Mark) -> int:
    return marks._value_ & wanted._value_  # a sweep asks a million times, and Flag's own & is slow


@cache
def _fields(cls: Any, effect: Mark) -> list[tuple[str, Mark, Alike | None, bool]]:
    """Each one's name, marks and ``Alike``, and whether it may hold further settings."""
    hints = get_type_hints(cls)
    return [
        (
            name,
            _marks(cls, name, effect),
            next((note for note in notes if isinstance(note, Alike)), None),
            _may_hold_settings(hints[name]),
        )
        for name, notes in _annotations(cls).items()
    ]


def _may_hold_settings(hint: Any) -> bool:
    return is_dataclass(hint) or any(map(_may_hold_settings, get_args(hint)))


@cache
def _annotations(cls: Any) -> dict[str, tuple[Any, ...]]:
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: getattr(hints[field.name], "__metadata__", ()) for field in fields(cls)}


@cache
def _marks(cls: Any, name: str, effect: Mark) -> Mark:
    own = next((note for note in _annotations(cls)[name] if isinstance(note, Mark)), Mark(0))
    return own if own & EFFECTS else own | effect
