"""What an output folder keeps so that a repeat plays only the missing episodes."""

import json
from contextlib import suppress
from pathlib import Path

from evalkit._util import VERSION
from evalkit._util.errors import InputError, Notice, describe_exception, other_run, warnings_in, with_codes
from evalkit._util.files import write_text, writing
from evalkit.core.episodes import Episodes
from evalkit.execution.spec import RunSpec
from evalkit.jobs.identity import (
    WRITTEN,
    batch_changes,
    code_changes,
    file_changes,
    identity_of,
    setting_changes,
    with_written_folders,
)
from evalkit.recording.paths import STEPS_FILES, recordings_in
from evalkit.results.files import read_versioned_json
from evalkit.results.journal import append_to_journal, read_journal
from evalkit.results.own_files import (
    EPISODES_FILE,
    JOURNAL_FILE,
    RESULT_FILE,
    RUN_FILE,
    SUMMARY_CSV,
    SUMMARY_FILE,
    holds_a_run,
    is_own,
    is_told_by_start,
    remove_own,
    require_room,
)
from evalkit.results.result import Provenance
from evalkit.settings.run import RunSettings

FORMAT_VERSION = 2  # in 1, the journal does not state its layout, and the identity holds other files

_OUTPUTS = (RESULT_FILE, EPISODES_FILE, SUMMARY_FILE, SUMMARY_CSV)
# The earlier releases whose episodes are still reused, and what each got wrong.
_EARLIER_RELEASES = {"0.1.0": "could misjudge a wrapped or custom environment, or a policy that keeps state"}


class FolderStore:
    """The ``Store`` in ``out``. It changes nothing on disk until ``save``, by when the input has proved good.

    Args:
        comparable: False for a live model or environment, which has no hash to recognise it by.
        refresh: Start afresh, and don't refuse, if only the checkpoint's files have changed.

    Raises:
        InputError: ``out`` holds another run, and ``overwrite`` is not set; or somebody else's file is in the way.
    """

    def __init__(self, out: Path, settings: RunSettings, *, comparable: bool = True, refresh: bool = False) -> None:
        # In the folder of a run, whatever is named as its videos or its Parquet file are is taken for them.
        recordings = [] if holds_a_run(out) else [path for path in recordings_in(out) if not is_told_by_start(path)]
        steps = [STEPS_FILES[settings.record.steps]] if settings.record.steps else []
        require_room([*(out / name for name in (RESULT_FILE, EPISODES_FILE, JOURNAL_FILE, *steps)), *recordings])
        self._out, self._settings = out, settings
        self._comparable, self._refresh = comparable, refresh
        self._identity = identity_of(settings)
        self.files = self._identity["files"]
        self._provenance: Provenance | None = None
        self._is_saved = False
        if not settings.overwrite:
            self._provenance = self._check()

    def load(self) -> tuple[Provenance, Episodes] | None:
        return None if self._provenance is None else (self._provenance, read_journal(self._out / JOURNAL_FILE))

    def save(self, provenance: Provenance) -> None:
        with writing(self._out):
            if self._provenance is None and not self._is_saved:
                clear_outputs(self._out)
            self._is_saved = True
            (self._out / RUN_FILE).parent.mkdir(parents=True, exist_ok=True)
            self._identity = with_written_folders(self._identity, self._settings)
            identity = self._identity if self._comparable else None
            record = {"format_version": FORMAT_VERSION, "identity": identity, "provenance": with_codes(provenance)}
            write_text(self._out / RUN_FILE, json.dumps(record, indent=2))

    def append(self, episodes: Episodes) -> None:
        with writing(self._out):
            append_to_journal(self._out / JOURNAL_FILE, episodes)

    def forget(self) -> None:
        with writing(self._out):
            (self._out / JOURNAL_FILE).unlink(missing_ok=True)

    def discard(self) -> None:
        with writing(self._out), suppress(OSError):
            clear_outputs(self._out)
            (self._out / RUN_FILE).parent.rmdir()

    def variant(self, name: str, spec: RunSpec) -> "FolderStore":
        return FolderStore(self._out / name, spec.settings, comparable=not spec.is_live, refresh=self._refresh)

    def _check(self) -> Provenance | None:
        run_file = self._out / RUN_FILE
        if not run_file.exists():
            if any(map(is_own, [*(self._out / name for name in _OUTPUTS), *recordings_in(self._out)])):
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
            _adopt_release(provenance)
            changes = setting_changes(stored["identity"], self._identity) + code_changes(provenance)
            changes += batch_changes(stored["identity"], self._identity, provenance)
            changed_files = file_changes(stored["identity"], self._identity, provenance)
        except (KeyError, TypeError, AttributeError) as error:
            raise self._refusal(f"has a damaged {run_file.name} ({describe_exception(error)})") from error
        if changes or (changed_files and not self._refresh):
            raise self._refusal("holds a different run:\n  " + "\n  ".join(changes + changed_files))
        described = {"policy": provenance["policy"], **provenance["policy"].get("others", {})}
        for player, own in self._settings.players.items():
            described[player]["path"] = own.path or described[player]["path"]
        self._identity["folders"] |= {n: v for n, v in stored["identity"].get("folders", {}).items() if v == WRITTEN}
        return None if changed_files else provenance

    def _refusal(self, reason: str) -> InputError:
        return other_run(f"{self._out} {reason}")


def _adopt_release(provenance: Provenance) -> None:
    """Let this release go on with the run of an earlier one, under a warning that stays with the folder."""
    if (release := provenance["versions"]["evalkit"]) in _EARLIER_RELEASES:
        provenance["versions"]["evalkit"] = VERSION
        text = f"The stored episodes are from evalkit {release}, which {_EARLIER_RELEASES[release]}."
        provenance["warnings"].append(Notice("changed", f"{text} overwrite=true plays them afresh."))


def _upgraded(stored: dict[str, str], current: dict[str, str]) -> dict[str, str]:
    """Version 1 did not hash the files that arguments name, and hashed the side files of any zip, read or not."""
    named = {
        name: sha
        for name, sha in current.items()
        if name.startswith(("env.kwargs.", "env.wrappers.", "policy.kwargs."))
    }
    return named | {name: sha for name, sha in stored.items() if name in current or not name.startswith("side file")}


def clear_outputs(out: Path) -> None:
    """Delete what evalkit wrote directly into ``out``, and nothing of the user's."""
    remove_own([*recordings_in(out), *(out / name for name in (JOURNAL_FILE, *_OUTPUTS, RUN_FILE))])
