"""What the operating system knows of this process and its kin."""

import ctypes
import math
import mmap
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_WATCHER = "evalkit-parent-watcher"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def cpu_count(root: Path = Path("/")) -> int:
    """How many cores this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups, own = root / "sys/fs/cgroup", [Path()]
    with suppress(OSError):
        own += [Path(line.split(":", 2)[2].lstrip("/")) for line in (root / "proc/self/cgroup").read_text().split()]
    for group in {each for path in own for each in (path, *path.parents)}:
        version_1 = [groups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([groups / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError):  # no quota is "max" in version 2, and -1 in version 1
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def other_threads() -> set[threading.Thread]:
    """The threads beside this one that might hold a lock."""
    return {thread for thread in threading.enumerate() if thread.name != _WATCHER} - {threading.current_thread()}


def shared(context: Any, kind: Any) -> Any:
    """A zeroed ctypes value that a child of this multiprocessing context can be handed. A fork needs no file for it."""
    forks = context.get_start_method() == "fork"
    return kind.from_buffer(mmap.mmap(-1, ctypes.sizeof(kind))) if forks else context.RawValue(kind)


def cause_of_death(code: int) -> str:
    """A process's exit code, as the predicate of a sentence."""
    return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"


def die_with_parent() -> None:
    """For a process that multiprocessing started. On Linux it holds even in native code that keeps the GIL."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os._exit(1)

    if sys.platform == "linux" and not _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL):
        if os.getppid() != parent.pid:
            os._exit(1)
    else:
        threading.Thread(target=watch, name=_WATCHER, daemon=True).start()


def adopt_orphans() -> None:
    """On Linux, become the parent of each descendant whose own parent dies."""
    if sys.platform == "linux":
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children() -> list[int]:
    """This process's, as far as /proc tells."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _prctl(option: int, value: int) -> int:
    return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
