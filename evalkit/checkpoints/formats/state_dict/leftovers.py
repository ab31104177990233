"""Accounts for the tensors that a reading does not use."""

import re

from evalkit.checkpoints.formats.state_dict.layer_orders import Reading
from evalkit.checkpoints.formats.stored_layers import Layer
from evalkit.checkpoints.names import joined, last_part, parent_of, role_of
from evalkit.checkpoints.weights import Weights

# Tensors that play no part in the most likely action, or that the head reads.
_BESIDE_THE_NETWORK = (
    r"atoms|support|tau_hat|action_(scale|bias|low|high)|state_independent_scale|max_action"
    r"|_?(log_?)?(alpha|temperature|ent_coef)\w*|\w*(eps|entropy|noise|steps|count|reward|score|loss)\w*|initialized"
    r"|gamma|_empty_tensor_device"
)


def unexplained(weights: Weights, layers: list[Layer], reading: Reading, statistics: frozenset[str]) -> list[str]:
    """Tensors in the reading's state dict that belong to no other head or network, and have no known purpose."""
    used = {step for step in reading if isinstance(step, Layer)}
    elsewhere = {parent_of(layer.name) for layer in layers if layer.is_linear} - {parent_of(at.name) for at in used}
    networks = tuple(f"{parent}." for parent in elsewhere if parent and not _holds_any(parent, used))
    placed = [at for at in layers if at in used or at.is_linear or at.is_norm or at.name.startswith(networks)]
    origins, known = {layer.origin for layer in used}, {name for layer in placed for name in layer.names} | statistics
    return [
        name
        for name, tensor in weights.tensors.items()
        if name not in known and weights.origins[name] in origins and tensor.is_floating_point()
        if not role_of(name) and not re.fullmatch(_BESIDE_THE_NETWORK, last_part(name))
        if joined(parent_of(name), "sigma_init") not in weights.tensors  # TorchRL's exploration noise
    ]


def left_out(layers: list[Layer], reading: Reading) -> list[Layer]:
    """The other layers in the reading's state dict whose names don't say that they are a critic's or the like."""
    origins = {step.origin for step in reading if isinstance(step, Layer)}
    return [layer for layer in layers if layer not in reading and layer.origin in origins and not role_of(layer.name)]


def _holds_any(parent: str, layers: set[Layer]) -> bool:
    return any(layer.name.startswith(f"{parent}.") for layer in layers)
