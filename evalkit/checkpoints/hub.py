"""Fetches ``hf://owner/repo/file`` from the Hugging Face Hub, with the files that belong with it.

huggingface_hub's own settings apply, such as HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE.
"""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from evalkit._util.errors import InputError, Notice, describe_exception
from evalkit._util.files import existing, write_text
from evalkit._util.imports import import_extra
from evalkit.checkpoints.formats.known import FORMATS, known_format
from evalkit.checkpoints.sidecar import read_sidecar
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings

_URL = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+))?/(?P<file>.+?)/?")
_COMMIT = re.compile("[0-9a-f]{40}")
# What may hold observation statistics, whatever the format.
_STATISTICS = ("*[Vv]ec*[Nn]orm*", "*[Nn]ormali[sz]er*", "*obs_rms*", "*obs_stats*", "*obs_norm*", "*_preprocessor*")


class _Address(NamedTuple):
    url: str
    repo: str
    revision: str
    file: str


def is_remote(name: str | None) -> bool:
    return name is not None and name.startswith("hf://") and not existing(name)


def pinned(settings: RunSettings, commits: dict[tuple[str, str], str]) -> RunSettings:
    """The settings with the commit of each address filled in. Runs that share ``commits`` ask for each only once."""

    def pin(policy: PolicySettings) -> PolicySettings:
        if policy.commit or not is_remote(policy.path):
            return policy
        address = _address(str(policy.path))
        if (key := (address.repo, address.revision)) not in commits:
            commits[key] = _commit_of(address)
        return replace(policy, commit=commits[key])

    if not any(is_remote(own.path) for own in (*settings.players.values(), settings.baseline_policy)):
        return settings
    settings = settings.with_players(lambda _, own: pin(own))
    return replace(settings, baseline=settings.baseline and pin(settings.baseline_policy))


def cache_warnings(policy: PolicySettings) -> list[str]:
    """Offline, a branch or a tag stands for what it did at the last fetch."""
    if not is_remote(policy.path) or _COMMIT.fullmatch(_address(str(policy.path)).revision):
        return []
    text = f"HF_HUB_OFFLINE is set, so {policy.path} is the cache's commit {policy.commit}, which may be out of date."
    return [Notice("hub_cache", text)] if _hub().constants.HF_HUB_OFFLINE else []


def fetch(url: str, commit: str | None = None) -> Path:
    """The file's path in huggingface_hub's cache, beside the side files that a clone would have.

    Raises:
        InputError: The address is malformed, or the file cannot be had.
    """
    address = _address(url)
    path = _download(address, commit or _commit_of(address), str(_hub().constants.HF_HUB_CACHE))
    if not path.exists():
        _download.cache_clear()
        raise InputError(f"{address.repo} has no file {address.file}", "Check it against the repository's files.")
    return path


def _hub() -> Any:
    hub = import_extra("huggingface_hub", "hub", "reading hf:// addresses")
    for part in ("errors", "constants"):
        import_module(f"huggingface_hub.{part}")
    return hub


def _address(url: str) -> _Address:
    parts = _URL.fullmatch(url)
    revision = unquote(parts["revision"] or "main") if parts else ""
    if parts is None or {"", ".", ".."} & set(re.split(r"[/\\]", f"{revision}/{parts['file']}")):
        hint = "Write it as hf://owner/repo/file, or hf://owner/repo@revision/file."
        raise InputError(f"{url} does not name a file on the Hugging Face Hub", hint)
    return _Address(url, parts["repo"], revision, parts["file"])


def _commit_of(address: _Address) -> str:
    """snapshot_download would ask too, but turns to its cache without a word if the Hub does not answer."""
    if _COMMIT.fullmatch(address.revision):
        return address.revision
    hub = _hub()
    with _asking(address):
        if hub.constants.HF_HUB_OFFLINE:
            patterns = [glob.escape(address.file)]
            return Path(hub.snapshot_download(address.repo, revision=address.revision, allow_patterns=patterns)).name
        commit = str(hub.HfApi().repo_info(address.repo, revision=address.revision).sha)
    # Fetching by commit leaves the cache without the note that a later run needs offline.
    note = Path(hub.constants.HF_HUB_CACHE, f"models/{address.repo}".replace("/", "--"), "refs", address.revision)
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        write_text(note, commit)
    return commit


@cache
def _download(address: _Address, commit: str, cache_folder: str) -> Path:
    hub = _hub()

    def snapshot(*patterns: str, but: tuple[str, ...] = ()) -> Path:
        with _asking(address):
            chosen = {"allow_patterns": list(patterns), "ignore_patterns": list(but)}
            return Path(hub.snapshot_download(address.repo, revision=commit, cache_dir=cache_folder, **chosen))

    file, folder = (glob.escape(name) for name in (address.file, address.file[: address.file.rfind("/") + 1]))
    root = snapshot(file, f"{file}.yaml", f"{file}/*")
    path = root / address.file
    kinds = [
        each for name, each in FORMATS.built_in.items() if name == known_format(path) or path.suffix in each.suffixes
    ]
    own = [pattern for kind in kinds for pattern in kind.side_patterns]
    patterns = [*(each.format(file=file, folder=folder) for each in own), *(folder + each for each in _STATISTICS)]
    places = [side for kind in kinds if not kind.side_patterns for side in kind.side_files(path)]
    names = [glob.escape(side.relative_to(root).as_posix()) for side in places if side.is_relative_to(root)]
    patterns += [*names, *(f"{name}/*" for name in names)]
    # With the file itself among them, since huggingface_hub complains of patterns that match nothing.
    snapshot(file, *patterns, but=("*replay_buffer*", f"{folder}*/*/*"))
    with suppress(InputError, ValueError):  # loading will say what is wrong with it
        if named := read_sidecar(path, PolicySettings(trust=True)).policy.normalizer:
            snapshot(glob.escape(Path(os.path.normpath(named)).relative_to(root).as_posix()))
    return path


@contextmanager
def _asking(address: _Address) -> Iterator[None]:
    errors = _hub().errors
    try:
        yield
    except errors.RevisionNotFoundError as error:
        hint = "Give a branch, a tag or a commit."
        raise InputError(f"{address.repo} has no revision {address.revision}", hint) from error
    except errors.RepositoryNotFoundError as error:
        hint = "Check the name. For a private or gated repository, set HF_TOKEN or run `hf auth login`."
        raise InputError(f"the Hugging Face Hub has no repository {address.repo} that you may read", hint) from error
    except Exception as error:
        hint = "Check the address and the connection. HF_HUB_OFFLINE=1 plays what an earlier run left in the cache."
        raise InputError(f"cannot fetch {address.url}: {describe_exception(error).splitlines()[0]}", hint) from error
