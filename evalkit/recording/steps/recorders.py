"""What a recorder is, those that need no file, and the base of those that do."""

import os
from abc import ABC, abstractmethod
from os import PathLike
from typing import Protocol, Self, runtime_checkable

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, writing
from evalkit.recording.paths import partial_path
from evalkit.recording.steps.record import Record, Steps


@runtime_checkable
class Recorder(Protocol):
    """Takes a run's steps, by episode and then by step, in the caller's process."""

    def write(self, record: Record) -> None:
        """Take one step. The record is yours to keep."""

    def close(self) -> None:
        """Called once, when the run has ended or failed."""


class NullRecorder:
    """Discards every record."""

    def write(self, record: Record) -> None:
        pass

    def close(self) -> None:
        pass


class MemoryRecorder:
    """Keeps every record, in order, in the list ``records``."""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def write(self, record: Record) -> None:
        self.records.append(record)

    def close(self) -> None:
        pass


class FileRecorder(ABC):
    """Writes one file, which has ``.partial`` in its name until ``close``. It touches no file before the first record.

    As a context manager it closes itself, but leaves the file partial if the block raises.

    Raises:
        InputError: ``path`` cannot be written to.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = expanded(path).absolute()
        folder = next(parent for parent in self.path.parents if parent.exists())
        if self.path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write steps to {path}", "Give the name of a file in a writable folder.")
        self._partial = partial_path(self.path)
        self._is_open = self._is_closed = False

    def write(self, record: Record) -> None:
        self._ensure_open()
        self._write(record)

    def close(self) -> None:
        self._end(whole=True)

    def __enter__(self) -> Self:
        self._require_unclosed()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._end(whole=error_type is None)

    @abstractmethod
    def _open(self) -> None:
        """Create the partial file."""

    @abstractmethod
    def _write(self, record: Record) -> None:
        """Add a record to it."""

    @abstractmethod
    def _finish(self) -> None:
        """Close it, leaving it readable."""

    def _write_steps(self, steps: Steps) -> None:
        """Override this if the format can take whole columns."""
        for record in steps.records():
            self._write(record)

    def _require_unclosed(self) -> None:
        if self._is_closed:
            raise InputError(f"the recorder of {self.path} is closed", "Make a new recorder for each run.")

    def _ensure_open(self) -> None:
        if not self._is_open:
            self._require_unclosed()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._open()
            self._is_open = True

    def _end(self, whole: bool) -> None:
        if self._is_open:
            self._is_open, self._is_closed = False, True
            with writing(self.path):
                self._finish()
                if whole:
                    self._partial.replace(self.path)


def write_steps(recorder: Recorder, steps: Steps) -> None:
    """Hand a recorder many steps: as columns if it can take them, unless a subclass has its own ``write``."""
    if isinstance(recorder, FileRecorder) and type(recorder).write is FileRecorder.write:
        with writing(recorder.path):
            recorder._ensure_open()
            recorder._write_steps(steps)
    else:
        for record in steps.records():
            recorder.write(record)
