"""Episode records, held as one array per column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

UNKNOWN_SUCCESS = -1
# Only a simulator that has diverged gives more, and the squares that statistics need would overflow.
LARGEST_VALUE = 1e150

# The columns that every episode has: each one's name in files, and its attribute and type in memory.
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
OTHER_SUCCESS, COURSE = "other success", "course of play"  # no metric can have these names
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
        metrics: A float64 column for each further thing that was measured, by name.
        other_success: ``success`` by the rule that was not chosen, or NaN. Only the summary shows it.
        course: In a game of several agents, a checksum of its start and moves. The summary counts the distinct ones.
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
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    other_success: np.ndarray | None = field(default=None, repr=False)
    course: np.ndarray | None = field(default=None, repr=False, kw_only=True)

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> Self:
        """The inverse of ``stored``."""
        fixed = {attribute: np.asarray(columns[name], dtype) for name, (attribute, dtype) in COLUMNS.items()}
        rest = {name: np.asarray(columns[name], float) for name in columns if name not in COLUMNS}
        return cls(**fixed, other_success=rest.pop(OTHER_SUCCESS, None), course=rest.pop(COURSE, None), metrics=rest)

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """The inverse of ``rows``. Unknown keys are ignored."""
        names = rows[0].get("metrics", ()) if rows else ()
        columns = {name: [row["metrics"][name] for row in rows] for name in names}
        columns |= {name: [row[name] for row in rows] for name in COLUMNS}
        columns["success"] = [UNKNOWN_SUCCESS if value is None else value for value in columns["success"]]
        return cls.from_columns(columns)

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """All the episodes of ``parts``, in that order. Those that hold any must have the same metrics."""
        tables = [part.stored() for part in parts if len(part)] or [cls.from_rows([]).stored()]
        if any(table.keys() != tables[0].keys() for table in tables):
            raise ValueError("episodes with different metrics cannot be joined")
        return cls.from_columns({name: np.concatenate([table[name] for table in tables]) for name in tables[0]})

    def named(self) -> dict[str, np.ndarray]:
        """Every array under its name in episodes.csv, the metrics last."""
        return {name: getattr(self, attribute) for name, (attribute, _) in COLUMNS.items()} | self.metrics

    def stored(self) -> dict[str, np.ndarray]:
        """All that a repeat needs."""
        other = np.full(len(self), np.nan) if self.other_success is None else self.other_success
        return self.named() | {OTHER_SUCCESS: other} | ({} if self.course is None else {COURSE: self.course})

    def distinct(self) -> int | None:
        """How many differ in their course, if that is known."""
        return None if self.course is None else len(np.unique(self.course))

    def measured(self) -> dict[str, np.ndarray]:
        """Each metric's values, return, success and length included. An episode that doesn't tell has not succeeded."""
        success = {"success": (self.success == 1).astype(float)} if (self.success != UNKNOWN_SUCCESS).any() else {}
        return {"return": self.returns, **success, **self.metrics, "length": self.length.astype(float)}

    def columns(self) -> list[np.ndarray]:
        """The arrays, in the order of the files' columns."""
        return list(self.named().values())

    def select(self, which: np.ndarray | slice) -> Self:
        """The episodes that a mask, an array of positions or a slice picks."""
        return self.from_columns({name: column[which] for name, column in self.stored().items()})

    def sorted(self) -> Self:
        """The same episodes by ascending index."""
        return self.select(np.argsort(self.index, kind="stable"))

    def cells(self) -> Iterator[tuple[Any, ...]]:
        """Each episode's plain values, in the order of the columns."""
        for start in range(0, len(self), _ROWS_AT_ONCE):
            columns = {name: column[start : start + _ROWS_AT_ONCE].tolist() for name, column in self.named().items()}
            columns["success"] = map(_SUCCESS_VALUES.get, columns["success"])
            columns["first_obs_hash"] = map(bytes.decode, columns["first_obs_hash"])
            yield from zip(*columns.values(), strict=True)

    def rows(self) -> Iterator[dict[str, Any]]:
        """One plain dict per episode, as result.json has them."""
        for cells in self.cells():
            row = dict(zip(COLUMNS, cells, strict=False))
            if self.metrics:
                row["metrics"] = dict(zip(self.metrics, cells[len(COLUMNS) :], strict=True))
            yield row

    def __len__(self) -> int:
        return len(self.index)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Episodes) or self.metrics.keys() != other.metrics.keys():
            return False
        theirs = other.named()
        return all(np.array_equal(column, theirs[name]) for name, column in self.named().items())
