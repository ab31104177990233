"""The recorder that writes Parquet."""

import sys
from os import PathLike
from typing import Any

import numpy as np

from evalkit._util.imports import import_extra
from evalkit.recording.steps.record import BATCH_BYTES, DICT_BYTES, Record, Steps
from evalkit.recording.steps.recorders import FileRecorder


class ParquetRecorder(FileRecorder):
    """Writes a row for each step. Arrays are nested lists of their own type, and what a record lacks is null."""

    def __init__(self, path: str | PathLike[str]) -> None:
        import_extra("pyarrow.parquet", "parquet", "recording steps as Parquet")
        super().__init__(path)
        self._waiting: list[Record] = []
        self._waiting_bytes = 0

    def _open(self) -> None:
        from evalkit.recording.steps.tables import GrowingTable

        self._table = GrowingTable(self._partial)

    def _write(self, record: Record) -> None:
        self._waiting.append(record)
        self._waiting_bytes += DICT_BYTES + sum(getattr(v, "nbytes", 0) + sys.getsizeof(v) for v in record.values())
        if self._waiting_bytes >= BATCH_BYTES:
            self._flush()

    def _write_steps(self, steps: Steps) -> None:
        self._flush()
        self._table.append({**steps.columns(), **_columns(steps.infos)})

    def _finish(self) -> None:
        try:
            self._flush()
        finally:
            self._table.close()

    def _flush(self) -> None:
        if self._waiting:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._table.append(_columns(waiting))


def _columns(rows: list[Any]) -> dict[str, np.ndarray | list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
