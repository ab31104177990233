"""Errors, warnings and the commands that they suggest."""

import shlex
from collections.abc import Iterable, Sequence

from rich.text import Text

from evalkit._util.errors import EvalkitError
from evalkit.core import plugins
from evalkit_cli.arguments import edited
from evalkit_cli.render.console import say, show, text


def command_with(arguments: Sequence[str], add: Sequence[str], drop: Iterable[str] = ()) -> str:
    """The user's command, ready to paste, as ``edited`` changes it."""
    return shlex.join(["evalkit", *edited(arguments, add, drop)])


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
