"""An environment that goes wrong on cue, without a change to any setting, and the means to survive it."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

from tests.toys import Counting

ENV = "env=tests.jobs.trouble:Fragile"
SERIAL = ("num_envs=1", "workers=1")


class Fragile(Counting):
    """Does what the file ``trouble`` says in the episode with seed 7, and logs each episode that it finishes."""

    def __init__(self, lengths=(11, 13, 12)):
        super().__init__(lengths)

    def step(self, action):
        outcome = super().step(action)
        if self.episode_seed == 7 and self.steps == 1 and Path("trouble").exists():
            how = Path("trouble").read_text()
            if how == "interrupt":
                raise KeyboardInterrupt
            if how == "SIGKILL":
                os.kill(os.getpid(), signal.SIGKILL)
            Path("waiting").touch()
            while Path("trouble").exists():
                time.sleep(0.01)
        if outcome[2] and self.episode_seed % 10**6 < 900_000:  # the trial's seeds are above
            with Path("played").open("a") as log:
                print(self.episode_seed, file=log)
        return outcome


def played():
    """The seeds of the episodes that were finished since the last call."""
    log = Path("played")
    seeds = sorted(map(int, log.read_text().split())) if log.exists() else []
    log.unlink(missing_ok=True)
    return seeds


def forked(work):
    """A started process that exits with what ``work`` returns. Unlike a new interpreter, it has torch already."""
    import evalkit.execution.executors.local.play  # noqa: F401

    process = multiprocessing.get_context("fork").Process(target=lambda: os._exit(work()))
    process.start()
    return process


def exit_code(process):
    process.join(60)
    process.kill()
    return process.exitcode


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
