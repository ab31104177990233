"""Which of somebody else's code this process is in, kept where the process that watches it can see.

A hang in native code can only be ended, and a crash only be reported, from outside.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_double
from enum import IntEnum
from time import monotonic
from typing import Any

from evalkit._util.errors import RunError
from evalkit._util.processes import shared

# Reading weights or starting a GPU takes seconds, however short a step is.
LEAST_LOADING_S = 10.0


class Call(IntEnum):
    NONE = 0
    STEP = 1  # or reset
    POLICY = 2
    CONSTRUCTOR = 3
    CLOSE = 4
    LOADING = 5


_SUBJECTS = {
    Call.STEP: "the environment",
    Call.POLICY: "the policy",
    Call.CONSTRUCTOR: "the environment's constructor",
    Call.CLOSE: "the environment's close()",
    Call.LOADING: "the code that was being loaded",
}
# The current call, the seed of the episode touched last, a count of signs of life, and timeout_s.
_CALL, _SEED, _BEATS, _LIMIT = range(4)
_own: Any = [0.0, -1.0, 0.0, math.inf]


def beat(seed: int | None) -> None:
    """Before each reset or step, with its episode's seed; with None after the last of a batch."""
    if seed is None:
        _own[_CALL] = 0
    else:
        _own[_CALL], _own[_SEED] = 1, seed
        _own[_BEATS] += 1


def enter(call: Call) -> None:
    _own[_CALL] = call
    _own[_BEATS] += 1


def alive() -> None:
    """The current call has got on, so its time starts anew."""
    _own[_BEATS] += 1


@contextmanager
def inside(call: Call) -> Iterator[None]:
    before = Call(int(_own[_CALL]))
    enter(call)
    try:
        yield
    finally:
        enter(before)


@contextmanager
def limited(timeout_s: float | None) -> Iterator[None]:
    """Ask whoever watches this process, or a worker that it starts, to end any call that lasts longer."""
    before, _own[_LIMIT] = _own[_LIMIT], timeout_s or math.inf
    try:
        with inside(Call.NONE):
            yield
    finally:
        _own[_LIMIT] = before


def is_limited_in_vain() -> bool:
    """Whether there is a limit, and no process that would enforce it on this one."""
    return isinstance(_own, list) and _own[_LIMIT] < math.inf


class _Imports:
    """Finds no module. A heavy library takes long to import, and each of its modules shows that it does not hang."""

    @staticmethod
    def find_spec(*arguments: Any) -> None:
        alive()


class Heartbeat:
    """Made by the watcher in shared memory, and adopted by the process that it starts."""

    def __init__(self, context: Any) -> None:
        self._state = shared(context, c_double * 4)
        self._state[:] = [0, -1, 0, _own[_LIMIT]]
        self._beats_seen, self._seen_at = 0.0, monotonic()

    def adopt(self) -> None:
        global _own
        _own = memoryview(self._state).cast("B").cast("d")
        if _Imports not in sys.meta_path:
            sys.meta_path.insert(0, _Imports)

    @property
    def call(self) -> Call:
        return Call(int(self._state[_CALL]))

    def stuck_s(self) -> float:
        """How long the current call has lasted, at least."""
        if not self.call or self._state[_BEATS] != self._beats_seen:
            self._beats_seen, self._seen_at = self._state[_BEATS], monotonic()
        return monotonic() - self._seen_at

    def is_overdue(self) -> bool:
        return self.stuck_s() > max(self._state[_LIMIT], LEAST_LOADING_S if self.call is Call.LOADING else 0)

    def timeout(self, name_episode: Callable[[int], str]) -> RunError:
        """The error for a process that is overdue."""
        episode = f"{name_episode(int(self._state[_SEED]))}: " if self.call is Call.STEP else ""
        return RunError(
            f"{episode}{_SUBJECTS.get(self.call, 'a call')} did not answer within timeout_s={self._state[_LIMIT]:g}",
            "If it may really take that long, raise timeout_s.",
            code="timeout",
        )

    def whereabouts(self, name_episode: Callable[[int], str]) -> str:
        """What it was doing when it died, as the end of a sentence."""
        seed = int(self._state[_SEED])
        if self.call > Call.STEP:
            return f" in {_SUBJECTS[self.call]}"
        return "" if seed < 0 else f" while playing {name_episode(seed)}"
