"""The exit codes."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    """What a command's exit code says."""

    OK = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    FAILED = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130
    TERMINATED = 143


_WORST_FIRST = (Exit.INTERRUPTED, Exit.FAILED, Exit.GATE_FAILED, Exit.INCONCLUSIVE, Exit.OK)


def worst(codes: Iterable[int]) -> Exit:
    """The code of a sweep whose jobs had these."""
    return min(map(Exit, codes), key=_WORST_FIRST.index, default=Exit.OK)
