"""Resolves ``${...}`` with OmegaConf, against the settings that are given and the defaults of all others."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial, reduce
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit.settings.command import escaped_text
from evalkit.settings.parsing import merge
from evalkit.settings.presets import SHORTHANDS
from evalkit_cli.overrides import value_of

_Place = tuple[Any, ...]


def as_typed(value: Any, is_path: bool) -> Any:
    """With the ``${`` of a path, or of any file.py:name, escaped if files of that very name exist."""

    def kept(place: _Place, text: str) -> str:
        file, is_code, _ = text.partition(".py:")
        head = re.match(r".*\$\{[^/]*", f"{file}.py" if is_code else text, re.DOTALL)
        return escaped_text(text) if (is_code or (is_path and not place)) and head and existing(head[0]) else text

    return _changed(value, kept)


def escaped(value: Any) -> Any:
    """What resolves to ``value``."""
    return _changed(value, lambda place, text: escaped_text(text))


def without_interpolations(data: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: without_interpolations(value) if isinstance(value, Mapping) else value for key, value in data.items()}
    return {key: value for key, value in kept.items() if "${" not in repr(value)}


def referred_to(data: Any) -> set[str]:
    """The top-level keys that interpolations name."""
    return {name for text in _texts(data) for name in re.findall(r"\$\{\s*\.*(\w+)", text)}


class Interpolator:
    """For one command, so that ``${now:...}`` is the same in all its jobs."""

    def __init__(self) -> None:
        self._now = datetime.now()

    def alone(self, value: Any, context: Mapping[str, Any] | None = None) -> Any:
        """What a value comes to that needs no more than ``context``, as ``${oc.env:TASK}``; any other as it is."""
        try:
            return self.resolved({"_value_": value}, context or {})["_value_"]
        except InputError:
            return value

    def resolved(
        self, data: dict[str, Any], context: Mapping[str, Any], is_text: Callable[[str], bool] = lambda key: True
    ) -> dict[str, Any]:
        """``context`` has further values to refer to. ``is_text`` says of a setting whether a "7" is to stay text."""
        if "${" not in repr(data):
            return data

        def of_hydra(key: str, *, _root_: Any) -> Any:
            return reduce(lambda node, name: node[name], key.split("."), _root_.hydra)

        OmegaConf.register_new_resolver("now", self._now.strftime, replace=True)
        OmegaConf.register_new_resolver("hydra", of_hydra, replace=True)
        referred = {name: context[name] for name in referred_to([data, context]) & set(context)}

        def value_at(root: Any, place: _Place, text: str) -> Any:
            value = reduce(lambda node, name: node[name], place, root)
            if OmegaConf.is_config(value):
                return OmegaConf.to_container(value, resolve=True)
            for group in SHORTHANDS.keys() & re.findall(r"(?<!\\)\$\{(\w+)\}", text):
                if OmegaConf.is_dict(root.get(group)):
                    problem = f"{'.'.join(map(str, place))} has ${{{group}}} in its text, which is several settings"
                    names = f"${{{group}.{SHORTHANDS[group]}}}, or for a preset ${{hydra:runtime.choices.{group}}}"
                    raise InputError(problem, f"Write {names}.")
            # An environment variable is text, which a typed setting takes as it would take the argument.
            return value_of(value) if isinstance(value, str) and not is_text(".".join(map(str, place))) else value

        try:
            return _changed(data, partial(value_at, OmegaConf.create(merge(data, referred))))
        except OmegaConfBaseException as error:
            cause = str(error).splitlines()[0].split("resolving interpolation: ")[-1].strip('"')
            hint = "${...} takes a setting that has a value, ${oc.env:NAME,default} or ${now:%Y-%m-%d}. \\${ is text."
            raise InputError(f"cannot resolve {error.full_key or 'a setting'}: {cause}", hint) from error


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _changed(value: Any, change: Callable[[_Place, str], Any], place: _Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _changed(item, change, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_changed(item, change, (*place, position)) for position, item in enumerate(value)]
    return change(place, value) if isinstance(value, str) and "${" in value else value
