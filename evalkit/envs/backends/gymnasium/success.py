"""Reads whether an episode has succeeded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evalkit.core.episodes import UNKNOWN_SUCCESS
from evalkit.metrics.reducers import MetricError

USUAL_KEYS = ("is_success", "success")


def success_in(info: Mapping[str, Any], keys: Sequence[str]) -> int:
    """1 or 0 by the first of these entries that is there, or UNKNOWN_SUCCESS. Several flags must all be true."""
    for key in keys:
        if (flag := info.get(key)) is None:
            continue
        if isinstance(flag, int | float | np.number | np.bool_) and flag in (0, 1):
            return int(flag)
        flags = np.ravel(np.array(flag.tolist() if hasattr(flag, "tolist") else flag, object))
        if not len(flags) or not all(each in (0, 1) for each in flags):
            raise MetricError(f"info[{key!r}] is {flag!r:.80}, and a success flag is true, false, 1 or 0")
        return int(all(flags))
    return UNKNOWN_SUCCESS


class AnyStep:
    """The best that an episode's steps say of success, in the highest layer that changes the flag, and above it."""

    def __init__(self, depth: int) -> None:
        self._ever, self._latest, self._source = [UNKNOWN_SUCCESS] * (depth + 1), [UNKNOWN_SUCCESS] * (depth + 1), 0

    def note(self, layer: int, flag: int) -> None:
        if layer and UNKNOWN_SUCCESS not in (flag, self._latest[layer - 1]) and flag != self._latest[layer - 1]:
            self._source = max(self._source, layer)
        self._ever[layer], self._latest[layer] = max(self._ever[layer], flag), flag

    @property
    def flag(self) -> int:
        return max(self._ever[self._source :])
