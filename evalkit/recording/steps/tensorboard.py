"""The recorder that writes TensorBoard's event files."""

import io
import time
from datetime import datetime
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evalkit._util.imports import import_extra
from evalkit.recording.paths import STEPS_FILES
from evalkit.recording.steps.record import Record
from evalkit.recording.steps.recorders import FileRecorder

_PURPOSE = "recording steps for TensorBoard"


class TensorBoardRecorder(FileRecorder):
    """Writes numbers as curves and 2-D arrays as grey images, against the count of records, into a log folder.

    Timestamps are dropped. Any other value is skipped, or with ``strict`` raises TypeError.
    """

    def __init__(self, folder: str | PathLike[str], *, strict: bool = False) -> None:
        # Not SummaryWriter: it writes from a thread, and so would keep the run from forking its workers.
        self._events = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard", _PURPOSE)
        self._records = import_extra("tensorboard.summary.writer.record_writer", "tensorboard", _PURPOSE)
        self._images = import_extra("PIL.Image", "tensorboard", _PURPOSE)
        super().__init__(Path(folder, STEPS_FILES["tensorboard"]))
        self._strict = strict
        self._count = 0

    def _open(self) -> None:
        self._writer = self._records.RecordWriter(self._partial.open("wb"))
        self._writer.write(self._events.Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def _write(self, record: Record) -> None:
        event = self._events.Event(wall_time=time.time(), step=self._count)
        for name, value in record.items():
            if isinstance(value, Real | np.bool_):
                event.summary.value.add(tag=name, simple_value=float(value))
            elif isinstance(value, np.ndarray) and value.ndim == 2 and value.size:
                event.summary.value.add(tag=name, image=self._image(value))
            elif self._strict and not isinstance(value, datetime):
                raise TypeError(f"TensorBoard cannot show {name!r}, which is neither a number nor a 2-D array")
        self._writer.write(event.SerializeToString())
        self._count += 1

    def _finish(self) -> None:
        self._writer.close()

    def _image(self, values: np.ndarray) -> dict[str, Any]:
        """Black at the least value and white at the greatest. A constant image, and what isn't finite, is black."""
        shifted = np.ma.masked_invalid(values.astype(np.float64))
        shifted -= shifted.min()
        grey = np.ma.filled(shifted / shifted.max() * 255, 0).round().astype(np.uint8)
        png = io.BytesIO()
        self._images.fromarray(grey).save(png, "PNG")
        height, width = values.shape
        return {"height": height, "width": width, "colorspace": 1, "encoded_image_string": png.getvalue()}
