"""Files of saved values: evalkit's own, tables and loose arrays, and what people's own scripts save with torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import native, own_files
from evalkit.checkpoints.formats.arrays import reader as arrays
from evalkit.checkpoints.names import last_part
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.checkpoints.safe_io.payloads import load_payload
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME
from evalkit.checkpoints.safe_io.unpickle import load_pickle
from evalkit.checkpoints.weights import flatten
from evalkit.settings.policy import PolicySettings


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Read a torch file, a pickle, safetensors, NumPy's files or a TorchRL checkpoint."""
    payload, sources = load_payload(path, settings.trust)
    return checkpoint_in(payload, path, settings, sources)


def read_table(path: Path, settings: PolicySettings) -> Checkpoint:
    """As ``read``, but a table needs no trust for what it doesn't use, such as the function of a defaultdict."""
    payload = load_pickle(path, [ANY_NAME]) if Glimpse(path).container() == "pickle" else load_payload(path)[0]
    with archives.reading(path):
        found = arrays.read(payload, path, settings)
    return found if found and found.format == "q_table" else read(path, settings)


def checkpoint_in(payload: Any, path: Path, settings: PolicySettings, sources: tuple[Path, ...]) -> Checkpoint:
    """``sources`` are the files that were imported to make the payload."""
    with archives.reading(path):
        if native.recognises(payload):
            return native.read(payload, settings)
        weights = flatten(payload, path)
        has_layers = weights.models or any("weight" in last_part(name).split("_") for name in weights.tensors)
        checkpoint = (None if has_layers else arrays.read(payload, path, settings)) or own_files.read(weights, settings)
    env = checkpoint.env or weights.recorded_env()
    return replace(checkpoint, env=env, step=weights.recorded_step(), side_files=(*checkpoint.side_files, *sources))
