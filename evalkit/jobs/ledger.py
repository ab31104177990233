"""What a sweep remembers of its finished jobs, so that a repeat need not open their folders.

It goes by the size, times and inode of every file that a job read or wrote. Whatever it has no entry for, or is unsure
of, is checked by content in the job's own store. So the file may be lost at any time, and nothing else with it.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, warnings_in, with_codes
from evalkit._util.files import existing, plain, read_text, version_of_file, write_text
from evalkit.checkpoints.discovery import side_file_candidates
from evalkit.checkpoints.formats.known import known_format
from evalkit.core import plugins
from evalkit.execution.inputs import hash_of, input_paths_of
from evalkit.jobs.evaluator import Job
from evalkit.jobs.identity import code_changes
from evalkit.results.compare.ranking import is_tied
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.own_files import EPISODES_FILE, JOURNAL_FILE, RESULT_FILE, RUN_FILE
from evalkit.results.sweep import Row
from evalkit.settings.marks import Mark, values_of
from evalkit.settings.metrics import Ranking

LEDGER_FILE = ".evalkit-ledger.json"


class Ledger:
    """The ledger in ``out``. Only ``save`` writes it."""

    def __init__(self, out: Path) -> None:
        self._out, self._entries, self._answers = out, dict[str, Any](), dict[str, Any]()
        self._known: dict[str, Any] = {"entries": {}, "answers": {}}
        with suppress(InputError, ValueError, LookupError, TypeError):
            stored = json.loads(read_text(out / LEDGER_FILE))
            if stored["digest"] == _digest([_own_code(), stored["text"]]):
                self._known = json.loads(stored["text"])
        self._inputs: dict[str, tuple[str | None, str | None]] = {}
        self._outputs: dict[str, str] = {}
        self._has_changed = cache(lambda code: bool(code_changes(json.loads(code))))
        self._scores = lru_cache(2)(lambda folder: Scores.of_result(folder, load_result(out / folder)))

    def row_of(self, job: Job) -> Row | None:
        """The job's row, if nothing that it depends on has changed. Ask before it runs, which ``note`` relies on."""
        entry, folder = self._known["entries"].get(job.folder), job.folder
        if (
            entry
            and entry["inputs"] == _inputs(job, entry["format"])
            and entry["outputs"] == self._written(folder)
            and not any(_stamp(path) != stamp for path, stamp in entry["sides"].items())
            and not self._has_changed(entry["code"])
        ):
            self._entries[folder], row = entry, entry["row"]
            own = {"warnings": warnings_in(row), "episodes_reused": row["episodes"]}
            return {name: row[name] for name in Row.__annotations__} | own  # type: ignore[return-value]
        checkpoint = existing(job.settings.policy.path or "")
        format = known_format(checkpoint) if checkpoint else None
        self._inputs[folder] = format, _inputs(job, format)
        self._outputs.pop(folder, None)
        self._entries.pop(folder, None)
        return None

    def note(self, job: Job, row: Row) -> None:
        """Remember the row of a job that has just run, unless it has a verdict, which must not outlive its command."""
        format, inputs = self._inputs.pop(job.folder, (None, None))
        if inputs and row["status"] == "complete" and not row["gate"] and not plugins.failures():
            with suppress(InputError, ValueError, LookupError):
                provenance = json.loads(read_text(self._out / job.folder / RUN_FILE))["provenance"]
                sides = {path: _stamp(path) for path in provenance["policy"]["side_files"]}
                if any(hash_of(Path(path)) != sha for path, sha in provenance["policy"]["side_files"].items()):
                    return
                self._entries[job.folder] = {
                    "format": format,
                    "inputs": inputs,
                    "outputs": self._written(job.folder),
                    "sides": sides,
                    "code": json.dumps({key: provenance[key] for key in ("versions", "modules")}),
                    "row": plain(with_codes(row)),
                    "policy": _identity(provenance["policy"]),
                }

    def policy_of(self, row: Row) -> dict[str, Any]:
        """The ``sha256``, ``format`` and ``side_files`` of what a complete job played."""
        entry = self._entries.get(row["folder"])
        return entry["policy"] if entry else _identity(load_result(self._out / row["folder"]).policy)

    def is_tied(self, best: Row, other: Row, ranked: int, ranking: Ranking) -> bool:
        """Whether ``other`` is not shown to be worse than the best of so many."""
        first, second = best["folder"], other["folder"]
        key = _digest([ranked, ranking, self._written(first), self._written(second)])
        known = self._known["answers"].get(key)
        self._answers[key] = (
            is_tied(self._scores(first), self._scores(second), ranked, ranking) if known is None else known
        )
        return self._answers[key]

    def save(self) -> None:
        """It only saves time, so a full disk is no error."""
        text = json.dumps({"entries": self._entries, "answers": self._answers})
        with suppress(OSError):
            write_text(self._out / LEDGER_FILE, json.dumps({"digest": _digest([_own_code(), text]), "text": text}))

    def _written(self, folder: str) -> str:
        if folder not in self._outputs:
            names = (RESULT_FILE, EPISODES_FILE, RUN_FILE, JOURNAL_FILE)
            self._outputs[folder] = _digest([folder, *(_stamp(f"{self._out}/{folder}/{name}") for name in names)])
        return self._outputs[folder]


def _inputs(job: Job, format: str | None) -> str | None:
    """None if more than files could change the job's result, or if one has changed too lately for its time to tell."""
    settings = job.settings
    is_fixed = not (settings.baseline or settings.others or settings.policy.commit or settings.has_live_metrics)
    if settings.overwrite or settings.record.is_on or not is_fixed:
        return None
    paths = [*input_paths_of(settings).values()]
    if checkpoint := existing(settings.policy.path or ""):
        paths += filter(os.path.exists, side_file_candidates(checkpoint, format))
    try:
        versions = [version_of_file(path) for path in paths]
    except OSError:
        return None
    is_known = all(isinstance(version, tuple) for version in versions) and not any(map(os.path.isdir, paths))
    in_full = values_of(settings, Mark.ARGUMENTS)  # a repr shortens arrays
    return _digest([settings, in_full, *map(str, paths), *versions]) if is_known else None


def _stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - pathlib would take longer than the call
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _identity(policy: Any) -> dict[str, Any]:
    return {key: policy[key] for key in ("sha256", "format", "side_files")}


@cache
def _own_code() -> list[int] | None:
    """Another installation of evalkit may make other rows of the same episodes."""
    return _stamp(__file__)


def _digest(parts: Sequence[Any]) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]
