"""The shipped presets, read as plain YAML, and the shorthands that need none."""

import re
from collections.abc import Mapping
from functools import reduce
from importlib.resources import files
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.imports import TARGET
from evalkit.core import plugins
from evalkit.settings.files import read_settings
from evalkit.settings.parsing import merge, nested, parse
from evalkit.settings.targets import env_of_target

T = TypeVar("T")

PRESETS = Path(str(files("evalkit_configs")))

# What `group=value` sets when the value names no preset.
SHORTHANDS = {
    "env": "id",
    "policy": "path",
    "device": "name",
    "evaluator": "name",
    "executor": "name",
    "suite": "path",
    "logger": "name",
}


def preset_names(group: str, folder: Path = PRESETS) -> list[str]:
    """The presets of one group in a config folder."""
    return sorted(path.stem for path in (folder / group).glob("*.yaml"))


def preset_folders(group: str, value: object) -> list[Path]:
    """Where to look for ``group=value``. Plugins are asked only for a bare name that means nothing else."""
    is_bare = isinstance(value, str) and re.fullmatch(r"[\w-]+", value) and not re.search(r"-v\d+$", value)
    if not is_bare or not preset_names(group) or value in preset_names(group):
        return [PRESETS]
    return [PRESETS, *plugin_folders()]


def plugin_folders() -> list[Path]:
    return [each.value for each in plugins.additions("presets").values()]


def assigned(key: str, value: Any) -> dict[str, Any]:
    """The settings that ``key=value`` stands for. ``baseline=`` gives the path, beside which others may stand."""
    if key == "team" and isinstance(value, Mapping):
        return reduce(merge, (assigned(f"team.{agent}", own) for agent, own in value.items()), {"team": {}})
    return nested(f"{key}.path" if is_like_policy(key) and isinstance(value, str | PathLike) else key, value)


def is_like_policy(key: str) -> bool:
    """Whether this setting names another policy, and takes the ``policy.*`` settings."""
    return key in ("baseline", "opponent") or (key.startswith("team.") and key.count(".") == 1)


def shorthand(group: str, value: str, presets: list[str]) -> dict[str, Any]:
    """The settings that ``group=value`` stands for when it is none of ``presets``."""
    if group not in SHORTHANDS:
        raise InputError(f"unknown {group} {value!r}", did_you_mean(value, presets) or f"Try {', '.join(presets)}.")
    return {group: {SHORTHANDS[group]: value}}


def from_keywords(cls: type[T], keywords: Mapping[str, Any]) -> T:
    """Settings from a Python call's keywords, in which ``__`` stands for a dot and a group may be given by name."""
    layers: list[dict[str, Any]] = [{}]
    # A group comes before the settings within it, in whatever order they were given.
    for key, value in sorted(keywords.items(), key=lambda item: "__" in item[0] or "." in item[0]):
        presets = preset_names(key)
        if found := [
            folder
            for folder in preset_folders(key, value)
            if isinstance(value, str) and value in preset_names(key, folder)
        ]:
            layers.append({key: read_settings(found[0] / key / f"{value}.yaml")})
        elif presets and isinstance(value, str | PathLike):
            layers.append(shorthand(key, fspath(value), presets))
        elif value is not None or not presets:
            layers.append(assigned(key.replace("__", "."), value))
    data = reduce(merge, layers)
    beside = (env for layer in layers if isinstance(env := layer.get("env"), Mapping) and TARGET in env)
    return parse(cls, data | {"env": env_of_target(data["env"], next(beside, ()))} if "env" in data else data)
