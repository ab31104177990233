"""A plugin's ``matches`` and ``load`` as a format."""

import json
import pickle
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, describe_exception
from evalkit.checkpoints.safe_io.archives import reading
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.core import plugins
from evalkit.settings.policy import PolicySettings

# What the usual parsers raise for a file that ends too soon.
_CUT_OFF = (EOFError, json.JSONDecodeError, pickle.UnpicklingError, struct.error, zipfile.BadZipFile)


def claims(name: str, matches: Callable[[Path], bool], file: Glimpse) -> bool:
    """A ``matches`` that fails on somebody else's file must not keep that file from being read."""
    try:
        return bool(matches(file.path))
    except Exception as error:
        plugins.complain(name, f"The format {name} could not tell whether {file.path} is its own", error)
        return False


def side_files_of(named: Callable[[Path], Any], path: Path) -> list[Path]:
    try:
        return list(map(Path, named(path)))
    except Exception as error:
        raise InputError(f"listing the side files of {path} failed: {describe_exception(error)}") from error


def read(name: str, load: Callable[..., Any], beside: Callable[..., Any], path: Path, settings: PolicySettings) -> Any:
    from evalkit.checkpoints.checkpoint import Checkpoint
    from evalkit.checkpoints.factory import calling, copied
    from evalkit.checkpoints.whole_models import policy_of

    if not path.stat().st_size:
        raise Glimpse(path).refusal("")
    if settings.activation:
        raise InputError(f"policy.activation does not apply to the format {name}", "Leave it out.")

    def make(task: Any) -> Any:
        with calling(f"loading {path} as {name}", "Check that the file is whole, and is meant for this environment."):
            try:
                model = load(path, task.observation_space, task.action_space)
            except _CUT_OFF as error:
                with reading(path):
                    raise error
        return copied(model)

    def build(task: Any) -> Any:
        return policy_of(make(task), task, settings, lambda: make(task))

    return Checkpoint(format=name, build=build, side_files=tuple(filter(Path.exists, beside(path))))
