"""A Parquet file whose columns need not be known when it is begun. Imports pyarrow."""

from collections.abc import Mapping
from contextlib import closing
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from evalkit.recording.steps.text import to_json


class GrowingTable:
    """Appends row groups. When a column appears or needs a wider type, the rows so far are rewritten.

    Whole numbers widen to floats, and a column whose values have no type in common becomes text.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._schema = pa.schema([])
        self._begin()

    def append(self, columns: Mapping[str, np.ndarray | list[Any]]) -> None:
        """Add rows. A column is an array whose first axis is the row, or a list with None for what is absent."""
        table = pa.table({name: _arrow(column) for name, column in columns.items()})
        types = {field.name: field.type for field in self._schema}
        types |= {field.name: _common(types.get(field.name, field.type), field.type) for field in table.schema}
        if (schema := pa.schema(types)) != self._schema:
            self._rewrite(schema)
        self._write(table)

    def close(self) -> None:
        with closing(self._file):
            self._writer.close()

    def _begin(self) -> None:
        # An open file, because pyarrow would take a path with a colon in it for an address.
        self._file = self._path.open("wb")
        self._writer = parquet.ParquetWriter(self._file, self._schema, compression="zstd", use_dictionary=False)

    def _rewrite(self, schema: pa.Schema) -> None:
        self.close()
        old = self._path.replace(self._path.with_name(f".{self._path.name}"))
        try:
            self._schema = schema
            self._begin()
            with old.open("rb") as file:
                groups = parquet.ParquetFile(file)
                for number in range(groups.num_row_groups):
                    self._write(groups.read_row_group(number, use_threads=False))
        finally:
            old.unlink()

    def _write(self, table: pa.Table) -> None:
        columns = [
            _cast(table[field.name], field.type)
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in self._schema
        ]
        self._writer.write_table(pa.table(columns, schema=self._schema))


def _arrow(column: np.ndarray | list[Any]) -> pa.Array:
    if isinstance(column, np.ndarray):
        array = pa.array(column.reshape(-1))
        for axis in range(column.ndim - 1, 0, -1):
            offsets = np.arange(prod(column.shape[:axis]) + 1, dtype=np.int32) * column.shape[axis]
            array = pa.ListArray.from_arrays(offsets, array)
        return array
    try:
        return pa.array([_nested(value) for value in column])
    except (pa.ArrowException, OverflowError, UnicodeError):
        return _as_text(column)


def _nested(value: Any) -> Any:
    """pyarrow takes arrays of one dimension only, but lists of them to any depth."""
    return [_nested(part) for part in value] if isinstance(value, np.ndarray) and value.ndim > 1 else value


def _common(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in (first, second)], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return pa.string()


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    return _as_text(column.to_pylist()) if kind == pa.string() != column.type else column.cast(kind, safe=False)


def _as_text(values: list[Any]) -> pa.Array:
    texts = (value if value is None or isinstance(value, str) else to_json(value) for value in values)
    return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())
