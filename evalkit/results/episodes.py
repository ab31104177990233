"""Episode records, held as one array per column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

UNKNOWN_SUCCESS = -1

# Each column's name in files, and its attribute and type in memory.
COLUMNS: dict[str, tuple[str, Any]] = {
    "index": ("index", np.int64),
    "env_seed": ("env_seed", np.int64),
    "return": ("returns", np.float64),
    "length": ("length", np.int64),
    "terminated": ("terminated", np.bool_),
    "truncated": ("truncated", np.bool_),
    "capped": ("capped", np.bool_),
    "success": ("success", np.int8),
    "first_obs_hash": ("first_obs_hash", "S16"),
}
_SUCCESS_VALUES = {UNKNOWN_SUCCESS: None, 0: False, 1: True}
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Episodes:
    """Finished episodes. Two are equal when every record matches bit for bit.

    Attributes:
        index: The episode's place in its run.
        env_seed: The seed of its reset, from which all its randomness follows.
        returns: The float64 sum of its rewards.
        length: How many actions the policy took.
        terminated: The task reached a terminal state.
        truncated: A step limit cut the episode short.
        capped: That limit was evalkit's and not the environment's.
        success: 1, 0, or -1 when nothing tells.
        first_obs_hash: 16 hex digits that identify the first observation.
    """

    index: np.ndarray
    env_seed: np.ndarray
    returns: np.ndarray
    length: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    capped: np.ndarray
    success: np.ndarray
    first_obs_hash: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """The inverse of ``rows``. Unknown keys are ignored."""
        columns = {name: [row[name] for row in rows] for name in COLUMNS}
        columns["success"] = [UNKNOWN_SUCCESS if value is None else value for value in columns["success"]]
        return cls(*(np.array(columns[name], dtype) for name, (_, dtype) in COLUMNS.items()))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """All the episodes of ``parts``, in that order."""
        columns = zip(*(part.columns() for part in (cls.from_rows([]), *parts)), strict=True)
        return cls(*map(np.concatenate, columns))

    def columns(self) -> list[np.ndarray]:
        """The arrays, in the order of the files' columns."""
        return [getattr(self, attribute) for attribute, _ in COLUMNS.values()]

    def select(self, which: np.ndarray | slice) -> Self:
        """The episodes that a mask, an array of positions or a slice picks."""
        return type(self)(*(column[which] for column in self.columns()))

    def sorted(self) -> Self:
        """The same episodes by ascending index."""
        return self.select(np.argsort(self.index, kind="stable"))

    def rows(self) -> Iterator[dict[str, Any]]:
        """One plain dict per episode, as result.json has them."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            *numbers, success, hashes = (column[start : start + _ROWS_AT_ONCE].tolist() for column in self.columns())
            values = zip(*numbers, map(_SUCCESS_VALUES.get, success), map(bytes.decode, hashes), strict=True)
            yield from (dict(zip(COLUMNS, row, strict=True)) for row in values)

    def __len__(self) -> int:
        return len(self.index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Episodes) and all(map(np.array_equal, self.columns(), other.columns()))
