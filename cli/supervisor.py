"""The process that the user starts. It runs nobody's code, so it is left to say how the one that does has ended."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from time import monotonic, sleep
from typing import Any

from evalkit._util import processes
from evalkit._util.errors import RunError
from evalkit._util.heartbeat import Heartbeat
from evalkit_cli import process
from evalkit_cli.ci import Verdicts
from evalkit_cli.exits import Exit

_POLL_S = 0.1
# Tools such as make and timeout send a signal twice. One that comes later is the user's, who won't wait.
_ECHO_S = 1.0
# After a signal: how long the user's code may go on, and how long saving the results may take.
_GRACE_S, _SAVING_S = 3.0, 120.0
_ORPHAN_GRACE_S = 1.0
_NAME_EPISODE = "the episode with env_seed {}".format


def supervise(work: Callable[[Sequence[str]], None], arguments: Sequence[str]) -> int:
    """Run ``work(arguments)`` in a child, and give its exit code if it says that it got to its end."""
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    heartbeat, report, signals = (
        Heartbeat(context),
        processes.shared(context, process.Report),
        list[tuple[int, float]](),
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: signals.append((number, monotonic())))
    processes.adopt_orphans()
    child = context.Process(target=_begin, args=(work, arguments, heartbeat, report))
    child.start()
    error = _watch(child, heartbeat, report, signals)
    child.kill()
    child.join()
    code = report.code if report.is_done else Exit.FAILED
    if signals and code in (Exit.FAILED, Exit.INTERRUPTED, Exit.TERMINATED):
        code = Exit.TERMINATED if signals[0][0] == signal.SIGTERM else Exit.INTERRUPTED
    if error or child.exitcode != code or code in (Exit.FAILED, Exit.INTERRUPTED, Exit.TERMINATED):
        _end_orphans()
    if not report.is_done:
        cause = processes.cause_of_death(child.exitcode) + heartbeat.whereabouts(_NAME_EPISODE)
        hint = "A simulator or a policy may have crashed, or memory run out. Episodes that had finished are kept."
        _explain(None if signals else error or RunError(f"the process {cause}", hint), arguments)
    return int(code)


def _begin(work: Callable[..., None], arguments: Sequence[str], heartbeat: Heartbeat, report: process.Report) -> None:
    processes.die_with_parent()
    heartbeat.adopt()
    process.report = report
    with suppress(OSError):  # multiprocessing took it away, and a breakpoint needs it
        sys.stdin = os.fdopen(0, closefd=False)
    work(arguments)


def _watch(child: Any, heartbeat: Heartbeat, report: Any, signals: list[tuple[int, float]]) -> RunError | None:
    """Wait until the child has ended, or must be."""
    passed_on_at = -_ECHO_S
    while child.is_alive():
        if heartbeat.is_overdue():
            return heartbeat.timeout(_NAME_EPISODE)
        if signals:
            (number, first_at), now = signals[0], monotonic()
            is_saving = report.has_heard and not heartbeat.call and not report.is_done
            if now - first_at > (_SAVING_S if is_saving else _GRACE_S) or signals[-1][1] - first_at > _ECHO_S:
                break
            if now - passed_on_at > _ECHO_S:  # again and again, since the user's code may swallow it
                os.kill(child.pid, number)
                passed_on_at = now
        if wait([child.sentinel], _POLL_S):
            sleep(0.001)  # it closes its files just before it ends
    return None


def _end_orphans() -> None:
    """Whatever the child started and did not stop has become ours, as will what those started."""
    deadline, asked = monotonic() + _ORPHAN_GRACE_S, set[int]()
    while (orphans := processes.children()) and monotonic() < deadline + _GRACE_S:
        for pid in orphans:
            with suppress(OSError):
                if pid not in asked or monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL if monotonic() > deadline else signal.SIGTERM)
                os.waitpid(pid, os.WNOHANG)
        asked.update(orphans)
        sleep(0.01)


def _explain(error: RunError | None, arguments: Sequence[str]) -> None:
    from evalkit_cli.render.messages import show_error

    Verdicts(arguments).tell_of_error(error.message if error else "The command was interrupted.")
    with suppress(OSError):
        if sys.stderr.isatty():
            print("\x1b[?25h", file=sys.stderr)  # the progress bar had hidden the cursor
        show_error(error, arguments) if error else print("Interrupted.", file=sys.stderr)
