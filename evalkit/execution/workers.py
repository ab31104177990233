"""Worker processes that never outlive whoever started them."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

import cloudpickle

from evalkit._util.errors import EvalkitError, RunError
from evalkit.core.plugins import OwnAdditions

_WATCHER = "evalkit-parent-watcher"
_GRACE_S = 2.0


def cpu_count() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def other_threads() -> set[threading.Thread]:
    """The threads beside this one that might hold a lock."""
    return {thread for thread in threading.enumerate() if thread.name != _WATCHER} - {threading.current_thread()}


def process_context(device: str = "cpu") -> Any:
    """Multiprocessing's fork context where forking is safe, else its spawn context, which costs seconds of imports.

    macOS's system libraries and GPU drivers don't survive a fork, and another thread's locks would stay locked.
    """
    safe = sys.platform == "linux" and device == "cpu" and not other_threads()
    return multiprocessing.get_context("fork" if safe else "spawn")


class Worker:
    """A process that runs ``work(connection, *shared)``. ``connection`` is our end, to wait on."""

    def __init__(self, context: Any, work: Callable[..., None], *shared: Any, may_refuse: bool = False) -> None:
        self.may_refuse = may_refuse  # nothing has been played yet, so its InputError stays one
        self.connection, theirs = context.Pipe()
        portable = work if context.get_start_method() == "fork" else cloudpickle.dumps((OwnAdditions(), work))
        self.process = context.Process(target=_serve, args=(portable, theirs, *shared))
        self.process.start()
        theirs.close()

    def send(self, message: Any) -> None:
        """If the process has gone, the next ``receive`` says why."""
        with suppress(OSError):
            # Multiprocessing's own pickler would move live weights into shared memory.
            self.connection.send_bytes(pickle.dumps(message))

    def receive(self, on_death: Callable[[str], tuple[str, str]]) -> Any:
        """The work's next message, or its error, raised here.

        If the process has gone, ``on_death`` turns "exited with code 1" or the like into a RunError's message and hint.
        """
        try:
            message = self.connection.recv()
        except (EOFError, OSError):
            self.process.join(5)
            code = self.process.exitcode or 0
            cause = (
                f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            )
            raise RunError(*on_death(cause), code="worker_died") from None
        if isinstance(message, EvalkitError):
            raise message if self.may_refuse else RunError(message.message, message.hint, code=message.code)
        return message

    def stop(self) -> None:
        """End the process, whatever it is doing. It gets a moment to close its environments."""
        self.process.terminate()
        self.process.join(_GRACE_S)
        self.process.kill()
        self.process.join()
        self.connection.close()


def _serve(work: Callable[..., None] | bytes, connection: Connection, *shared: Any) -> None:
    gc.freeze()  # a collection would touch every inherited object, and so copy most of the parent's memory
    # Ctrl-C reaches the whole process group. The parent handles it, and then stops us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _unwind)
    threading.Thread(target=_exit_with_parent, name=_WATCHER, daemon=True).start()
    try:
        _run(work, connection, *shared)
    except EvalkitError as error:
        connection.send(error)
    except (BrokenPipeError, ConnectionResetError, EOFError, KeyboardInterrupt):
        pass  # the parent has gone, or is stopping us
    except Exception:
        connection.send(RunError(f"a worker crashed:\n{traceback.format_exc()}", code="crashed"))


def _run(work: Callable[..., None] | bytes, *arguments: Any) -> None:
    (cloudpickle.loads(work)[1] if isinstance(work, bytes) else work)(*arguments)


def _unwind(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Once the work is over there is nothing to close, and nobody to catch an exception.
    while frame is not None and frame.f_code is not _run.__code__:
        frame = frame.f_back
    if frame is None:
        os._exit(0)
    raise KeyboardInterrupt


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
