"""Finished episodes on disk, appended as they come.

Records have a fixed size and a checksum each, so whatever a kill, a full disk or a power cut leaves of the last ones
is recognised, and dropped.
"""

from pathlib import Path

import numpy as np

from evalkit.results.episodes import COLUMNS, Episodes
from evalkit.streams import hash_rows

_RECORD = np.dtype(
    [*((name, np.dtype(dtype).newbyteorder("<")) for name, (_, dtype) in COLUMNS.items()), ("checksum", "<i8")]
)


def read_journal(path: Path) -> Episodes:
    """The intact records."""
    data = path.read_bytes() if path.exists() else b""
    records = np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize)
    records = records[records["checksum"] == _checksums(records)]
    return Episodes(*(records[name].astype(dtype) for name, (_, dtype) in COLUMNS.items()))


def append_to_journal(path: Path, episodes: Episodes) -> None:
    """Add records, in place of any torn one at the end."""
    records = np.zeros(len(episodes), _RECORD)
    for name, column in zip(COLUMNS, episodes.columns(), strict=True):
        records[name] = column
    records["checksum"] = _checksums(records)
    with path.open("ab") as file:
        if torn := file.tell() % _RECORD.itemsize:
            file.truncate(file.tell() - torn)
        file.write(records.tobytes())


def _checksums(records: np.ndarray) -> np.ndarray:
    return hash_rows(records.view(np.uint8).reshape(len(records), _RECORD.itemsize)[:, :-8])
