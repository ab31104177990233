"""Rebuilds each family of policy from its tensors, as one chain of layers and a head."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.sb3.features import NATURE_CNN, extractor_layers, extractor_name, without_start
from evalkit.checkpoints.formats.sb3.sampling import ClampedExp, StateDependentNoise
from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.formats.sb3.weights import ZipWeights
from evalkit.policies.network.heads import Categorical, EpsilonGreedy, Gaussian, Head, usual_head
from evalkit.policies.network.layers import SideBySide, linear
from evalkit.policies.network.recurrent import RecurrentNetwork
from evalkit.settings.policy import Activation, Squash

# Critics, target networks, and the extractor that newer versions save under two names.
_NOT_THE_ACTOR = re.compile(
    r"(critic|\w+_target|(mlp_extractor\.)?value_net|lstm_critic|(vf_)?features_extractor)\..*", re.DOTALL
)
_DEFAULT_DEPTH = 2
_LINEAR_POLICY = "ARSLinearPolicy"


@dataclass
class Actor:
    """A policy's acting half.

    Attributes:
        trunk: From the encoder's output to the last hidden layer.
        output: From there to logits, Q-values or means.
        squash: How a Box action comes from the mean.
        log_std: A Gaussian's, whether a vector or gSDE's matrix.
        std_layers: From the last hidden layer to a standard deviation, where that depends on the observation.
        epsilon: How often Q-learning explores, when it samples.
    """

    trunk: list[nn.Module]
    output: list[nn.Module]
    squash: Squash = "tanh"
    log_std: Tensor | None = None
    std_layers: list[nn.Module] = field(default_factory=list)
    epsilon: float | None = None


class _Family(NamedTuple):
    actor: Callable[[ZipWeights], Actor]
    activation: type[nn.Module]
    off_policy: bool


def open_weights(saved: SavedModel, activation: Activation | None) -> ZipWeights:
    """The model's tensors, ready to be made into layers. Raises InputError for a custom policy class."""
    return ZipWeights(saved, _family(saved).activation, activation)


def is_off_policy(saved: SavedModel) -> bool:
    """Whether the algorithm learns from a replay buffer."""
    return _family(saved).off_policy


def has_value_function(saved: SavedModel) -> bool:
    """Whether the model estimates V(observation). Off-policy critics estimate Q, and ARS has none."""
    return _family(saved).actor is _actor_critic


def is_maskable(saved: SavedModel) -> bool:
    """Whether the model was trained on legal actions only."""
    return saved.policy_class.startswith("sb3_contrib.common.maskable.")


def read_actor(weights: ZipWeights) -> Actor:
    """Strict on the actor: each of its tensors must be there, and no others but the critic's and the targets'."""
    actor = _family(weights.saved).actor(weights)
    unused = [key for key in weights.saved.weights if key not in weights.used and not _NOT_THE_ACTOR.fullmatch(key)]
    if unused:
        raise InputError(
            f"{weights.saved.name} holds {', '.join(unused[:3])}, for which its policy class has no place",
            "Playing without them would give another policy's score. Load it yourself with policy=module:factory.",
        )
    return actor


def value_network(weights: ZipWeights) -> nn.Module:
    """An actor-critic's V, from the encoder's output to [batch, 1]."""
    unshared = weights.has("vf_features_extractor.")
    layers = extractor_layers(weights, "vf_features_extractor" if unshared else "features_extractor")
    if weights.has("lstm_critic."):
        layers.append(_lstm(weights, "lstm_critic"))
    elif weights.has("lstm_actor."):
        layers.append(
            _lstm(weights, "lstm_actor") if weights.saved.options.get("shared_lstm") else weights.linear("critic")
        )
    hidden = [*weights.mlp("mlp_extractor.shared_net"), *weights.mlp("mlp_extractor.value_net")]
    _check_depth(weights, hidden, "vf")
    return _chain([*layers, *hidden, weights.linear("value_net")])


def network_and_head(saved: SavedModel, actor: Actor, space: Space, deterministic: bool) -> tuple[nn.Module, Head]:
    """What plays ``actor`` on the action ``space``. For most likely actions, the noise's layers are left out."""
    space = without_start(space)
    if isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        space = spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))  # SB3 rounds nothing
    output, head = actor.output, usual_head(space, actor.squash)
    if actor.epsilon is not None:
        head = EpsilonGreedy(space, actor.epsilon)
    elif isinstance(space, spaces.MultiBinary) and is_maskable(saved):
        head = Categorical(spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8))
    elif actor.std_layers and not deterministic:
        output = [SideBySide(nn.Sequential(*output), nn.Sequential(*actor.std_layers))]
        head = Gaussian(space, actor.squash, std_in_output=True)
    elif actor.log_std is not None and actor.log_std.dim() == 1:
        head = Gaussian(space, actor.squash, actor.log_std.expand(spaces.flatdim(space)))
    elif actor.log_std is not None and not deterministic:
        output = [SideBySide(nn.Sequential(*output), nn.Identity())]
        head = StateDependentNoise(space, actor.squash, actor.log_std, saved.options.get("use_expln", False))
    elif actor.log_std is None and not actor.std_layers and not has_value_function(saved):
        head.noise_size = 0  # ARS takes the largest output, and has no distribution
    return _chain([*actor.trunk, *output]), head


def _actor_critic(weights: ZipWeights) -> Actor:
    unshared = weights.has("pi_features_extractor.")
    trunk = extractor_layers(weights, "pi_features_extractor" if unshared else "features_extractor")
    if ".recurrent." in weights.saved.policy_class:
        trunk.append(_lstm(weights, "lstm_actor"))
    # Before version 1.8, actor and critic could share their first layers.
    hidden = [*weights.mlp("mlp_extractor.shared_net"), *weights.mlp("mlp_extractor.policy_net")]
    _check_depth(weights, hidden, "pi")
    actor = Actor([*trunk, *hidden], [weights.linear("action_net")])
    if isinstance(weights.saved.action_space, spaces.Box):
        actor.log_std = weights.tensor("log_std")
        # Early versions allowed squash_output without gSDE: it then scaled the mean to the bounds, with no tanh.
        scaled: Squash = "tanh" if actor.log_std.dim() == 2 else "clip_scale"
        actor.squash = scaled if weights.saved.options.get("squash_output") else "clip"
    return actor


def _soft_actor(weights: ZipWeights) -> Actor:
    options = weights.saved.options
    trunk = extractor_layers(weights, "actor.features_extractor")
    hidden = weights.mlp("actor.latent_pi")
    _check_depth(weights, hidden, "pi")
    if not options.get("use_sde", weights.saved.attributes.get("use_sde")):
        return Actor(
            [*trunk, *hidden], [weights.linear("actor.mu")], std_layers=[weights.linear("actor.log_std"), ClampedExp()]
        )
    limit = options.get("clip_mean", 2.0)
    output: list[nn.Module] = [weights.linear("actor.mu.0" if limit > 0 else "actor.mu")]
    if limit > 0:
        output.append(nn.Hardtanh(-limit, limit))
    return Actor([*trunk, *hidden], output, log_std=weights.tensor("actor.log_std"))


def _deterministic_actor(weights: ZipWeights) -> Actor:
    return Actor(extractor_layers(weights, "actor.features_extractor"), weights.mlp("actor.mu", has_output=True))


def _q_network(weights: ZipWeights, name: str = "q_net") -> Actor:
    trunk = extractor_layers(weights, f"{name}.features_extractor")
    epsilon = float(weights.saved.attributes.get("exploration_rate", 0.0))
    return Actor(trunk, weights.mlp(f"{name}.{name}", has_output=True), epsilon=epsilon)


def _quantile_network(weights: ZipWeights) -> Actor:
    """An action's value is the mean of its quantiles, and the mean of linear outputs is one linear output."""
    actor = _q_network(weights, "quantile_net")
    last: Any = actor.output[-1]
    shape = (weights.saved.options.get("n_quantiles", 200), -1)
    actor.output[-1] = linear(*(tensor.double().unflatten(0, shape).mean(0) for tensor in (last.weight, last.bias)))
    return actor


def _random_search(weights: ZipWeights) -> Actor:
    options, has_hidden = weights.saved.options, not weights.saved.policy_class.endswith(_LINEAR_POLICY)
    bias = options.get("with_bias", has_hidden)
    is_bare = weights.has("action_net.weight")  # early linear policies had no Sequential
    output = [weights.linear("action_net", bias)] if is_bare else weights.mlp("action_net", has_output=True, bias=bias)
    trunk = extractor_layers(weights, "features_extractor")
    return Actor(trunk, list(output), "tanh" if options.get("squash_output", has_hidden) else "clip")


_FAMILIES = {
    "stable_baselines3.common.policies": _Family(_actor_critic, nn.Tanh, False),
    "sb3_contrib.common.maskable.policies": _Family(_actor_critic, nn.Tanh, False),
    "sb3_contrib.common.recurrent.policies": _Family(_actor_critic, nn.Tanh, False),
    "sb3_contrib.ars.policies": _Family(_random_search, nn.ReLU, False),
    "stable_baselines3.dqn.policies": _Family(_q_network, nn.ReLU, True),
    "sb3_contrib.qrdqn.policies": _Family(_quantile_network, nn.ReLU, True),
    "stable_baselines3.td3.policies": _Family(_deterministic_actor, nn.ReLU, True),
    "stable_baselines3.sac.policies": _Family(_soft_actor, nn.ReLU, True),
    "sb3_contrib.tqc.policies": _Family(_soft_actor, nn.ReLU, True),
    "sb3_contrib.crossq.policies": _Family(_soft_actor, nn.ReLU, True),
}


def _family(saved: SavedModel) -> _Family:
    family = _FAMILIES.get(saved.policy_class.rpartition(".")[0])
    if family is None:
        raise InputError(
            f"{saved.name} uses the custom policy class {saved.policy_class}, which evalkit cannot rebuild",
            "Write a function that loads it and returns `lambda obs: model.predict(obs, deterministic=True)[0]`, "
            "and give it as policy=module:factory.",
        )
    return family


def _lstm(weights: ZipWeights, name: str) -> nn.Module:
    options = weights.saved.options
    inputs = weights.tensor(f"{name}.weight_ih_l0").shape[1]
    hidden, layers = (
        options.get("lstm_hidden_size", 256),
        min(options.get("n_lstm_layers", 1), len(weights.saved.weights)),
    )
    bias = (options.get("lstm_kwargs") or {}).get("bias", True)
    return weights.fill(nn.LSTM(inputs, hidden, layers, bias, device="meta"), name)


def _check_depth(weights: ZipWeights, hidden: list[nn.Module], branch: str) -> None:
    """Layers of equal width still fit together when the last one is lost, so only ``net_arch`` shows the loss."""
    recorded = weights.saved.options.get("net_arch")
    if recorded is None and extractor_name(weights.saved) == NATURE_CNN:
        return  # the default has changed between versions
    if isinstance(recorded, str):
        return  # it held NumPy integers, so the zip has only its repr
    parts = [0] * _DEFAULT_DEPTH if recorded is None else [recorded] if isinstance(recorded, dict) else recorded
    expected = sum(len(part.get(branch, ())) if isinstance(part, dict) else 1 for part in parts)
    found = sum(type(layer) is nn.Linear for layer in hidden)
    if found != expected:
        raise weights.damaged(f"holds the tensors of {found} hidden layers, but its net_arch has {expected}")


def _chain(layers: list[nn.Module]) -> nn.Module:
    for position, layer in enumerate(layers):
        if isinstance(layer, nn.LSTM):
            return RecurrentNetwork(nn.Sequential(*layers[:position]), layer, nn.Sequential(*layers[position + 1 :]))
    return nn.Sequential(*layers)
