"""Writes all_settings.md from the settings dataclasses.

A class's docstring opens its section. The comment above a field is its meaning, and what follows "None: " there is
its default.
"""

import inspect
import json
import re
from collections.abc import Container
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from evalkit.core.registry import EVALUATORS
from evalkit.settings.compare import CompareSettings
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.metrics import Metric
from evalkit.settings.run import RunSettings
from evalkit.settings.train import TrainSettings

PAGE = Path(__file__).with_suffix(".md")
OPENING = """\
<!-- Generated from the comments above the settings' fields. To update it: make docs, or python docs/all_settings.py -->
# All settings

[Settings](settings.md) says how to give them. `GROUP=NAME` chooses a preset, or else sets the group's first setting.
"""
_COMMANDS = {"run": RunSettings, "compare": CompareSettings, "train": TrainSettings}
_WORDS = {int: "integer", float: "number", str: "text", bool: "boolean", dict: "mapping", Any: "any"}


def page() -> str:
    """The text of all_settings.md."""
    shown: dict[type, str] = {}
    parts = [OPENING]
    for command, settings in _COMMANDS.items():
        parts += _sections(settings, f"## evalkit {command}", "", shown)
    return "\n".join(parts)


def _sections(
    settings: type, heading: str, prefix: str, shown: dict[type, str], skip: Container[str] = ()
) -> list[str]:
    """A class's table, and then those of its groups. ``shown`` has the groups that an earlier command took too."""
    rows, groups, hints = [], [], get_type_hints(settings)
    for field in fields(settings):
        name, hint = prefix + field.name, hints[field.name]
        if field.name in skip:
            continue
        if is_dataclass(hint):
            meaning = _comment(settings, field.name) or _summary(hint)
            rows.append(f"| [`{name}.*`](#{shown.get(hint, name).replace('.', '')}) | | | {_marked_up(meaning)} |")
            if hint not in shown:
                shown[hint] = name
                groups += _sections(hint, f"### {name}", f"{name}.", shown) + _variants(hint, name, shown)
            continue
        if not (comment := _comment(settings, field.name)):
            raise ValueError(f"{settings.__name__}.{field.name} needs a comment above it, to say what it means")
        meaning, _, unset = comment.partition(" None: ")
        default = _marked_up(unset.removesuffix(".")) or _value(field)
        rows.append(f"| `{name}` | {_type(hint)} | {default} | {_marked_up(meaning)} |")
        if name == "metrics":
            groups += _sections(Metric, "### metrics.NAME", "metrics.NAME.", shown)
    table = ["", "| Setting | Type | Default | Meaning |", "|---|---|---|---|", *rows] if rows else []
    return ["\n".join([heading, "", _marked_up(_summary(settings)), *table, ""]), *groups]


def _variants(base: type, group: str, shown: dict[type, str]) -> list[str]:
    """A section for each name of a group that has settings of its own."""
    if base is EvaluatorSettings:
        classes = [EVALUATORS[name].settings for name in EVALUATORS.built_in]
    else:
        classes = base.__subclasses__() if hasattr(base, "variant") else []
    shared = [field.name for field in fields(base)]
    return [
        section
        for cls in classes
        if cls is not base
        for section in _sections(cls, f"#### {group}={cls.name}", f"{group}.", shown, shared)
    ]


def _summary(settings: type) -> str:
    return " ".join(inspect.getdoc(settings).split()).replace("``", "`")


def _comment(settings: type, name: str) -> str:
    owner = next(cls for cls in settings.__mro__ if name in inspect.get_annotations(cls))
    found = re.search(rf"((?:^    #.*\n)*)    {name}:", inspect.getsource(owner), re.MULTILINE)
    return " ".join(line.removeprefix("    #").strip() for line in found[1].splitlines()).replace("``", "`")


def _marked_up(text: str) -> str:
    """Settings, assignments and whatever else Markdown would read as markup go in backticks."""
    code = r"`[^`]*`|(?<![^\s(])(?:\{.*\}|(?=[\w./]*(?:[=_*:][\w*\[{/]|[a-z]\.[a-z*]))\S*[\w*\]}%])"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", text).replace("|", r"\|")


def _type(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return ", ".join(_type(option) for option in arguments if option is not NoneType)
    if origin is list:
        return f"list of {_type(arguments[0])}s".replace("texts", "text")
    return "group" if is_dataclass(hint) else _WORDS[origin or hint]


def _value(field: Any) -> str:
    value = field.default_factory() if field.default is MISSING else field.default
    return "not set" if value in (None, [], {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
