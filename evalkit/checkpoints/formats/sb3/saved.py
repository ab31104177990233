"""What acting needs of a model, taken from its zip or from the live object."""

import base64
import copy
import io
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium.spaces import Space
from torch import Tensor

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.import_folders import importable
from evalkit.checkpoints.formats.sb3.side_files import DATA_MEMBER, WEIGHTS_MEMBER, model_folder
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME, SPACE_CLASSES, recorded_space
from evalkit.checkpoints.safe_io.unpickle import load_pickle, load_torch
from evalkit.core.spaces import supported_space

# A space holds a random generator, which gym 0.22 to 0.25 wrapped in a class of its own.

_PICKLED = ":serialized:"


@dataclass(frozen=True)
class SavedModel:
    """A model as plain data.

    Attributes:
        name: What to call it in messages.
        policy_class: The dotted name.
        options: Its ``policy_kwargs``. A class is its repr in an untrusted zip, and otherwise the class itself.
        attributes: The algorithm's own, such as "gamma". Only numbers and whether a value is None can be relied on.
            Empty for a policy that was saved without its algorithm.
        rollout_steps: How many steps an environment took between updates; None for whole episodes.
    """

    name: str
    policy_class: str
    options: dict[str, Any]
    attributes: dict[str, Any]
    weights: dict[str, Tensor]
    observation_space: Space
    action_space: Space
    rollout_steps: int | None


def read_zip(path: Path, trust: bool) -> SavedModel:
    """Schedules, optimisers and buffers are never decoded. With ``trust``, the classes in ``policy_kwargs`` are."""
    with archives.reading(path), archives.open_archive(path, path) as archive:
        folder = str(model_folder(archive.namelist()))
        data = json.loads(archives.read_member(archive, folder + DATA_MEMBER))
        weights = load_torch(_weights_file(archive, folder + WEIGHTS_MEMBER), name=path)
        observation_space, action_space = (
            recorded_space(load_pickle(_pickled(data[key]), [ANY_NAME if trust else SPACE_CLASSES], path), path)
            for key in ("observation_space", "action_space")
        )
        options = data.get("policy_kwargs") or {}
        return SavedModel(
            name=str(path),
            policy_class=_class_name(data["policy_class"]),
            options=_trusted_options(options, path) if trust and _PICKLED in options else dict(options),
            attributes=data,
            weights={str(key): value for key, value in weights.items()},
            observation_space=observation_space,
            action_space=action_space,
            rollout_steps=_rollout_steps(data),
        )


def copy_live(model: Any) -> SavedModel:
    """A snapshot that shares nothing that changes with ``model``."""
    attributes: dict[str, Any] = {
        name: value if value is None or isinstance(value, int | float | np.number) else True
        for name, value in vars(model).items()
    }
    frequency = getattr(model, "train_freq", None)
    by_steps = frequency is not None and frequency.unit.value == "step"
    cls = type(model.policy)
    return SavedModel(
        name=f"the {type(model).__name__} model",
        policy_class=f"{cls.__module__}.{cls.__name__}",
        options=copy.deepcopy(model.policy_kwargs),
        attributes=attributes,
        weights={key: value.to("cpu", copy=True) for key, value in model.policy.state_dict().items()},
        observation_space=copy.deepcopy(supported_space(model.observation_space)),
        action_space=copy.deepcopy(supported_space(model.action_space)),
        rollout_steps=attributes.get("n_steps") if frequency is None else frequency.frequency if by_steps else None,
    )


def _weights_file(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """The member in place, which saves a copy of the weights, if it is a zip and so has checksums of its own."""
    member = archive.getinfo(name)
    file = archives.seek_member(archive, member)
    start = file.tell()
    if member.compress_type == zipfile.ZIP_STORED and file.read(4) == archives.ZIP_MAGIC:
        return io.BufferedReader(_Stretch(file, start, member.file_size))
    return io.BytesIO(archives.read_member(archive, name))


class _Stretch(io.RawIOBase):
    """A stretch of a file, as a file of its own."""

    def __init__(self, file: Any, start: int, size: int) -> None:
        self.file, self.start, self.size, self.position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: Any) -> int:
        self.file.seek(self.start + self.position)
        count = self.file.readinto(memoryview(buffer)[: max(0, self.size - self.position)])
        self.position += count
        return count


def _pickled(entry: Mapping[str, Any]) -> io.BytesIO:
    return io.BytesIO(base64.b64decode(entry[_PICKLED]))


def _class_name(entry: Mapping[str, Any]) -> str:
    """The zip lists the class's attributes as text, and each method's repr holds the class's name."""
    methods = (re.match(r"<function \S*?(\w+)\.\w+ at ", str(value)) for value in entry.values())
    return f"{entry['__module__']}.{next((method[1] for method in methods if method), '?')}"


def _trusted_options(entry: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Stock classes are rebuilt from their names, so that trust alone doesn't call for SB3 to be installed."""
    named = [entry[key] for key in ("activation_fn", "features_extractor_class") if key in entry]
    if all(re.match(r"<class '(torch|stable_baselines3)\.", str(name)) for name in named):
        return dict(entry)
    try:
        with importable(Path.cwd(), named=True):
            return pickle.load(_pickled(entry))
    except Exception as error:
        raise InputError(
            f"cannot load the classes in {path}'s policy_kwargs: {describe_exception(error)}",
            "Their modules must be installed or in the working directory, on the Python version that saved them.",
        ) from error


def _rollout_steps(data: Mapping[str, Any]) -> int | None:
    frequency = data.get("train_freq", data.get("n_steps"))
    if isinstance(frequency, dict) and data.get("use_sde"):
        count, unit = load_pickle(_pickled(frequency), [ANY_NAME]).args
        frequency = count if str(unit.args[-1]).lower() == "step" else None
    return frequency if isinstance(frequency, int) and frequency > 0 else None
