"""What a report is made from. A result file is data: no path in it leads out of its folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit.results.files import load_result
from evalkit.results.own_files import RESULT_FILE
from evalkit.results.result import Result
from evalkit.results.sweep import Sweep


@dataclass(frozen=True)
class SavedRun:
    """A result, under the name that the report gives it."""

    name: str
    result: Result
    folder: Path | None


@dataclass(frozen=True)
class SavedSweep:
    """A sweep, suite or study. Its jobs are read one at a time, so a large one needs little memory."""

    name: str
    sweep: Sweep
    folder: Path | None

    def job(self, folder: str) -> SavedRun | None:
        """The result in a row's folder; None if it is missing, damaged or not within the sweep's folder."""
        file = file_within(self.folder, f"{folder}/{RESULT_FILE}")
        try:
            return SavedRun(folder, load_result(file), file.parent) if file else None
        except InputError:
            return None

    def result(self, folder: str) -> Result | None:
        job = self.job(folder)
        return job.result if job else None


def file_within(folder: Path | None, relative: str) -> Path | None:
    """The plain file at ``relative``, if it still lies in ``folder`` once every link is followed."""
    if folder is None:
        return None
    try:
        path = Path(os.path.realpath(folder / relative))
        return path if path.is_relative_to(folder) and path.is_file() else None
    except (OSError, ValueError):  # a name that is too long, or holds a null
        return None
