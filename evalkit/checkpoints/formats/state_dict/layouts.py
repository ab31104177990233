"""Which library wrote a state dict, and what that settles about the parts that a state dict leaves out."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from evalkit.checkpoints.formats.state_dict.chains import Chain
from evalkit.checkpoints.names import contains, joined, parent_of, unwrapped
from evalkit.checkpoints.weights import Weights
from evalkit.settings.policy import Activation, Squash

# What torchrl's NormalParamExtractor adds, so that an output of 0 is a scale of 1.
_TORCHRL_MIN_SCALE = 0.01
_TORCHRL_SHIFT = math.log(math.expm1(1 - _TORCHRL_MIN_SCALE))
_SB3_CLIP_MEAN = 2.0
_NATURE_FEATURES = 64 * 7 * 7
_ATARI_SCRIPTS = {
    "network.4 network.7 network.9": "dqn",
    "network.4 network.7 actor": "ppo",
    "network.4 network.7 lstm actor": "ppo",
    "conv.4 fc1 fc_logits": "sac",
}


def clamped_exp(log_std: Tensor) -> Tensor:
    """The usual way from a log std head's output to a standard deviation."""
    return log_std.clamp(-20, 2).exp()


def _cleanrl_sac_std(output: Tensor) -> Tensor:
    return (-5 + 3.5 * (output.tanh() + 1)).exp()


def _biased_softplus(output: Tensor) -> Tensor:
    return nn.functional.softplus(output + _TORCHRL_SHIFT) + _TORCHRL_MIN_SCALE


@dataclass(frozen=True)
class Layout:
    """A library's conventions.

    Attributes:
        activation: The only one that the layout admits, if it is a script's. Likewise ``squash``.
        functional: Users write the forward pass, so an activation need not be a module.
        to_std: From the output of the spread's head to a standard deviation, if the layout tells.
        atoms_first: A distribution of returns is laid out as [atoms, actions], not [actions, atoms].
        lost_statistics: Training normalised the observations, and the statistics are never saved.
        is_greedy: The outputs are Q-values, from which no action is drawn.
        mean_clip: By default a module without weights clips the output to plus or minus this.
    """

    format: str
    activation: Activation | None = None
    squash: Squash | None = None
    functional: bool = True
    to_std: Callable[[Tensor], Tensor] | None = None
    atoms_first: bool = False
    lost_statistics: bool = False
    is_greedy: bool = False
    mean_clip: float | None = None

    @property
    def is_atari(self) -> bool:
        return self.format.endswith("_atari")


def layout_of(weights: Weights, chain: Chain) -> Layout:
    """The layout of the state dict that this chain is in."""
    names = [layer.name for layer in chain]
    if any(re.search(r"(^|\.)(preprocess\.model|model\.model)\.model\.\d", name) for name in names):
        return Layout("tianshou", functional=False, to_std=clamped_exp)
    if "format_version" in weights.values and str(weights.values.get("type")).endswith("Policy"):
        return Layout("prt_rl")
    if layout := _cleanrl(weights, chain):
        return layout
    if any(re.search(r"log_std_parameter$|_preprocessor\.running_variance$", name) for name in weights.tensors):
        return Layout("skrl")
    if all(re.search(r"(^|\.)module\.\d+\.module(\.|$)", name) for name in names):
        return Layout("torchrl", functional=False, to_std=_biased_softplus, atoms_first=True)
    root = names[-1].removesuffix("mu.0")  # SB3's SAC has a Sequential there, and a log std matrix, only with gSDE
    if names[0] == f"{root}latent_pi.0" and f"{root}log_std" in weights.tensors:
        return Layout("state_dict", mean_clip=_SB3_CLIP_MEAN)
    return Layout("state_dict")


def _cleanrl(weights: Weights, chain: Chain) -> Layout | None:
    """CleanRL's scripts are known by their names. Where those are everyday ones, the widths must match too."""
    on_frames = chain[0].kind == "Convolutions" and chain[0].outputs == _NATURE_FEATURES
    root = parent_of(unwrapped(chain[0].name).removesuffix(".4" if on_frames else ".0"))
    names = " ".join(unwrapped(layer.name).removeprefix(joined(root, "") + "." if root else "") for layer in chain)
    widths = [layer.outputs for layer in chain[:-1]]
    stored = {unwrapped(name) for name in weights.tensors}

    def has(*tensors: str) -> bool:
        return all(joined(root, name) in stored for name in tensors)

    if on_frames and (script := _ATARI_SCRIPTS.get(names)):
        return Layout(f"cleanrl_{'c51' if has('atoms') else script}_atari", "relu", is_greedy=script == "dqn")
    if names == "actor_mean.0 actor_mean.2 actor_mean.4" and has("actor_logstd"):
        return Layout("cleanrl_ppo_continuous", "tanh", "clip", lost_statistics=True)
    if names == "actor.0 actor.2 actor.4" and widths == [64, 64] and _is_cleanrl_agent(weights, root):
        return Layout("cleanrl_ppo", "tanh", "tanh") if has("critic.0.weight") else None
    if names == "network.0 network.2 network.4" and (has("atoms") or widths == [120, 84]):
        return Layout("cleanrl_c51" if has("atoms") else "cleanrl_dqn", "relu", "tanh")
    if names == "fc1 fc2 fc_mu" and has("action_scale", "action_bias"):
        return Layout("cleanrl_ddpg_td3", "relu", "tanh")
    if names == "fc1 fc2 fc_mean" and has("action_scale", "action_bias", "fc_logstd.weight"):
        return Layout("cleanrl_sac", "relu", "tanh", to_std=_cleanrl_sac_std)
    return None


def _is_cleanrl_agent(weights: Weights, root: str) -> bool:
    """Many people call their networks actor and critic. CleanRL defines the critic first, and nothing else."""
    modules = [name for name in map(unwrapped, weights.modules) if parent_of(name) == root and name != root]
    own = [name for name in map(unwrapped, weights.tensors) if parent_of(name) == root]
    actor = [name for name in weights.modules if contains(unwrapped(name), joined(root, "actor"))]
    in_order = modules == [joined(root, "critic"), joined(root, "actor")] and len(actor) == 6
    critic_first = unwrapped(next(iter(weights.under(root)), "")).startswith("critic.")
    return not own and (in_order if modules else critic_first)
