"""The entry point: sets the process up, runs a command, and turns whatever happened into an exit code."""

import sys
from collections.abc import Sequence

from evalkit_cli import process
from evalkit_cli.exits import Exit


def run_cli(arguments: Sequence[str]) -> int:
    """Run one command line in this process, and return its exit code."""
    from evalkit_cli.app import app

    try:
        app(list(arguments), prog_name="evalkit", obj=list(arguments))
    except SystemExit as stop:
        return process.interrupt_code() if stop.code == Exit.INTERRUPTED else int(stop.code or 0)
    return Exit.OK


def main() -> None:
    """The ``evalkit`` command."""
    process.prepare()
    try:
        code = run_cli(sys.argv[1:])
    except KeyboardInterrupt:
        code = process.interrupt_code()
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = Exit.FAILED
    process.leave(code)
