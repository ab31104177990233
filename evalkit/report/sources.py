"""Opens what a report is made from. A result file is data: no path in it leads out of its folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import require_exists
from evalkit.results.files import load_result, read_versioned_json
from evalkit.results.own_files import RESULT_FILE, SUMMARY_FILE
from evalkit.results.result import FORMAT_VERSION, Result
from evalkit.results.sweep import FORMAT_VERSION as SUMMARY_VERSION, Sweep, load_sweep


@dataclass(frozen=True)
class SavedRun:
    """A result, under the name that the report gives it."""

    name: str
    file: Path
    result: Result


@dataclass(frozen=True)
class SavedSweep:
    """A sweep, suite or study. Its jobs are read one at a time, so a large one needs little memory."""

    name: str
    folder: Path
    sweep: Sweep

    def job(self, folder: str) -> SavedRun | None:
        """The result in a row's folder; None if it is missing, damaged or not within the sweep's folder."""
        file = file_within(self.folder, f"{folder}/{RESULT_FILE}")
        try:
            return SavedRun(folder, file, load_result(file)) if file else None
        except InputError:
            return None


def open_sources(names: Sequence[str]) -> tuple[list[SavedRun], list[SavedSweep]]:
    """The runs and the sweeps among these folders and files, each once.

    Raises:
        InputError: One is missing, damaged or neither.
    """
    files: dict[Path, str] = {}
    for name in names:
        files.setdefault(_file_of(name).resolve(), name)
    runs, sweeps = [], []
    for file, name in files.items():
        if _is_summary(file):
            sweeps.append(SavedSweep(name, file.parent, load_sweep(file)))
        else:
            runs.append(SavedRun(name, file, load_result(file)))
    return runs, sweeps


def file_within(folder: Path, relative: str) -> Path | None:
    """The plain file at ``relative``, if it still lies in ``folder`` once every link is followed."""
    try:
        path = Path(os.path.realpath(folder / relative))
        return path if path.is_relative_to(folder) and path.is_file() else None
    except (OSError, ValueError):  # a name that is too long, or holds a null
        return None


def _file_of(name: str) -> Path:
    path = require_exists(name)
    if not path.is_dir():
        return path
    for file in (path / SUMMARY_FILE, path / RESULT_FILE):
        if file.is_file():
            return file
    has_runs = any(next(path.glob(f"*/{file}"), None) for file in (RESULT_FILE, SUMMARY_FILE))
    raise InputError(
        f"{name} holds neither {RESULT_FILE} nor {SUMMARY_FILE}",
        f"Name the folders in it, as in {path / '*'}."
        if has_runs
        else "Give the out folder of `evalkit run`. If that run was killed, repeat its command to finish it.",
    )


def _is_summary(file: Path) -> bool:
    if file.name in (RESULT_FILE, SUMMARY_FILE):
        return file.name == SUMMARY_FILE
    return "rows" in read_versioned_json(file, "result or summary", max(FORMAT_VERSION, SUMMARY_VERSION))
