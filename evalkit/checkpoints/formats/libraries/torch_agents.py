"""What the libraries that save with torch share: reading the file, and running statistics."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import torch_file
from evalkit.checkpoints.formats.libraries.blueprint import Blueprint, Scaling
from evalkit.checkpoints.formats.libraries.builder import checkpoint_of
from evalkit.checkpoints.formats.libraries.configs import Config
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.names import joined, last_part, unwrapped
from evalkit.checkpoints.normalizers.detect import RL_GAMES_CLIP, RL_GAMES_EPSILON
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.payloads import load_payload
from evalkit.checkpoints.weights import flatten
from evalkit.settings.policy import PolicySettings

Describe = Callable[[Tensors, Config], Blueprint | None]


def read_agent(path: Path, settings: PolicySettings, describe: Describe) -> Checkpoint:
    """``describe`` gets the tensors and the other values, and gives None if they are not its library's after all.

    Such a file is a state dict like any other, as is one whose layers ``policy.key`` spells out.
    """
    payload, sources = load_payload(path, settings.trust)
    with archives.reading(path):
        weights = flatten(payload, path)
        tensors = Tensors(path, weights.tensors)
        values = Config({last_part(name): value for name, value in reversed(weights.values.items())}, path)
        key = unwrapped(settings.key or "")
        blueprint = None if "+" in key or weights.models else describe(tensors, values)
        if blueprint is None:
            return torch_file.checkpoint_in(payload, path, settings, sources)
        checkpoint = checkpoint_of(blueprint, tensors, replace(settings, key=key or None))
    return replace(checkpoint, side_files=(*checkpoint.side_files, *sources))


def running_statistics(tensors: Tensors, name: str | None) -> Scaling | None:
    """rl_games' formula, which Sample Factory shares."""
    if name is None:
        return None
    mean, variance = (tensors.take(joined(name, part)).double() for part in ("running_mean", "running_var"))
    tensors.get(f"{name}.count")
    return Scaling(name, mean, (variance + RL_GAMES_EPSILON).sqrt(), RL_GAMES_CLIP)
