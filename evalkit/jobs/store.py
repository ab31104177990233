"""What an output folder keeps so that a repeat plays only the missing episodes."""

import json
from pathlib import Path

from evalkit._util.errors import InputError, describe_exception, other_run, warnings_in, with_codes
from evalkit._util.files import write_text, writing
from evalkit.core.episodes import Episodes
from evalkit.execution.spec import RunSpec
from evalkit.jobs.identity import code_changes, file_changes, identity_of, setting_changes
from evalkit.recording.paths import recordings_in
from evalkit.results.files import EPISODES_FILE, JUNIT_FILE, RESULT_FILE, read_versioned_json
from evalkit.results.journal import append_to_journal, read_journal
from evalkit.results.result import Provenance
from evalkit.results.sweep import SUMMARY_CSV, SUMMARY_FILE
from evalkit.settings.run import RunSettings

FORMAT_VERSION = 2  # in 1, the journal does not state its layout, and the identity holds other files
RESUME_FOLDER = "resume"

_RUN_FILE = "run.json"
_JOURNAL_FILE = "episodes.bin"
_OUTPUTS = (RESULT_FILE, EPISODES_FILE, SUMMARY_FILE, SUMMARY_CSV, JUNIT_FILE)


class FolderStore:
    """The ``Store`` in ``out``. It changes nothing on disk until ``save``, by when the input has proved good.

    Args:
        comparable: False for a live model or environment, which has no hash to recognise it by.
        refresh: Start afresh, and don't refuse, if only the checkpoint's files have changed.

    Raises:
        InputError: ``out`` holds another run, and ``overwrite`` is not set.
    """

    def __init__(self, out: Path, settings: RunSettings, *, comparable: bool = True, refresh: bool = False) -> None:
        self._out = out
        self._folder = out / RESUME_FOLDER
        self._comparable = comparable
        self._identity = identity_of(settings)
        self._policy_path = settings.policy.path
        self._provenance: Provenance | None = None
        self._is_saved = False
        if not settings.overwrite:
            self._provenance = self._check(refresh)

    def load(self) -> tuple[Provenance, Episodes] | None:
        return None if self._provenance is None else (self._provenance, read_journal(self._folder / _JOURNAL_FILE))

    def save(self, provenance: Provenance) -> None:
        with writing(self._out):
            if self._provenance is None and not self._is_saved:
                clear_outputs(self._out)
            self._is_saved = True
            self._folder.mkdir(parents=True, exist_ok=True)
            identity = self._identity if self._comparable else None
            record = {"format_version": FORMAT_VERSION, "identity": identity, "provenance": with_codes(provenance)}
            write_text(self._folder / _RUN_FILE, json.dumps(record, indent=2))

    def append(self, episodes: Episodes) -> None:
        with writing(self._out):
            append_to_journal(self._folder / _JOURNAL_FILE, episodes)

    def forget(self) -> None:
        with writing(self._out):
            (self._folder / _JOURNAL_FILE).unlink(missing_ok=True)

    def variant(self, name: str, spec: RunSpec) -> "FolderStore":
        return FolderStore(self._out / name, spec.settings, comparable=spec.model is None and spec.env is None)

    def _check(self, refresh: bool) -> Provenance | None:
        run_file = self._folder / _RUN_FILE
        if not run_file.exists():
            if any((self._out / name).exists() for name in _OUTPUTS) or recordings_in(self._out):
                raise self._refusal("already holds results, and nothing to resume them from")
            return None
        try:
            stored = read_versioned_json(run_file, "run record", FORMAT_VERSION)
        except InputError as error:
            raise self._refusal(f"cannot be resumed: {error.message}") from error
        try:
            if not self._comparable or stored["identity"] is None:
                raise self._refusal("already holds results; a run with a live Python object cannot be resumed")
            provenance = stored["provenance"] | {"warnings": warnings_in(stored["provenance"])}
            if stored["format_version"] == 1:
                stored["identity"]["files"] = _upgraded(stored["identity"]["files"], self._identity["files"])
            changes = setting_changes(stored["identity"], self._identity) + code_changes(provenance)
            changed_files = file_changes(stored["identity"], self._identity, provenance)
        except (KeyError, TypeError, AttributeError) as error:
            raise self._refusal(f"has a damaged {_RUN_FILE} ({describe_exception(error)})") from error
        if changes or (changed_files and not refresh):
            raise self._refusal("holds a different run:\n  " + "\n  ".join(changes + changed_files))
        provenance["policy"]["path"] = self._policy_path
        return None if changed_files else provenance

    def _refusal(self, reason: str) -> InputError:
        return other_run(f"{self._out} {reason}")


def _upgraded(stored: dict[str, str], current: dict[str, str]) -> dict[str, str]:
    """Version 1 did not hash the files that arguments name, and hashed the side files of any zip, read or not."""
    named = {
        name: sha
        for name, sha in current.items()
        if name.startswith(("env.kwargs.", "env.wrappers.", "policy.kwargs."))
    }
    return named | {name: sha for name, sha in stored.items() if name in current or not name.startswith("side file")}


def holds_a_run(out: Path) -> bool:
    """Whether a single run, finished or not, has written to ``out``."""
    return (out / RESULT_FILE).exists() or (out / RESUME_FOLDER / _RUN_FILE).exists()


def clear_outputs(out: Path) -> None:
    """Delete what evalkit wrote directly into ``out``, and nothing of the user's."""
    resume = [out / RESUME_FOLDER / name for name in (_RUN_FILE, _JOURNAL_FILE)]
    for path in [*(out / name for name in _OUTPUTS), *recordings_in(out), *resume]:
        path.unlink(missing_ok=True)
