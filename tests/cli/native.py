"""A simulator and a policy that go wrong beneath Python, and a command that is as real as a fork can make it."""

import atexit
import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from evalkit_cli.main import work
from evalkit_cli.supervisor import supervise
from tests.jobs.trouble import forked
from tests.toys import Counting


def go_wrong(how):
    Path("wrong").touch()
    if how == "exit":
        ctypes.CDLL(None).exit(0)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "hang":  # with the GIL held, and deaf to signals
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(lock)
    while how == "swallow":
        try:  # noqa: SIM105
            time.sleep(600)
        except KeyboardInterrupt:
            pass
    if how == "print":
        ctypes.CDLL(None).puts(b"engine ready")
        ctypes.CDLL(None).fflush(None)
        atexit.register(print, "engine stopped")


class Simulator(Counting):
    """Notes its own process, and with ``server`` one that it starts and never stops."""

    def __init__(self, how=None, where="step", server=False):
        super().__init__()
        self.how, self.where = how, where
        Path(f"pid-{os.getpid()}").touch()
        if server:
            Path(f"pid-{subprocess.Popen(['sleep', '600'], start_new_session=True).pid}").touch()
        self.reach("constructor")

    def reach(self, place):
        if place == self.where:
            go_wrong(self.how)

    def step(self, action):
        if self.episode_seed == 7:
            self.reach("step")
        return super().step(action)

    def close(self):
        self.reach("close")


def make_policy(how, where="policy"):
    if where == "factory":
        go_wrong(how)
    return lambda observation: (observation[1] == 7 and go_wrong(how)) or 0


def start(*arguments, stdout="stdout"):
    """The supervised command, with its output in files of the working directory."""

    def command():
        atexit._clear()
        os.setsid()
        for number, name in enumerate((stdout, "stderr"), 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
        return supervise(work, arguments)

    return forked(command)


def survivors():
    stats = [Path("/proc", path.name.removeprefix("pid-"), "stat") for path in Path().glob("pid-*")]
    assert stats
    return [stat for stat in stats if stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"]
