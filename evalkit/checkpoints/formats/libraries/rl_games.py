"""rl_games' actor-critic ``.pth``, with the ``params/agent.yaml`` that Isaac Lab writes."""

import math
import re
from functools import partial
from itertools import product
from pathlib import Path

import torch

from evalkit._util.errors import InputError
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.libraries.blueprint import Actions, Blueprint, Branches, Layers, Memory, Stage
from evalkit.checkpoints.formats.libraries.configs import Config, read_config
from evalkit.checkpoints.formats.libraries.stages import Assembly, Tensors
from evalkit.checkpoints.formats.libraries.torch_agents import read_agent, running_statistics
from evalkit.settings.policy import PolicySettings

_MODELS = ("continuous_a2c_logstd", "continuous_a2c", "discrete_a2c", "multi_discrete_a2c")
_RNN_OPTIONS = ("before_mlp", "concat_input", "concat_output")
_IDLE = (
    r"(.*\.)?(a2c_network\.c_(rnn|layer_norm)\.|(value|reward|advantage)_mean_std|central_val_stats|assymetric_vf_"
    r"|env_state|last_mean_rewards|scaler\.)"
)


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    return read_agent(path, settings, partial(_describe, path, settings))


def _describe(path: Path, settings: PolicySettings, tensors: Tensors, values: Config) -> Blueprint | None:
    net = tensors.find(r"(?:\d\.)?(?:model\.)?a2c_network")
    if net is None:
        return None
    params = read_config(signs.rl_games_config(path)).section("params")
    params.choice("network.name", ["actor_critic"], "actor_critic")
    params.choice("network.cnn", [None], None)
    params.choice("model.name", _MODELS, _MODELS[0])
    root = net.removesuffix("a2c_network")
    # Older versions keep the statistics beside the model, and some in both places.
    name = tensors.find(r"(?:\d\.)?running_mean_std") or tensors.find(f"{re.escape(root)}running_mean_std")
    scaling = running_statistics(tensors, name and tensors.find(rf"{re.escape(name)}(\.running_mean_std\.\w+)?"))
    running_statistics(tensors, tensors.find(rf"{re.escape(root)}running_mean_std(?=\.running_mean$)"))
    if not settings.normalizer:
        params.require_agreement("config.normalize_input", scaling is not None, "statistics")
    head, actions = _head(tensors, net, params)
    stages = _trunk(tensors, net, params.section("network")) if params else _only_fitting_trunk(tensors, net, head)
    unseen = "mu has no activation, and is clipped to +-1 and scaled to the bounds, as by rl_games' defaults"
    return Blueprint(
        format="rl_games",
        scaling=scaling,
        stages=[*stages, head],
        actions=actions,
        idle=_IDLE,
        input_clip=params.limit("env.clip_observations"),
        byte_scale=255,
        config=params.path,
        box_assumptions=[unseen] * (not params)
        + ["actions span +-env.clip_actions, as in Isaac Lab"] * bool(actions.bounds),
        env=params.env("config.env_config.name", "config.env_config.env_name", "config.env_name"),
        step=values.get("frame"),
    )


def _head(tensors: Tensors, net: str, params: Config) -> tuple[Stage, Actions]:
    if numbers := tensors.numbered(f"{net}.logits."):
        return Branches([[Layers(f"{net}.logits.{number}")] for number in numbers]), Actions()
    if f"{net}.logits.weight" in tensors:
        return Layers(f"{net}.logits"), Actions()
    options, reach = params.section("network.space.continuous"), params.limit("env.clip_actions")
    mean = Layers(f"{net}.mu", last=options.activation("mu_activation", "none"), widths=[-1])
    can_sample = bool(params) and options.activation("sigma_activation", "none").lower() == "none"
    to_std = torch.abs if params.get("model.name") == "continuous_a2c" else torch.exp
    sigma = tensors.get(f"{net}.sigma")
    is_scaled = params.flag("config.clip_actions", True)
    actions = Actions(
        "clip_scale" if is_scaled else "clip",
        bounds=(-reach, reach) if reach < math.inf else None,  # the action space that Isaac Lab shows to rl_games
        halves=sigma is None,
        std=to_std(sigma) if can_sample and sigma is not None else None,
        to_std=to_std if can_sample else None,
    )
    return (Branches([[mean], [Layers(f"{net}.sigma")]]) if sigma is None else mean), actions


def _trunk(tensors: Tensors, net: str, network: Config) -> list[Stage]:
    activation = network.activation("mlp.activation")
    mlp: list[Stage] = [Layers(f"{net}.actor_mlp", activation, widths=network.widths("mlp.units"))]
    for number in tensors.numbered(f"{net}.actor_mlp.linears."):  # D2RL: each layer also reads the input
        layer = Layers(f"{net}.actor_mlp.linears.{number}", activation)
        mlp = [Branches([mlp, []]), layer] if number else [layer]
    rnn = tensors.find(rf"{re.escape(net)}\.(a_)?rnn")
    network.require_agreement("rnn", rnn is not None, "recurrent layers")
    if rnn is None:
        return mlp
    if network.get("name") and not network.get("rnn"):
        raise InputError(f"{network.source} has no rnn, and so is not the config of {tensors.source}")
    memory: list[Stage] = [Memory(f"{rnn}.rnn"), Layers(rnn.removesuffix("rnn") + "layer_norm")]
    is_first, joins_input, joins_output = (network.flag(f"rnn.{option}") for option in _RNN_OPTIONS)
    stages = memory if is_first else [Branches([mlp, []]), *memory] if joins_input else [*mlp, *memory]
    return [*([Branches([stages, []])] if joins_output else stages), *(mlp if is_first else [])]


def _only_fitting_trunk(tensors: Tensors, net: str, head: Stage) -> list[Stage]:
    """Without a config, the shapes have to tell how the RNN and the MLP are wired."""
    if not tensors.find(rf"{re.escape(net)}\.(a_)?rnn"):
        return _trunk(tensors, net, Config())
    fitting = {}
    for flags in product((False, True), repeat=len(_RNN_OPTIONS)):
        trunk = _trunk(tensors, net, Config({"rnn": dict(zip(_RNN_OPTIONS, flags, strict=True))}))
        assembly = Assembly(tensors, None, None)
        try:
            assembly.network([*trunk, head])
        except InputError:
            continue
        fitting[tuple(assembly.description)] = trunk
    if len(fitting) != 1:
        hint = f"Put the run's config at {signs.rl_games_config(Path(str(tensors.source)))[0]}."
        raise InputError(f"{tensors.source} does not say whether its RNN comes before or after its MLP", hint)
    return fitting.popitem()[1]
