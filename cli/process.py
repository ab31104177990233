"""The state of the whole process, which only the command line may change."""

import atexit
import ctypes
import gc
import io
import os
import signal
import sys
from typing import Any, NoReturn, TextIO

from evalkit._util import heartbeat
from evalkit_cli.exits import Exit


class Report(ctypes.Structure):
    """What this process tells its supervisor, in shared memory: native code can exit with any code, 0 included."""

    _fields_ = (("has_heard", ctypes.c_bool), ("is_done", ctypes.c_bool), ("code", ctypes.c_int))


report = Report()
timeout_s: float | None = None  # also for what the user's code left to do at exit

_received: list[int] = []
_lost: list[str] = []


class _Forgiving(io.FileIO):
    """Output that can't be written is dropped, so that `evalkit run ... | head` changes no verdict."""

    holds_results = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.holds_results and not isinstance(error, BrokenPipeError):
                _lost.append(f"cannot write to standard output: {error.strerror}")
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
    sys.stdout, sys.stderr = _forgiving(sys.stdout, holds_results=True), _forgiving(sys.stderr)
    # Results have a descriptor of their own now. What native code and child processes print goes with the warnings.
    os.dup2(sys.stderr.fileno(), 1)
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


def lost_output() -> str | None:
    """Why results did not reach somebody who was reading them, if so."""
    sys.stdout.flush()
    return _lost[0] if _lost else None


def leave(code: int) -> NoReturn:
    """Exit without taking torch's modules apart one by one, which takes a second."""
    report.code, report.is_done = code, True
    sys.stdout.flush()
    sys.stdout = sys.stderr
    with heartbeat.limited(timeout_s), heartbeat.inside(heartbeat.Call.LOADING):
        atexit._run_exitfuncs()
    sys.stderr.flush()
    os._exit(code)


def _interrupt(number: int, frame: object) -> None:
    _received.append(number)
    report.has_heard = True
    # A signal that comes again must not cut short the saving of results.
    handled = sys.exception()
    while handled and not isinstance(handled, KeyboardInterrupt):
        handled = handled.__context__
    if not handled and not report.is_done:
        raise KeyboardInterrupt


def _forgiving(stream: TextIO | None, holds_results: bool = False) -> TextIO:
    if stream is None:
        raw = _Forgiving(os.devnull, "w")
    else:
        raw = _Forgiving(os.dup(stream.fileno()) if holds_results else stream.fileno(), "w", closefd=False)
    raw.holds_results, encoding = holds_results, stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="backslashreplace", line_buffering=True)
