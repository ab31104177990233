"""Copies a study's best checkpoints into its output folder."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

from evalkit._util.errors import InputError, RunError
from evalkit._util.files import existing, read_text, sha256_of, write_text
from evalkit.checkpoints.discovery import side_file_candidates
from evalkit.checkpoints.formats.known import known_format
from evalkit.results.files import load_result
from evalkit.results.sweep import Row

KEPT_FOLDER = "best"
# Trainers have folders called best too, and only one with this file in it is ours to replace.
# It holds the path and hash of each checkpoint that was copied.
_MARKER = ".kept-by-evalkit"


def require_room(out: Path) -> None:
    """Refuse an ``out`` in which keeping would replace somebody else's files."""
    folder = out / KEPT_FOLDER
    if folder.exists() and not (folder / _MARKER).exists():
        raise InputError(
            f"evaluator.keep_best would replace {folder}, which evalkit did not write", "Choose another out."
        )


def is_kept(path: str) -> bool:
    """Whether a checkpoint is one of our own copies, as happens when an ``out`` lies within the checkpoints' folder."""
    checkpoint = existing(path)
    return checkpoint is not None and any((folder / _MARKER).exists() for folder in _absolute(checkpoint).parents)


def keep(rows: list[Row], out: Path) -> tuple[dict[str, str], list[str]]:
    """Replace the earlier copies by these rows' checkpoints and side files. Several get a subfolder each.

    Returns:
        The path within ``out`` of each row's copy, by the row's folder, and warnings. If a file is no longer the one
        that was scored, the earlier copies stay.
    """
    folder, scratch = out / KEPT_FOLDER, out / f".{KEPT_FOLDER}"
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        copies = {}
        for row in rows:
            within = Path(row["folder"] if len(rows) > 1 else "")
            name = _copy(out / row["folder"], scratch / within)
            if name is None:
                return {}, [f"Nothing was kept: {row['policy_path']} has changed since it was scored. Repeat the run."]
            copies[row["folder"]] = str(KEPT_FOLDER / within / name)
        policies = [load_result(out / row["folder"]).policy for row in rows]
        sources = {str(_absolute(existing(policy["path"]) or "")): policy["sha256"] for policy in policies}
        write_text(scratch / _MARKER, json.dumps(sources))
        warnings = _make_way(folder)
        scratch.rename(folder)
    except OSError as error:
        raise RunError(f"cannot copy the best checkpoint to {folder}: {error}", "Make room, and repeat.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return copies, warnings


def _make_way(folder: Path) -> list[str]:
    """Remove the earlier copies, unless one is all that is left of its checkpoint. Then they are moved aside."""
    if not folder.exists():
        return []
    sources = json.loads(read_text(folder / _MARKER))
    lost = [path for path, sha in sources.items() if not existing(path) or sha256_of(Path(path)) != sha]
    if not lost:
        shutil.rmtree(folder)
        return []
    aside = next(place for number in count(1) if not (place := Path(f"{folder}-{number}")).exists())
    folder.rename(aside)
    return [f"{lost[0]} was the best before, and has been deleted or rewritten since. Its copy is now in {aside}."]


def _copy(result_folder: Path, target: Path) -> str | None:
    """The name of the checkpoint's copy; None if it or a side file is not what the result was made from."""
    policy = load_result(result_folder).policy
    checkpoint = existing(policy["path"])
    if checkpoint is None:
        return None
    hashes = {str(checkpoint): policy["sha256"], **policy["side_files"]}
    checkpoint = _absolute(checkpoint)
    # Readers find side files by their place, which may be above the checkpoint's folder.
    found = [_absolute(path) for path in side_file_candidates(checkpoint, known_format(checkpoint)) if path.exists()]
    root = Path(os.path.commonpath([path.parent for path in (checkpoint, *found)]))
    for path, sha in hashes.items():
        source = _absolute(path)
        if not source.exists():
            return None
        copy = target / (source.relative_to(root) if source.is_relative_to(root) else source.name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
        if sha256_of(copy) != sha:
            return None
    return str(checkpoint.relative_to(root))


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolve would give a link its target's name
