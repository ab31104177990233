"""A step's record, and a batch of them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

BATCH_BYTES = 4 * 2**20
"""About how much of a recording any one stage holds in memory."""

DICT_BYTES = 256
"""About what a small dict takes before its values are counted."""


class Record(dict[str, Any]):
    """One step. Each value is a bool, an int, a float, a str, a datetime or a NumPy array."""

    def merge(self, other: Mapping[str, Any]) -> "Record":
        """A new record with the entries of both. Where both have a name, ``other`` wins."""
        return Record({**self, **other})

    def read(self, name: str, kind: type[T]) -> T:
        """The value of ``name``.

        Raises:
            KeyError: The record has no such entry.
            TypeError: It has, but not of this kind.
        """
        value = self[name]
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise TypeError(f"{name!r} is of type {type(value).__name__}, not {kind.__name__}")
        return value


class Steps(NamedTuple):
    """Many steps.

    Attributes:
        rows: A structured array of the loop's own fields.
        infos: Each step's entries from the environment's info, or no items at all if none were asked for.
    """

    rows: np.ndarray
    infos: list[dict[str, Any]]

    def columns(self) -> dict[str, np.ndarray]:
        """The loop's own fields, an array each."""
        return {name: self.rows[name].copy() for name in self.rows.dtype.names or ()}

    def records(self) -> Iterator[Record]:
        """A record for each step."""
        columns = self.columns()
        values = [column.tolist() if column.ndim == 1 else column for column in columns.values()]
        for position, row in enumerate(zip(*values, strict=True)):
            record = Record(zip(columns, row, strict=True))
            if self.infos:
                record.update(self.infos[position])
            yield record
