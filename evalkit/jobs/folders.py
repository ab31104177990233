"""Output folders: naming a new one, and having one to ourselves."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike, fspath
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import existing, expanded, write_text, writing
from evalkit.results.own_files import COMPARISON_FILE, SUMMARY_FILE, holds_a_run, is_own, require_room
from evalkit.results.withdrawal import may_hold_verdicts, withdraw_verdicts

RESULTS_FOLDER = "results"
_LOCK_FILE = ".lock"


def slug(text: str) -> str:
    """``text`` as a part of a file name that is safe on any system and in any shell."""
    return re.sub(r"[^A-Za-z0-9.=-]+", "_", text).strip("._-=")


def new_folder(parent: str = RESULTS_FOLDER) -> str:
    """Make a folder, named for the time, that no other run has."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
    with _unwritable_as_input_error(Path(parent)):
        Path(parent).mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (folder := Path(parent, next(names))).mkdir()
                return str(folder)


@contextmanager
def claimed(out: str) -> Iterator[Path]:
    """Make the folder and lock it. If it is still empty at the end, it is removed.

    Raises:
        InputError: It cannot be written to, or another process has it.
    """
    from filelock import FileLock, Timeout  # slow to import, for --help

    folder = expanded(out)
    if str(folder).startswith("~") and not existing(folder.parts[0]):
        raise InputError(f"out={out} names no user's home folder", f"Did you mean ~/{out[1:]}, or ./{out}?")
    lock = FileLock(folder / _LOCK_FILE, timeout=0)
    with _unwritable_as_input_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another evalkit is writing to {folder}", "Wait for it to finish, or choose another out."
            ) from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            if all(path.name == _LOCK_FILE for path in folder.iterdir()):
                (folder / _LOCK_FILE).unlink()
                folder.rmdir()
        lock.release()


def save_comparison(text: str, out: str) -> None:
    with claimed(out) as folder:
        if holds_a_run(folder) or is_own(folder / SUMMARY_FILE):
            raise InputError(f"{out} holds a run, and its junit.xml is that run's", "Choose another out.")
        require_room([folder / COMPARISON_FILE])
        with writing(out):
            write_text(folder / COMPARISON_FILE, text)


def withdraw_from(out: object) -> None:
    """The first thing to do with an ``out``. Another process that is at work there will give its own verdict."""
    if isinstance(out, str | PathLike) and may_hold_verdicts(expanded(out)):  # it has not been checked yet
        with suppress(InputError), claimed(fspath(out)) as folder:
            withdraw_verdicts(folder)


@contextmanager
def _unwritable_as_input_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write results to {folder}: {reason}", "Give a writable folder with out=.") from error
