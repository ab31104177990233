"""What agents carry from one generation to the next, and the file that holds it.

Nothing here is ever changed in place. So an agent and its copy can hold the same record, and a generation that
fails leaves the state as it was.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.files import write_text
from evalkit.results.files import read_versioned_json

FORMAT = "evalkit population"
FORMAT_VERSION = 1


class Paused(NamedTuple):
    """An episode that a later generation goes on with. ``env_state`` is whatever its ``Keeper`` saved."""

    env_seed: int
    score: float
    length: int
    observation: list[np.ndarray]  # the leaves
    env_state: list[np.ndarray]


class Lineage(NamedTuple):
    """All of an agent that is not its weights."""

    total_steps: int = 0
    fitness: float = 0.0  # summed under fit_transfer only
    memory: Mapping[str, np.ndarray] = {}  # those stages of its policy's that are carried
    episode: Paused | None = None


class Snapshot(NamedTuple):
    """The population between two generations, before selection."""

    env_steps: int = 0
    agents: Mapping[str, Lineage] = {}


class State(NamedTuple):
    """Both sides of the latest generation, so that scoring it again starts from where it did.

    Attributes:
        generation: 0 before the first.
        conditions: The settings that the records are only valid under.
    """

    generation: int = 0
    conditions: Mapping[str, Any] = {}
    before: Snapshot = Snapshot()
    after: Snapshot = Snapshot()


def write_state(state: State, path: Path) -> None:
    """Write the file atomically. Its bytes depend on the state alone. Raises InputError if it cannot."""
    body = _encode(state)
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": _digest(body)}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, json.dumps(header | {"state": body}, allow_nan=False) + "\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", "Choose a writable place for the state.") from error


def read_state(path: Path) -> State:
    """The inverse of ``write_state``.

    Raises:
        InputError: The file is missing, foreign, damaged or from a newer evalkit.
    """
    data = read_versioned_json(path, "population state", FORMAT_VERSION)
    if data.get("format") != FORMAT:
        raise InputError(f"{path} is not a population state", "Check the path.")
    body = data.get("state", {})
    if data.get("sha256") != _digest(body):
        raise InputError(
            f"{path} has been changed since evalkit wrote it",
            "Restore it. To copy state between agents, use evaluator.parents.",
        )
    return State(body["generation"], body["conditions"], _snapshot(body["before"]), _snapshot(body["after"]))


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": value.dtype.str, "shape": value.shape, "base64": base64.b64encode(value.tobytes()).decode()}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    return [_encode(item) for item in value] if isinstance(value, list) else value


def _array(data: dict[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(data["base64"]), data["dtype"]).reshape(data["shape"])


def _snapshot(data: dict[str, Any]) -> Snapshot:
    return Snapshot(data["env_steps"], {name: _lineage(lineage) for name, lineage in data["agents"].items()})


def _lineage(data: dict[str, Any]) -> Lineage:
    memory = {stage: _array(values) for stage, values in data["memory"].items()}
    episode = data["episode"]
    if episode is not None:
        episode = Paused(**episode | {key: list(map(_array, episode[key])) for key in ("observation", "env_state")})
    return Lineage(data["total_steps"], data["fitness"], memory, episode)
