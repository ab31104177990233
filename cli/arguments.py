"""Reads a command line before Typer does, and however wrong it is."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

FILE_OPTIONS = ("--config", "--config-dir", "--config-path", "--config-name")

_LONG = {"-cn": "--config-name", "-cp": "--config-path", "-cd": "--config-dir"}
_TAKE_SETTINGS = ("run", "train")


class Parts(NamedTuple):
    """The values of the options that name files, and the arguments that are neither options nor their values."""

    files: dict[str, list[str]]
    settings: list[str]

    def config_files(self, lenient: bool) -> Any:
        from evalkit_cli.config_files import ConfigFiles

        configs, folders, paths, names = (self.files.get(option, []) for option in FILE_OPTIONS)
        return ConfigFiles(configs, folders, [None, *paths][-1], [None, *names][-1], lenient=lenient)


def spelled_out(arguments: Sequence[str]) -> list[str]:
    """With the long names of Hydra's options. No value is optional in Typer, so ``--cfg job`` becomes a flag."""
    if not set(arguments[:1]) & set(_TAKE_SETTINGS):
        return list(arguments)
    words: list[str] = []
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if words[-1:] in (["--cfg"], ["-c"]) and (meant := _cfg(argument)):
            words[-1:] = meant
        elif set(words[-1:]) & set(FILE_OPTIONS):
            words.append(argument)
        elif name in ("--cfg", "-c") and (meant := _cfg(value)):
            words += meant
        else:
            words.append(_LONG.get(name, name) + equals + value)
    return ["--cfg-other" if word == "-c" else word for word in words]


def _cfg(value: str) -> list[str]:
    """A YAML file after --cfg is refused, but was meant for --config, so the verdicts in its out are withdrawn."""
    if re.fullmatch(r"(?![+~]*[\w.]+=).*\.ya?ml", value, re.IGNORECASE):
        return ["--cfg-other", "--config", value]
    return [f"--cfg-{value}"] if value in ("job", "all", "hydra") else []


def parts_of(arguments: Sequence[str]) -> Parts:
    """``arguments`` begin with the command."""
    parts = Parts({}, [])
    for before, argument in pairwise(spelled_out(["run", *arguments[1:]])):
        name, equals, value = argument.partition("=")
        if before in FILE_OPTIONS:
            parts.files.setdefault(before, []).append(argument)
        elif name in FILE_OPTIONS and equals:
            parts.files.setdefault(name, []).append(value)
        elif before == "--out" or re.match(r"--(out|gate[\w.]*)=", argument):  # no such option, but it is meant
            parts.settings.append(f"out={argument}" if before == "--out" else argument[2:])
        elif not argument.startswith("-"):
            parts.settings.append(argument)
    return parts


def edited(arguments: Sequence[str], add: Sequence[str], drop: Iterable[str] = ()) -> list[str]:
    """With the settings ``add`` in place of those keys and of ``drop``.

    A key in ``drop`` takes the settings beneath it along. Naming a policy also drops the bare paths.
    """
    from evalkit_cli.overrides import key_of

    replaced, dropped = {setting.partition("=")[0] for setting in add}, set(drop)

    def stays(previous: str, argument: str) -> bool:
        if previous in FILE_OPTIONS:
            return True
        if argument.startswith("-"):
            return argument not in dropped
        key = key_of(argument) or "policy"
        return key not in replaced and key not in dropped and key.partition(".")[0] not in dropped

    return [arguments[0], *(argument for previous, argument in pairwise(arguments) if stays(previous, argument)), *add]


def for_part(arguments: Sequence[str], fixed: Mapping[str, Any], is_sweep: bool) -> list[str]:
    """The arguments of that part of a sweep in which some settings are ``fixed``."""
    from evalkit.settings.command import assignment

    return edited(arguments, [assignment(*each) for each in fixed.items()], () if is_sweep else ("-m", "--multirun"))
