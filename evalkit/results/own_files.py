"""The files of an output folder, and how to tell evalkit's from somebody else's of the same name. Imports no NumPy."""

import re
from collections.abc import Iterable
from pathlib import Path

from evalkit._util.errors import InputError

RESULT_FILE, EPISODES_FILE = "result.json", "episodes.csv"
SUMMARY_FILE, SUMMARY_CSV = "summary.json", "summary.csv"
COMPARISON_FILE, JUNIT_FILE = "comparison.json", "junit.xml"
RUN_FILE, JOURNAL_FILE = "resume/run.json", "resume/episodes.bin"

# Every file of a report carries this near its start, and only such a file is ever written over.
SIGNATURE = "Written by evalkit report"

_JSON = rb'\s*\{\s*"format_version":'
_OPENINGS = {
    **dict.fromkeys((RESULT_FILE, SUMMARY_FILE, COMPARISON_FILE), _JSON),
    EPISODES_FILE: rb"index.env_seed.return.length.terminated",
    SUMMARY_CSV: rb"folder.[^\n]*status.error.env_id.policy_path",
    JUNIT_FILE: rb'<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="evalkit"',
    "steps.csv": rb"episode.env_seed.step",
    "steps.jsonl": rb'\{"episode": ?\d+, ?"env_seed"',
}
_OPENING_BYTES = 2**14


def is_own(path: Path) -> bool:
    """Whether evalkit wrote this file. One whose start can't tell is its own in the folder of a run."""
    try:
        with path.open("rb") as file:
            start = file.read(_OPENING_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return False
    if opening := _OPENINGS.get(path.name):
        return not start or re.match(opening, start) is not None
    return holds_a_run(path.parent.parent if path.parent.name in ("resume", "videos") else path.parent)


def is_told_by_start(path: Path) -> bool:
    return path.name in _OPENINGS


def holds_a_run(out: Path) -> bool:
    """Whether a single run, finished or not, has written to ``out``."""
    return (out / RUN_FILE).is_file() or is_own(out / RESULT_FILE)


def require_room(paths: Iterable[Path]) -> None:
    """Refuse to go on if writing these would replace somebody else's file, as not even ``overwrite`` does."""
    for path in paths:
        if path.exists() and not is_own(path):
            raise in_the_way(path)


def in_the_way(path: Path) -> InputError:
    hint = "Choose another out, or move that file away."
    return InputError(f"{path} is in the way, and evalkit did not write it", hint, code="other_run")


def remove_own(paths: Iterable[Path]) -> None:
    for path in [path for path in paths if is_own(path)]:
        path.unlink()
