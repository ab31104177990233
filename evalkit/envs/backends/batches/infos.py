"""The infos of a batch, which hold an array for each key and not a dict for each row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch


def on_host(values: Any) -> np.ndarray:
    """Any library's array as NumPy's. It may share its memory."""
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def by_key(info: Any) -> Any:
    """A list with an info for each row, as some wrappers give, becomes one info with an array for each key."""
    if not isinstance(info, list | tuple):
        return info
    keys = dict.fromkeys(key for own in info for key in own)
    arrays = {key: np.fromiter((own.get(key) for own in info), object) for key in keys}
    return arrays | {f"_{key}": np.array([key in own for own in info]) for key in keys}


class SharedEntry(Exception):
    """An entry has one value for the whole batch."""


class Part(NamedTuple):
    """The rows ``which`` of an ``info`` that has ``size``, and where they stand among those that were stepped."""

    info: Mapping[str, Any]
    size: int
    which: np.ndarray
    at: np.ndarray


class Infos:
    """Of ``count`` rows. As in Gymnasium, an entry "_key" may say which rows have the entry "key"."""

    def __init__(self, count: int, parts: Sequence[Part]) -> None:
        self.count, self.parts = count, parts

    @classmethod
    def of(cls, info: Any, size: int, rows: np.ndarray) -> "Infos":
        return cls(len(rows), [Part(info, size, rows, np.arange(len(rows)))] if isinstance(info, Mapping) else [])

    def __contains__(self, key: str) -> bool:
        return any(key in part.info for part in self.parts)

    def column(self, path: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The positions of the rows that have the entry, and their values, a part at a time.

        The path is followed through mappings and arrays of numbers, and ends early at any other object.

        Raises:
            SharedEntry: It is not one for each row.
        """
        for info, size, which, at in self.parts:
            entry: Any = info
            for key in path:
                if not isinstance(entry, Mapping):
                    if not hasattr(entry, "ndim") or entry.dtype == object:
                        break
                    length = entry.shape[1] if entry.ndim > 1 else 0
                    is_index = key.removeprefix("-").isdigit() and -length <= int(key) < length
                    entry = entry[:, int(key)] if is_index else None
                    continue
                if (flags := entry.get(f"_{key}", None)) is not None and _has_rows(flags, size):
                    present = on_host(flags)[which].astype(bool)
                    which, at = which[present], at[present]
                entry = entry.get(key, None)
            if entry is None or not len(at):
                continue
            if isinstance(entry, Mapping | list | tuple):
                values = np.empty(len(which), object)
                values[:] = [_row_of(entry, size, row) for row in which]
                yield at, values
            elif _has_rows(entry, size):
                yield at, on_host(entry)[which]
            elif size == 1:
                yield at, on_host(entry)[None]
            else:
                raise SharedEntry

    def rows(self, keys: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Each row's info as one environment would have given it, or only these entries of it."""
        rows: list[dict[str, Any]] = [{} for _ in range(self.count)]
        for info, size, which, at in self.parts:
            wanted = info.keys() if keys is None else [k for key in keys for k in (key, f"_{key}") if k in info]
            chosen = {key: _all_on_host(info[key]) for key in wanted}
            for row, position in zip(which.tolist(), at.tolist(), strict=True):
                rows[position] = _row_of(chosen, size, row)
        return rows


def _has_rows(entry: Any, size: int) -> bool:
    shape = (len(entry),) if isinstance(entry, list | tuple) else getattr(entry, "shape", ())
    return tuple(shape[:1]) == (size,)


def _all_on_host(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return {key: _all_on_host(part) for key, part in entry.items()}
    return on_host(entry).copy() if hasattr(entry, "shape") else entry


def _row_of(entry: Any, size: int, row: int) -> Any:
    if not isinstance(entry, Mapping):
        return entry[row] if _has_rows(entry, size) else entry
    flags = {key[1:]: entry[key] for key in entry if str(key).startswith("_") and key[1:] in entry}
    return {
        key: _row_of(part, size, row)
        for key, part in entry.items()
        if not (str(key).startswith("_") and key[1:] in flags) and (key not in flags or flags[key][row])
    }
