"""The observer that gathers steps in a worker, and sends them on in batches."""

import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit.recording.steps.record import BATCH_BYTES, DICT_BYTES, Steps
from evalkit.recording.steps.text import to_json
from evalkit.rollout.observers import Transition

if TYPE_CHECKING:
    from evalkit.execution.loaded import LoadedRun

_OWN_NAMES = ("episode", "env_seed", "step", "observation", "action", "reward", "terminated", "truncated", "info")


def info_name(key: str) -> str:
    """What an entry of the info is called in a record. The loop's own fields win a clash."""
    return f"info.{key}" if key.partition(".")[0] in _OWN_NAMES else key


class Collector:
    """A ``ClosingObserver`` that sends ``Steps``, in the order in which they were played."""

    def __init__(self, setup: "LoadedRun", send: Callable[[Steps], None]) -> None:
        self._send = send
        self._rows: list[np.ndarray] = []
        self._infos: list[dict[str, Any]] = []
        self._bytes = 0
        self._dtype: np.dtype | None = None

    def observe(self, transition: Transition) -> None:
        columns = {
            "episode": transition.index,
            "env_seed": transition.env_seed,
            "step": transition.step,
            **dict(_named_leaves("observation", transition.observation)),
            **dict(_named_leaves("action", transition.action)),
            "reward": transition.reward,
            "terminated": transition.terminated,
            "truncated": transition.truncated,
        }
        if self._dtype is None:
            self._dtype = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
        rows = np.empty(len(transition.index), self._dtype)
        for name, column in columns.items():
            rows[name] = column
        self._rows.append(rows)
        self._bytes += sys.getsizeof(rows)
        for info in transition.infos or ():
            entries = {info_name(key): _recordable(value) for key, value in info.items()}
            self._infos.append(entries)
            self._bytes += DICT_BYTES + sum(map(sys.getsizeof, entries.values()))
        if self._bytes >= BATCH_BYTES:
            self.close()

    def close(self) -> None:
        if self._rows:
            steps = Steps(np.frombuffer(b"".join(map(np.ndarray.tobytes, self._rows)), self._dtype), self._infos)
            self._rows, self._infos, self._bytes = [], [], 0
            self._send(steps)


def _named_leaves(name: str, tree: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(tree, dict | tuple):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _named_leaves(f"{name}.{key}", part)
    elif tree.size:
        yield name, tree


def _recordable(value: Any) -> Any:
    """A copy, since an environment may reuse its arrays. What is no number, text, time or array becomes JSON text."""
    if type(value) in (bool, int, float, str, datetime):
        return value
    if isinstance(value, str):
        return str(value)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return to_json(value)
    if array.dtype.kind not in "biuf":
        return to_json(value)
    return array.copy() if array.ndim else array.item()
