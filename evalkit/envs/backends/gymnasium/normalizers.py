"""What normalises observations inside a user's environment."""

from contextlib import ExitStack
from typing import Any

import gymnasium
from torchrl.envs import EnvBase, GymWrapper, ObservationNorm

from evalkit.envs.backend import EnvNormalizer
from evalkit.envs.backends.gymnasium.layers import layers_of
from evalkit.envs.backends.gymnasium.torchrl_env import TorchRLBridge


def parts_of(env: gymnasium.Env | EnvBase) -> list[Any]:
    """Its layers, and of a TorchRL environment among them, its transforms and whatever that wraps."""
    *layers, innermost = layers_of(env)
    own: Any = innermost.env if isinstance(innermost, TorchRLBridge) else innermost
    modules = list(own.modules()) if isinstance(own, EnvBase) else [own]
    return (
        layers + modules + [part for each in modules if isinstance(each, GymWrapper) for part in layers_of(each._env)]
    )


def normalizers_in(parts: list[Any]) -> list[EnvNormalizer]:
    found = []
    for part in parts:
        name, own = type(part).__name__, getattr(part, "__dict__", {})
        if isinstance(part, ObservationNorm):
            moments = (part.loc, part.scale) if part.standard_normal else (-part.loc / part.scale, 1 / part.scale)
            found.append(EnvNormalizer(name, False, tuple(each.detach().cpu().numpy() for each in moments)))
        elif "obs_rms" in own:
            found.append(EnvNormalizer(name, own.get("_update_running_mean", True)))
        elif name.startswith("VecNorm") and any("reward" not in str(key) for key in part.in_keys):
            found.append(EnvNormalizer(name, not part.frozen))
    return found


def hold(parts: list[Any], switch: str, value: bool, undo: ExitStack) -> bool:
    """Set this attribute of each part that has it, until ``undo`` closes. Gives whether that changed any."""
    parts = [part for part in parts if getattr(part, "__dict__", {}).get(switch, value) != value]
    for part in parts:
        undo.callback(setattr, part, switch, getattr(part, switch))
        setattr(part, switch, value)
    return bool(parts)
