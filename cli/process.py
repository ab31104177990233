"""The state of the whole process, which only the command line may change."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Any, NoReturn, TextIO

from evalkit_cli.exits import Exit

_received: list[int] = []


class _Forgiving(io.FileIO):
    """Output that nobody reads any more is dropped, so that `evalkit run ... | head` changes no verdict."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def prepare() -> None:
    """Call first."""
    # Collecting garbage while torch is imported takes a third of the start-up, and finds none.
    gc.disable()
    # We run one process on each core, so the numerical libraries' own threads would only get in each other's way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.stdout, sys.stderr = _forgiving(sys.stdout), _forgiving(sys.stderr)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)


def imports_done() -> None:
    """Start collecting garbage again, leaving out all that has been imported."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def interrupt_code() -> Exit:
    """The exit code for a KeyboardInterrupt, which SIGTERM raises too."""
    return Exit.TERMINATED if _received[:1] == [signal.SIGTERM] else Exit.INTERRUPTED


def leave(code: int) -> NoReturn:
    """Exit without taking torch's modules apart one by one, which takes a second."""
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        code = Exit.FAILED
    os._exit(code)


def _interrupt(number: int, frame: object) -> None:
    _received.append(number)
    # Tools such as make and timeout send a signal twice. The second must not cut short the saving of results.
    if len(_received) != 2:
        raise KeyboardInterrupt


def _forgiving(stream: TextIO | None) -> TextIO:
    raw = _Forgiving(os.devnull, "w") if stream is None else _Forgiving(stream.fileno(), "w", closefd=False)
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="backslashreplace", line_buffering=True)
