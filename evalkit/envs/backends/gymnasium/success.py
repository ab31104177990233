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
