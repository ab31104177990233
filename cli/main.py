"""The entry point: sets the process up, runs a command, and turns whatever happened into an exit code."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from evalkit_cli import process
from evalkit_cli.arguments import spelled_out
from evalkit_cli.ci import Invocation, Verdicts
from evalkit_cli.exits import Exit

_RUN_USERS_CODE = {"run", "train", "inspect"}


def run_cli(arguments: Sequence[str]) -> int:
    """Run one command line in this process, and return its exit code."""
    arguments = spelled_out(arguments)
    verdicts = Verdicts(arguments)
    verdicts.withdraw()
    from evalkit_cli.app import app

    code: int = Exit.OK
    try:
        app(list(arguments), prog_name="evalkit", obj=Invocation(list(arguments), verdicts))
    except SystemExit as stop:
        code = process.interrupt_code() if stop.code == Exit.INTERRUPTED else int(stop.code or 0)
    if lost := process.lost_output():
        print(f"error: {lost}", file=sys.stderr)
        if code == Exit.OK:
            verdicts.tell_of_error(lost)
    return code or (Exit.FAILED if lost else Exit.OK)


def main() -> None:
    """The ``evalkit`` command."""
    if "_EVALKIT_COMPLETE" in os.environ:
        from evalkit_cli.completion import complete

        if (code := complete(os.environ)) is not None:
            sys.exit(code)
    arguments = sys.argv[1:]
    if _RUN_USERS_CODE.isdisjoint(arguments[:1]):
        work(arguments)
    from evalkit_cli.supervisor import supervise

    sys.exit(supervise(work, arguments))


def work(arguments: Sequence[str]) -> NoReturn:
    """All that the command does, in a process that is its own to change and to end."""
    try:
        process.prepare()
        code = run_cli(arguments)
    except KeyboardInterrupt:
        code = process.interrupt_code()
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = Exit.FAILED
    process.leave(code)
