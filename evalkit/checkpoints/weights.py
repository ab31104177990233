"""Everything in a checkpoint under flat, dotted names, however it was nested."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalkit.checkpoints.names import is_env_id, joined, last_part, parent_of
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.stock_modules import is_model

# Longer lists are logs or replay buffers, unless they hold numbers: those may be statistics.
_MAX_LIST_LENGTH = 64
# One dict may be saved under several names, but parts that are shared at every level would never end.
_MAX_REPEATED_ENTRIES = 20_000
_ENV_KEYS = ("env_id", "env", "env_name", "gym_id", "task")
_STEP_KEYS = r"(global_|env_|total_|num_)?(time)?steps?|(collected_)?frames"


@dataclass
class Weights:
    """A checkpoint's contents.

    Attributes:
        source: What to call the file in messages.
        tensors: Tensors and numeric arrays.
        values: Numbers and text.
        origins: For each tensor, the name of the dict that held it.
        modules: The modules that the state dicts came from, those without weights too, if the file kept them.
        classes: The class of each object whose attributes were read.
        models: Whole modules, or their stand-ins.
    """

    source: str
    tensors: dict[str, Tensor] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    classes: dict[str, str] = field(default_factory=dict)
    models: dict[str, Any] = field(default_factory=dict)

    def under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names start with ``prefix``, by the rest of their names."""
        start = f"{prefix}." if prefix else ""
        return {name.removeprefix(start): tensor for name, tensor in self.tensors.items() if name.startswith(start)}

    def recorded_env(self) -> dict[str, Any]:
        """The ``env.*`` settings, if the training script saved its arguments and they name one environment."""
        named = {value for name, value in self.values.items() if last_part(name) in _ENV_KEYS}
        ids = list(filter(is_env_id, named))
        return {"id": ids[0]} if len(ids) == 1 else {}

    def recorded_step(self) -> int | None:
        """The training step, if it was saved beside the weights."""
        for name, value in self.values.items():
            is_progress = parent_of(name) in ("", "trainer_state") and re.fullmatch(_STEP_KEYS, last_part(name))
            if is_progress and type(value) is int and 0 <= value < 2**63:
                return value
        return None


def flatten(payload: Any, source: object) -> Weights:
    """Name everything in ``payload``, except optimisers and long logs."""
    weights = Weights(str(source))
    pending: list[tuple[str, str, Any, tuple[int, ...]]] = [("", "", payload, ())]
    seen: dict[int, Any] = {}
    repeats = 0
    while pending:
        origin, name, value, parents = pending.pop()
        is_boxed = isinstance(value, np.ndarray) and value.dtype.hasobject and not value.ndim  # as np.save has a dict
        value = _as_tensor(value.item() if is_boxed or isinstance(value, np.generic) else value)
        if isinstance(value, Tensor):
            weights.tensors[name], weights.origins[name] = value, origin
        elif isinstance(value, str | int | float):
            weights.values[name] = value
        elif is_model(value):
            weights.models[name] = value
        elif id(value) not in seen or (id(value) not in parents and repeats < _MAX_REPEATED_ENTRIES):
            entries = _entries(value)
            repeats += len(entries) * (id(value) in seen)
            seen[id(value)] = value
            metadata = getattr(value, "_metadata", None)
            if isinstance(metadata, dict):
                weights.modules += [joined(name, module) for module in metadata if isinstance(module, str)]
            if not isinstance(value, Mapping | list | tuple):
                weights.classes[name] = _class_name(value)
            pending += [(name, joined(name, key), part, (*parents, id(value))) for key, part in reversed(entries)]
    return weights


def _class_name(value: Any) -> str:
    return value.name if isinstance(value, StandIn) else f"{type(value).__module__}.{type(value).__name__}"


def _as_tensor(value: Any) -> Any:
    row = value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) else value
    if isinstance(row, list) and row and all(isinstance(item, float | np.floating) for item in row):
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return torch.from_numpy(np.require(value, value.dtype.newbyteorder("="), ["C", "W"]))
    return value


def _entries(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return list(enumerate(value)) if len(value) <= _MAX_LIST_LENGTH else []
    if isinstance(value, StandIn):
        value = value.items | (value.state if isinstance(value.state, dict) else {})
    elif not isinstance(value, Mapping):  # an object that trust let in
        is_code = isinstance(value, type | ModuleType) or inspect.isroutine(value)
        value = {} if is_code else getattr(value, "__dict__", {})
    entries = [(_key_name(key), part) for key, part in value.items()]
    return [] if any(key == "param_groups" for key, _ in entries) else entries


def _key_name(key: Any) -> str:
    parts = key if isinstance(key, tuple) else (key,)  # TensorDict's nested keys are tuples
    text = joined(*(part for part in parts if isinstance(part, str) or (type(part) is int and abs(part) < 2**63)))
    return (text if text.isprintable() else ascii(text))[:300]
