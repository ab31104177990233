"""Worker processes that never outlive whoever started them."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from time import monotonic, sleep
from types import FrameType
from typing import Any

import cloudpickle

from evalkit._util import heartbeat, processes
from evalkit._util.errors import EvalkitError, RunError
from evalkit._util.import_folders import without_folders
from evalkit.core.plugins import OwnAdditions

POLL_S = 0.1
_GRACE_S = 2.0


def process_context(device: str = "cpu", may_fork: bool = True) -> Any:
    """Multiprocessing's fork context where forking is safe, else its spawn context, which costs seconds of imports.

    macOS's system libraries and GPU drivers don't survive a fork, and another thread's locks would stay locked.
    """
    safe = may_fork and sys.platform == "linux" and device == "cpu" and not processes.other_threads()
    return multiprocessing.get_context("fork" if safe else "spawn")


class Worker:
    """A process that runs ``work(connection, *shared)``, under the ``heartbeat.limited`` that it was started in.

    Args:
        name: What messages call it, and ``hint`` what they say if it dies.
        may_refuse: Nothing has been played yet, so its InputError stays one.
    """

    def __init__(
        self,
        context: Any,
        work: Callable[..., None],
        *shared: Any,
        name: str = "a worker",
        hint: str = "It may have run out of memory, or the environment crashed.",
        may_refuse: bool = False,
    ) -> None:
        self._name, self._hint, self._may_refuse = name, hint, may_refuse
        self.heartbeat = heartbeat.Heartbeat(context)
        self.connection, theirs = context.Pipe()
        forks = context.get_start_method() == "fork"
        portable = work if forks else cloudpickle.dumps((OwnAdditions(), work))
        self.process = context.Process(target=_serve, args=(portable, self.heartbeat, theirs, *shared))
        with ExitStack() if forks else without_folders():
            self.process.start()
        theirs.close()

    def send(self, message: Any) -> None:
        """If the process has gone, the next ``receive`` says why."""
        with suppress(OSError):
            # Multiprocessing's own pickler would move live weights into shared memory.
            self.connection.send_bytes(pickle.dumps(message))

    def receive(self, name_episode: Callable[[int], str] = "env_seed {}".format) -> Any:
        """The work's next message. Its error is raised here, as is a RunError if it dies or is overdue."""
        while not (has_message := self.connection.poll()) and self.process.is_alive():
            if self.heartbeat.is_overdue():
                raise self.heartbeat.timeout(name_episode)
            self.connection.poll(POLL_S)
        try:
            # A simulator that it started may hold the pipe open after its death.
            if not has_message and not self.connection.poll():
                raise EOFError
            message = self.connection.recv()
        except (EOFError, OSError):
            _await_end([self])
            cause = processes.cause_of_death(self.process.exitcode or 0) + self.heartbeat.whereabouts(name_episode)
            raise RunError(f"{self._name} {cause}", self._hint, code="worker_died") from None
        if isinstance(message, EvalkitError):
            raise message if self._may_refuse else RunError(message.message, message.hint, code=message.code)
        return message

    def close(self) -> None:
        stop([self])


def ready(workers: Collection[Worker]) -> list[Worker]:
    """Those whose ``receive`` need not wait. It may give none, after a moment."""
    readable = wait([worker.connection for worker in workers], POLL_S)
    return [w for w in workers if w.connection in readable or w.heartbeat.is_overdue() or not w.process.is_alive()]


def stop(workers: Collection[Worker]) -> None:
    """End the processes, whatever they are doing. They get a moment to close their environments."""
    try:
        for worker in workers:
            worker.process.terminate()
        _await_end(workers)
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.connection.close()


def with_timeout(work: Callable[[], Any]) -> Any:
    """``work()``. If nothing could end it here at ``timeout_s``, a worker first shows that it ends."""
    if heartbeat.is_limited_in_vain():
        with closing(Worker(process_context(), partial(_rehearse, work))) as worker:
            worker.receive()
    return work()


def _rehearse(work: Callable[[], Any], connection: Connection) -> None:
    with suppress(Exception):  # the parent will meet it too
        work()
    connection.send(None)


def _await_end(workers: Collection[Worker]) -> None:
    deadline = monotonic() + _GRACE_S
    while any(worker.process.is_alive() for worker in workers) and monotonic() < deadline:
        sleep(0.001)


def _serve(work: Callable[..., None] | bytes, own: heartbeat.Heartbeat, connection: Connection, *shared: Any) -> None:
    gc.freeze()  # a collection would touch every inherited object, and so copy most of the parent's memory
    # Ctrl-C reaches the whole process group. The parent handles it, and then stops us.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _unwind)
    processes.die_with_parent()
    own.adopt()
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
