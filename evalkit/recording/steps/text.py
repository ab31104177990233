"""The recorders that write text: CSV and JSON Lines."""

import csv
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from evalkit._util.files import atomic_path, csv_cell, plain
from evalkit.recording.steps.record import Record
from evalkit.recording.steps.recorders import FileRecorder

_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
_encode = json.JSONEncoder(
    allow_nan=False, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
).encode


def to_json(value: Any) -> str:
    """Strict JSON, as ``files.plain`` makes it."""
    try:
        return _encode(value)
    except (ValueError, TypeError):  # plain is many times slower, so it is kept for NaN and the like
        return _encode(plain(value))


class JsonLinesRecorder(FileRecorder):
    """Writes a JSON object on a line for each step. Arrays become lists, NaN null, and infinities their text."""

    def _open(self) -> None:
        self._file = self._partial.open("w", **_TEXT)

    def _write(self, record: Record) -> None:
        self._file.write(to_json(record) + "\n")

    def _finish(self) -> None:
        self._file.close()


class CsvRecorder(FileRecorder):
    """Writes a row for each step. A vector takes a column for each element, and any other array one cell of JSON.

    A name that first appears late gets its column too, empty where a record lacks it.
    """

    def _open(self) -> None:
        self._file = self._partial.open("w", **_TEXT)
        self._writer = csv.writer(self._file)
        self._names: dict[str, None] = {}
        self._has_grown = False

    def _write(self, record: Record) -> None:
        cells = dict(_cells(record))
        if not cells.keys() <= self._names.keys():
            self._has_grown = bool(self._names)
            self._names |= dict.fromkeys(cells)
            if not self._has_grown:
                self._writer.writerow(map(csv_cell, self._names))
        self._writer.writerow(map(cells.get, self._names))

    def _finish(self) -> None:
        self._file.close()
        if self._has_grown:
            self._widen()

    def _widen(self) -> None:
        """Rewrite the file under the full header, padding the rows that were written before it had grown."""
        limit = csv.field_size_limit(2**31 - 1)  # an image's cell is longer than the default allows
        try:
            with atomic_path(self._partial) as wide, self._partial.open(**_TEXT) as old, wide.open("w", **_TEXT) as new:
                rows, writer = csv.reader(old), csv.writer(new)
                next(rows)
                writer.writerow(map(csv_cell, self._names))
                writer.writerows(row + [""] * (len(self._names) - len(row)) for row in rows)
        finally:
            csv.field_size_limit(limit)


def _cells(record: Record) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if not isinstance(value, np.ndarray):
            yield name, csv_cell(value)
        elif value.ndim == 1:
            for position, element in enumerate(value.tolist()):
                yield f"{name}.{position}", csv_cell(element)
        else:
            yield name, to_json(value)
