"""The pickle of Brax's ``save_params``: the normaliser, the policy, and perhaps the value function."""

import re
from pathlib import Path

import torch
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.libraries.blueprint import (
    OPEN_ACTIVATION,
    Actions,
    Blueprint,
    Branches,
    Layers,
    Scaling,
    Stage,
)
from evalkit.checkpoints.formats.libraries.builder import checkpoint_of
from evalkit.checkpoints.formats.libraries.flax import with_flax_gelu
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT
from evalkit.checkpoints.names import last_part, parent_of, role_of
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME
from evalkit.checkpoints.safe_io.unpickle import load_pickle
from evalkit.checkpoints.weights import flatten
from evalkit.settings.policy import PolicySettings

_FLAX_NORM_EPS = 1e-6
# Brax keeps the statistics up to date whether or not it applies them.
_NORMALISED = "training had normalize_observations=True (if not, set policy.normalizer=none)"


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    payload = load_pickle(path, [ANY_NAME])
    with archives.reading(path):
        tensors = Tensors(path, flatten(payload, path).tensors)
        return with_flax_gelu(checkpoint_of(_describe(tensors, settings), tensors, settings))


def _describe(tensors: Tensors, settings: PolicySettings) -> Blueprint:
    statistics = tensors.find(r".*?(?=\.summed_variance)")
    firsts = [name for name in tensors.by_name if re.search(r"(^|\.)hidden_0\.kernel$", name) and not role_of(name)]
    if statistics is None or not (firsts or "1" in tensors):
        raise InputError(f"{tensors.source} is Brax's, but holds no normaliser and policy", OWN_CODE_HINT)
    keys = [last_part(name) for name in tensors.by_name if parent_of(name) == f"{statistics}.mean"]
    if len(keys) > 1 and "state" not in keys:
        raise InputError(f"{tensors.source} does not say which of {', '.join(keys)} its policy reads", OWN_CODE_HINT)
    key = "" if not keys else ".state" if "state" in keys else f".{keys[0]}"
    stages, actions = _network(tensors, parent_of(parent_of(firsts[0]))) if firsts else _matrix(tensors)
    mean, std = (tensors.take(f"{statistics}.{end}{key}") for end in ("mean", "std"))
    return Blueprint(
        format="brax",
        scaling=Scaling("its running statistics", mean, std),
        stages=stages,
        actions=actions,
        idle=rf"{re.escape(statistics)}\.|2\.params\.",
        keys=[key[1:]] if key else None,
        assumptions=[_NORMALISED] * (not settings.normalizer) + [f"it reads the key {key[1:]}"] * (len(keys) > 1),
        box_assumptions=["the mean has no mean_clip_scale"] * (actions.squash == "clip" and bool(firsts)),
    )


def _network(tensors: Tensors, mlp: str) -> tuple[list[Stage], Actions]:
    hidden, root = tensors.numbered(f"{mlp}.hidden_"), parent_of(mlp)
    has_own_head = last_part(mlp) == "MLP_0"  # distribution_type "normal"
    stages: list[Stage] = []
    for number in range(len(hidden)):
        is_output = number == len(hidden) - 1 and not has_own_head
        stages.append(Layers(f"{mlp}.hidden_{number}", "none" if is_output else OPEN_ACTIVATION, widths=[-1]))
        stages.append(Layers(f"{mlp}.LayerNorm_{number}", norm_eps=_FLAX_NORM_EPS))
    if not has_own_head:
        # APG, which alone has LayerNorm by default, also scales the spread.
        to_std = None if tensors.numbered(f"{mlp}.LayerNorm_") else lambda x: nn.functional.softplus(x) + 0.001
        return stages, Actions("tanh_unscaled", halves=True, to_std=to_std)
    mean, log_std = Layers(f"{root}.Dense_0"), tensors.get(f"{root}.std_logparam.log_value")
    if f"{root}.Dense_1.kernel" in tensors:
        return [*stages, Branches([[mean], [Layers(f"{root}.Dense_1")]])], Actions(halves=True)
    return [*stages, mean], Actions(std=tensors.get(f"{root}.std_param.value") if log_std is None else log_std.exp())


def _matrix(tensors: Tensors) -> tuple[list[Stage], Actions]:
    """ARS's policy."""
    matrix = tensors.take("1")
    tensors.by_name |= {"1.kernel": matrix, "1.bias": torch.zeros(matrix.shape[1])}
    return [Layers("1")], Actions()
