"""Errors, warnings and the commands that they suggest."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from rich.text import Text

from evalkit._util.errors import EvalkitError
from evalkit.core import plugins
from evalkit_cli.render.console import say, show, text

_OPTIONS_WITH_VALUES = ("--config", "--config-dir")


def command_with(arguments: Sequence[str], add: Sequence[str], drop: Iterable[str] = ()) -> str:
    """The user's command, ready to paste, with the settings ``add`` in place of those keys and of ``drop``.

    A key in ``drop`` takes the settings beneath it along. Naming a policy also drops the bare paths.
    """
    from evalkit_cli.overrides import key_of

    replaced, dropped = {setting.partition("=")[0] for setting in add}, set(drop)

    def stays(previous: str, argument: str) -> bool:
        if previous in _OPTIONS_WITH_VALUES:
            return True
        if argument.startswith("-"):
            return argument not in dropped
        key = key_of(argument) or "policy"
        return key not in replaced and key not in dropped and key.partition(".")[0] not in dropped

    kept = [argument for previous, argument in pairwise(arguments) if stays(previous, argument)]
    return shlex.join(["evalkit", arguments[0], *kept, *add])


def show_error(error: EvalkitError, arguments: Sequence[str]) -> None:
    """Print the cause, the hint, and the command that would fix it."""
    show_warnings(plugins.failures())
    show_cause(error.message, error.hint, command_with(arguments, error.retry_with) if error.retry_with else "")


def show_cause(message: str, hint: str = "", fix: str = "") -> None:
    say(Text.assemble(("error: ", "bold red"), text(message)), stderr=True)
    if hint or fix:
        say(Text.assemble(("hint: ", "bold"), text(hint or "Try:")), stderr=True)
    if fix:
        show(f"  {fix}", stderr=True)


def show_warnings(warnings: Iterable[str]) -> None:
    """Print each warning to stderr."""
    for warning in warnings:
        say(Text.assemble(("warning: ", "bold yellow"), text(warning)), stderr=True)


def show_settings(runs: Sequence[Any]) -> None:
    """Print each run's settings as YAML that ``--config`` reads back."""
    from evalkit.settings.files import settings_yaml

    def literal(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: literal(item) for key, item in value.items()}
        return value.replace("${", "\\${") if isinstance(value, str) else value

    print("---\n".join(settings_yaml(literal(asdict(settings))) for settings in runs), end="")
