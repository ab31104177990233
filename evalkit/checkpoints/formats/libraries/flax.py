"""Flax's parameters, as msgpack or a pickle. Under torch's names they are a state dict like any other."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit._util.imports import import_extra
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT, cannot_sample
from evalkit.checkpoints.formats.state_dict import reader
from evalkit.checkpoints.names import joined, last_part, natural_order, parent_of, role_of
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME
from evalkit.checkpoints.safe_io.unpickle import load_pickle
from evalkit.checkpoints.weights import Weights, flatten
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

_ARRAY, _SCALAR = 1, 3  # Flax's extension types


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    payload = load_pickle(path, [ANY_NAME]) if Glimpse(path).container() else _unpack(path)
    with archives.reading(path):
        weights = flatten(payload, path)
        tensors = {name: tensor for name, tensor in weights.tensors.items() if "opt_state" not in name}
        if not any(last_part(name) == "kernel" for name in tensors):
            held = listed([*tensors, *weights.values]) or "nothing"
            raise InputError(f"{path} holds no Flax layers: it has {held}", OWN_CODE_HINT, code="unknown_format")
        checkpoint = read_kernels("flax", path, tensors, settings)
    return with_flax_gelu(replace(checkpoint, env=weights.recorded_env(), step=weights.recorded_step()))


def read_kernels(format: str, path: Path, tensors: dict[str, Tensor], settings: PolicySettings) -> Checkpoint:
    """The checkpoint for dense layers that each have a ``kernel`` [inputs, outputs], and perhaps a ``bias``."""
    # Where a normalising layer stands, and with which epsilon, is as unknown as a convolution's strides.
    dense = {parent_of(name) for name, tensor in tensors.items() if last_part(name) == "kernel" and tensor.ndim == 2}
    layers = {parent_of(name) for name in tensors if last_part(name) in ("kernel", "scale", "embedding")}
    if others := sorted(name for name in layers - dense if not role_of(name)):
        raise InputError(
            f"{path} has layers that are not dense, and does not say how they run: {listed(others)}", OWN_CODE_HINT
        )
    weights = Weights(str(path))
    for name in sorted(tensors, key=natural_order):
        is_kernel = last_part(name) == "kernel"
        own = joined(
            re.sub(r"(^|\.)params(?=\.|$)", "", parent_of(name)).strip("."), "weight" if is_kernel else last_part(name)
        )
        weights.tensors[own], weights.origins[own] = tensors[name].transpose(0, 1) if is_kernel else tensors[name], ""
    checkpoint = reader.read(weights, settings)

    def build(task: Task) -> Policy:
        policy = checkpoint.build(task)
        if not task.deterministic:  # nothing tells logits from Q-values, nor the formula of a spread
            raise cannot_sample(path)
        return policy

    return replace(checkpoint, format=format, build=build)


def with_flax_gelu(checkpoint: Checkpoint) -> Checkpoint:
    """Unlike torch's, Flax's GELU is by default the approximation with tanh."""

    def build(task: Task) -> Policy:
        policy = checkpoint.build(task)
        assert isinstance(policy, NetworkPolicy)
        layers = [layer for layer in policy.network.modules() if isinstance(layer, nn.GELU)]
        for layer in layers:
            layer.approximate = "tanh"
        policy.assumptions += ["gelu is the approximation with tanh, as by Flax's default"] * bool(layers)
        return policy

    return replace(checkpoint, build=build)


def _unpack(path: Path) -> Any:
    msgpack = import_extra("msgpack", "flax", "reading Flax's files")

    def extension(code: int, data: bytes) -> Any:
        if code not in (_ARRAY, _SCALAR):
            return None
        shape, type_name, content = msgpack.unpackb(data)
        dtype = getattr(torch, type_name)
        flat = torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.zeros(0)
        if len(flat) != math.prod(shape):
            raise ValueError("an array's data does not fill its shape")
        return flat.reshape(shape) if shape else flat.item()

    with archives.reading(path):
        archives.check_unpacked_size(path, path.stat().st_size, path.stat().st_size)
        try:
            return msgpack.unpackb(path.read_bytes(), ext_hook=extension, strict_map_key=False)
        except msgpack.StackError as error:
            raise archives.too_deep(path) from error
