"""Connects a run's steps to its recorders."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from evalkit._util.errors import InputError, RunError
from evalkit.recording.paths import STEPS_FILES
from evalkit.recording.steps.collector import Collector, info_name
from evalkit.recording.steps.ordering import InOrder
from evalkit.recording.steps.parquet import ParquetRecorder
from evalkit.recording.steps.record import Steps
from evalkit.recording.steps.recorders import FileRecorder, Recorder, write_steps
from evalkit.recording.steps.tensorboard import TensorBoardRecorder
from evalkit.recording.steps.text import CsvRecorder, JsonLinesRecorder
from evalkit.rollout.observers import WorkerObserver

_RECORDERS: dict[str, Callable[[Path], FileRecorder]] = {
    "csv": CsvRecorder,
    "jsonl": JsonLinesRecorder,
    "parquet": ParquetRecorder,
    "tensorboard": lambda path: TensorBoardRecorder(path.parent),
}


def recorder_for(kind: str, out: Path) -> FileRecorder:
    """The recorder that ``record.steps`` names. Raises InputError if its extra is missing."""
    return _RECORDERS[kind](out / STEPS_FILES[kind])


class StepRecording:
    """One run's steps on their way to ``recorders``."""

    def __init__(self, recorders: Sequence[Recorder], info_keys: Sequence[str]) -> None:
        for recorder in recorders:
            if not isinstance(recorder, Recorder) or isinstance(recorder, type):
                raise InputError(
                    f"recorder must be an object with the methods write(record) and close(), but got {recorder!r}",
                    'Pass one such as evalkit.MemoryRecorder(), or name a format with record={"steps": "csv"}.',
                )
        self._recorders = recorders
        self._unseen_keys = list(info_keys)

    @contextmanager
    def observer(self) -> Iterator[WorkerObserver]:
        """What to play with. At the end of the block the recorders have every step that arrived, and are closed."""
        with _no_room_to_wait(), ExitStack() as stack:
            for recorder in self._recorders:
                stack.enter_context(recorder if isinstance(recorder, FileRecorder) else closing(recorder))
            yield WorkerObserver(Collector, stack.enter_context(closing(InOrder(self._deliver))).add)

    def warnings(self) -> list[str]:
        """What the recording lacks."""
        return [
            f"No step's info had an entry {key!r}, so the recording has none. Check env.info_keys."
            for key in self._unseen_keys
        ]

    def _deliver(self, steps: Steps) -> None:
        seen = {name for info in steps.infos for name in info}
        self._unseen_keys = [key for key in self._unseen_keys if info_name(key) not in seen]
        for recorder in self._recorders:
            write_steps(recorder, steps)


@contextmanager
def _no_room_to_wait() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise RunError(
            f"cannot keep the steps of unfinished episodes in a temporary file: {error}",
            "Set TMPDIR to a folder with more room, or lower num_envs.",
        ) from error
