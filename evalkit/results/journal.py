"""Finished episodes on disk, appended as they come.

The first line states the columns and their types. Records follow, each with a fixed size and a checksum, so whatever
a kill, a full disk or a power cut leaves of the last ones is recognised, and dropped. The checksums also cover the
first line: under another layout than its own, no record is read. A journal of version 1 has no such line.
"""

import json
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evalkit._util.files import atomic_path
from evalkit.core.counter_rng import hash_rows
from evalkit.core.episodes import COLUMNS, Episodes

_OPENING = b"evalkit episodes "


class _Layout(NamedTuple):
    header: bytes
    record: np.dtype

    def checksums(self, records: np.ndarray) -> np.ndarray:
        payload = records.view(np.uint8).reshape(len(records), self.record.itemsize)[:, :-8]
        return hash_rows(payload) ^ zlib.crc32(self.header)

    def encode(self, episodes: Episodes) -> bytes:
        records = np.zeros(len(episodes), self.record)
        for name, column in episodes.stored().items():
            records[name] = column
        records[" checksum"] = self.checksums(records)
        return records.tobytes()


def read_journal(path: Path) -> Episodes:
    """The intact records."""
    data = path.read_bytes() if path.exists() else b""
    layout = _stated_layout(data)
    body = memoryview(data)[len(layout.header) :]
    records = np.frombuffer(body, layout.record, len(body) // layout.record.itemsize)
    records = records[records[" checksum"] == layout.checksums(records)]
    return Episodes.from_columns({name: records[name].copy() for name in (layout.record.names or ())[:-1]})


def append_to_journal(path: Path, episodes: Episodes) -> None:
    """Add records, in place of any torn one at the end. A journal with another first line is written anew."""
    layout = _layout(tuple(episodes.stored())[len(COLUMNS) :])
    with path.open("a+b") as file:
        size = file.tell()
        file.seek(0)
        if file.read(len(layout.header)) == layout.header:
            if torn := (size - len(layout.header)) % layout.record.itemsize:
                file.truncate(size - torn)
            file.write(layout.encode(episodes))
            return
    with atomic_path(path) as scratch:
        scratch.write_bytes(layout.header + layout.encode(Episodes.concatenate([read_journal(path), episodes])))


def _stated_layout(data: bytes) -> _Layout:
    """The layout whose first line ``data`` has, or else that of version 1."""
    try:
        line = data[len(_OPENING) : data.index(b"\n")]
        layout = _layout(tuple(json.loads(line))[len(COLUMNS) : -1])
        if data.startswith(layout.header):
            return layout
    except (ValueError, TypeError, RecursionError):
        pass
    return _layout(())._replace(header=b"")


@cache
def _layout(metrics: tuple[str, ...]) -> _Layout:
    types = {name: np.dtype(dtype).newbyteorder("<").str for name, (_, dtype) in COLUMNS.items()}
    types |= dict.fromkeys(metrics, "<f8") | {" checksum": "<i8"}
    return _Layout(_OPENING + json.dumps(types).encode() + b"\n", np.dtype(list(types.items())))
