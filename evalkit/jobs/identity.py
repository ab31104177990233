"""What a repeat must share with a stored run to reuse its episodes. Imports no torch."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from evalkit._util.files import existing
from evalkit.checkpoints.formats.known import FORMATS, known_format
from evalkit.core.registry import BACKENDS
from evalkit.execution.inputs import checkpoint_path, file_hashes, folder_hashes, hash_of, label
from evalkit.execution.versions import version_of
from evalkit.results.result import Provenance, side_files_of
from evalkit.settings.marks import CHANGES_RECORDS, Mark, values_of
from evalkit.settings.run import RunSettings

Identity = dict[str, dict[str, Any]]
"""The "settings" that can change a record, and the hashes of the "files" and "folders" that they name."""

WRITTEN = "written"
"""In place of the hash of a folder that changed during the run, and so is taken for one that the run writes to."""


def identity_of(settings: RunSettings) -> Identity:
    """Files count by content, so the same checkpoint under another path is the same run."""
    values = values_of(settings, CHANGES_RECORDS)
    values["device"] = device = values.pop("device.name")
    # A folder holds one seed's episodes. On a GPU, rounding depends on the size of the batch.
    values |= {"seed": settings.seed or 0, "num_envs": None if device == "cpu" else settings.num_envs}
    files = file_hashes(settings)
    for player, own in settings.players.items():
        if (checkpoint := checkpoint_path(own)) and (added := FORMATS.addition(known_format(checkpoint) or "")):
            values[f"{player}.format"] = added.origin
    if added := BACKENDS.addition(settings.env.backend):
        values["env.backend"] = added.origin
    paths = files.keys() & values_of(settings, Mark.PATH)
    values = {name: value for name, value in values.items() if name not in paths}
    sizes = {"num_envs": settings.num_envs}
    return {"settings": values, "files": files, "folders": folder_hashes(settings), "batch": sizes}


def with_written_folders(identity: Identity, settings: RunSettings) -> Identity:
    before, now = identity["folders"], folder_hashes(settings)
    return identity | {"folders": {n: now[n] if before.get(n) == now.get(n) else WRITTEN for n in {**before, **now}}}


def setting_changes(stored: Identity, current: Identity) -> list[str]:
    """A line for each setting that differs. One that the stored run did not know counts as its default."""
    before, now = stored["settings"], current["settings"]
    before = {name: value for name, value in _defaults().items() if name in now} | before
    return [
        f"{name} was {_value(stored, before, name)} and is now {_value(current, now, name)}"
        for name in dict.fromkeys([*before, *now])
        if before.get(name) != now.get(name)
    ]


def batch_changes(stored: Identity, current: Identity, provenance: Provenance) -> list[str]:
    """Under ``env.seeding`` "batch" the episodes follow from the number of rows, which only loading could tell."""
    rows, now = provenance["env"].get("num_envs"), current["batch"]["num_envs"]
    if rows is None or now in (rows, stored["batch"]["num_envs"]):
        return []
    return [f"num_envs was {rows} and is now {now}, and this simulator's episodes depend on it"]


@cache
def _defaults() -> dict[str, Any]:
    return identity_of(RunSettings())["settings"]


def _value(identity: Identity, settings: dict[str, Any], name: str) -> str:
    return "a file" if name in identity["files"] else repr(settings.get(name))


def file_changes(stored: Identity, current: Identity, provenance: Provenance) -> list[str]:
    """A line for each checkpoint or side file that differs."""
    before, now = stored["files"] | stored.get("folders", current["folders"]), current["files"] | current["folders"]
    changes = [
        f"{label(name)} {_how(before.get(name), now.get(name))}"
        for name in dict.fromkeys([*before, *now])
        if before.get(name) not in (now.get(name), WRITTEN)
    ]
    others = {path: sha for path, sha in side_files_of(provenance["policy"]).items() if sha not in before.values()}
    return changes + _changed_files("side file", others)


def code_changes(provenance: Mapping[str, Any]) -> list[str]:
    """A line for each package and each module of the user's that differs."""
    versions = [
        f"{package} was {version} and is now {version_of(package)}"
        for package, version in provenance["versions"].items()
        if version != version_of(package)
    ]
    return versions + _changed_files("module", provenance["modules"])


def _changed_files(kind: str, hashes: Mapping[str, str]) -> list[str]:
    now = {path: hash_of(Path(path)) if existing(path) else None for path in hashes}
    return [f"{kind} {path} {_how(hashes[path], now[path])}" for path in hashes if hashes[path] != now[path]]


def _how(before: str | None, now: str | None) -> str:
    if before is None or now is None:
        return "is new" if before is None else "is gone"
    return f"has changed (sha256 {before[:8]} is now {now[:8]})"
