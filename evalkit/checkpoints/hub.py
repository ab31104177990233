"""Fetches ``hf://owner/repo/file`` from the Hugging Face Hub, with the files that belong with it."""

import glob
import re
from pathlib import Path

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.imports import import_extra
from evalkit.checkpoints.formats.known import built_in

_URL = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+?)/?")
# The file itself, its settings, and its contents if it is a folder.
_PATTERNS = ("{file}", "{file}.yaml", "{file}/*", *built_in("side_patterns"))


def fetch(url: str) -> Path:
    """The file's path in huggingface_hub's cache. ``hf://owner/repo@revision/file`` pins a branch, tag or commit.

    huggingface_hub's own settings apply, such as HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE.

    Raises:
        InputError: The address is malformed, or the file cannot be had.
    """
    parts = _URL.fullmatch(url)
    if parts is None or {"", ".", ".."} & set(re.split(r"[/\\]", parts["file"])):
        hint = "Write it as hf://owner/repo/file, or hf://owner/repo@revision/file."
        raise InputError(f"{url} does not name a file on the Hugging Face Hub", hint)
    hub = import_extra("huggingface_hub", "hub", "reading hf:// addresses")
    repo, file = parts["repo"], parts["file"]
    folder = file[: file.rfind("/") + 1]
    patterns = [pattern.format(file=glob.escape(file), folder=glob.escape(folder)) for pattern in _PATTERNS]
    try:
        path = Path(hub.snapshot_download(repo, revision=parts["revision"], allow_patterns=patterns)) / file
    except hub.errors.RevisionNotFoundError as error:
        raise InputError(f"{repo} has no revision {parts['revision']}", "Give a branch, a tag or a commit.") from error
    except hub.errors.RepositoryNotFoundError as error:
        hint = "Check the name. For a private or gated repository, set HF_TOKEN or run `hf auth login`."
        raise InputError(f"the Hugging Face Hub has no repository {repo} that you may read", hint) from error
    except Exception as error:
        hint = "Check the address and the connection, or download the file and give its path."
        raise InputError(f"cannot fetch {url}: {describe_exception(error).splitlines()[0]}", hint) from error
    if not path.exists():
        raise InputError(f"{repo} has no file {file}", "Check the name against the repository's list of files.")
    return path
