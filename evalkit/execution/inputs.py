"""The files that a run reads, by content, and checks that they stay as they are. Imports no torch."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from evalkit._util.errors import InputError, Notice
from evalkit._util.files import existing, sha256_of
from evalkit._util.wording import listed
from evalkit.checkpoints import hub
from evalkit.checkpoints.discovery import is_checkpoint_folder, side_file_candidates
from evalkit.checkpoints.formats.known import known_format
from evalkit.results.own_files import SUMMARY_FILE, holds_a_run, is_own
from evalkit.settings.marks import input_paths
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings
from evalkit.settings.starts import texts_of_starts

Hashes = Mapping[str, str]
"""By the setting that names each file, or as "side file NAME"."""

# A folder with more is told by its files' sizes and times, and only by so many of them.
_MOST_FOLDER_BYTES, _MOST_FOLDER_FILES = 2**28, 20_000


def checkpoint_path(policy: PolicySettings) -> Path | None:
    """None for a policy that is no file."""
    if hub.is_remote(policy.path):
        return hub.fetch(str(policy.path), policy.commit)
    path = existing(policy.path or "")
    return path if path and (path.is_file() or is_checkpoint_folder(path)) else None


def input_paths_of(settings: RunSettings) -> dict[str, Path]:
    """All that the episodes may depend on, by the setting or the text in a row of env.starts that names it."""
    texts = texts_of_starts(settings.env.starts) if settings.env.starts else []
    in_rows = {f"env.starts.{text}": path for text in texts if (path := existing(text)) and path.is_file()}
    return input_paths(settings) | in_rows


def input_files(settings: RunSettings) -> dict[str, Path]:
    return {name: path for name, path in input_paths_of(settings).items() if path.is_file()}


def file_hashes(settings: RunSettings) -> dict[str, str]:
    files = input_files(settings)
    for player, own in settings.players.items():
        if checkpoint := checkpoint_path(own):
            sides, whose = (
                side_file_candidates(checkpoint, known_format(checkpoint)),
                f" of {player}" * (player != "policy"),
            )
            files[f"{player}.path"] = checkpoint
            files |= {f"side file {side.name}{whose}": side for side in sides if side.exists()}
    return {name: hash_of(path) for name, path in files.items()}


def folder_hashes(settings: RunSettings) -> dict[str, str]:
    """Of the folders that arguments name. One that holds the working directory holds anything, and is left out."""
    folders = {name: path for name, path in input_paths(settings).items() if is_argument(name) and path.is_dir()}
    return {name: _folder_hash(path) for name, path in folders.items() if not Path.cwd().is_relative_to(path.resolve())}


def hash_of(path: Path) -> str:
    try:
        return sha256_of(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}", "Check its permissions.") from error


def is_argument(name: str) -> bool:
    """Whether the user's code opens the file, and so may as well be writing to it."""
    return not name.startswith("side file") and (name.removeprefix("team.").count(".") > 1 or name == "env.starts")


def label(name: str) -> str:
    return "the checkpoint" if name == "policy.path" else name


def require_unchanged(before: Hashes, now: Hashes) -> None:
    if changed := [label(name) for name in {**before, **now} if before.get(name) != now.get(name)]:
        raise InputError(
            f"{listed(changed)} changed while the run was reading it, so nobody could say which version was played",
            "Repeat the command. If a trainer keeps writing there, evaluate a copy.",
            code="changed",
        )


def change_warnings(before: Hashes, settings: RunSettings) -> list[str]:
    """For the files that arguments name, once episodes have been played."""
    files = {name: path for name, path in input_files(settings).items() if is_argument(name) and name in before}
    return [
        Notice(
            "changed", f"{path} ({name}) changed during the run. If it is an input, episodes may be of either version."
        )
        for name, path in files.items()
        if hash_of(path) != before[name]
    ]


def _folder_hash(folder: Path) -> str:
    files = dict(islice(_files_in(folder), _MOST_FOLDER_FILES))
    is_small = sum(status.st_size for status in files.values()) <= _MOST_FOLDER_BYTES
    listing = [
        (path.relative_to(folder).as_posix(), hash_of(path) if is_small else (status.st_size, status.st_mtime_ns))
        for path, status in files.items()
    ]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Without hidden files, caches and evalkit's results."""
    for parent, folders, names in os.walk(folder):
        is_output = holds_a_run(Path(parent)) or is_own(Path(parent, SUMMARY_FILE))
        folders[:] = [] if is_output else sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".") and not is_output):
            if path.is_file() and os.access(path, os.R_OK):
                yield path, path.stat()
