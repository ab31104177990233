"""rsl_rl's ``model_N.pt``, of versions 1 to 6, with the ``params/agent.yaml`` that Isaac Lab writes."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.libraries.blueprint import Actions, Blueprint, Layers, Memory, Scaling
from evalkit.checkpoints.formats.libraries.configs import Config, read_config
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.libraries.torch_agents import read_agent
from evalkit.settings.policy import PolicySettings


class _Layout(NamedTuple):
    """Where in its state dict a version keeps each part, and under which options in the config."""

    root: str
    mlp: str
    rnn: str
    normalizer: str
    section: str
    option_prefix: str = ""


_LAYOUTS = (
    _Layout("model_state_dict", "actor", "memory_a.rnn", "actor_obs_normalizer", "policy", "actor_"),
    _Layout("model_state_dict", "student", "memory_s.rnn", "student_obs_normalizer", "policy", "student_"),
    _Layout("actor_state_dict", "mlp", "rnn.rnn", "obs_normalizer", "actor"),
    _Layout("student_state_dict", "mlp", "rnn.rnn", "obs_normalizer", "student"),
)
_CLASSES = ("ActorCritic", "ActorCriticRecurrent", "StudentTeacher", "StudentTeacherRecurrent", "MLPModel", "RNNModel")
_DISTRIBUTIONS = [f"{kind}Distribution" for kind in ("Gaussian", "HeteroscedasticGaussian", "SquashedGaussian", "Beta")]
_IDLE = (
    r"infos|log_alpha|max_abs_return|(privileged_obs_norm|rnd|teacher|return_normalizer)_state_dict"
    r"|model_state_dict\.(memory_[ct]\.|teacher)"
)


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    return read_agent(path, settings, partial(_describe, path, settings))


def _describe(path: Path, settings: PolicySettings, tensors: Tensors, values: Config) -> Blueprint | None:
    layout = next((each for each in _LAYOUTS if tensors.find(rf"{each.root}\.{each.mlp}")), None)
    if layout is None:
        return None
    root, config = layout.root, read_config(signs.rsl_rl_config(path))
    model = config.section(layout.section)
    model.choice("class_name", _CLASSES, _CLASSES[0])
    model.choice("network_cfg", [None], None)
    model.choice("last_activation", [None], None)
    if not tensors.numbered(f"{root}.{layout.mlp}."):
        tensors.refuse_leftovers(_IDLE)
    scaling = None
    if name := tensors.find(rf"{root}\.{layout.normalizer}|obs_norm_state_dict"):
        scaling = Scaling(name, tensors.take(f"{name}._mean"), tensors.take(f"{name}._std").double() + 0.01)
        tensors.get(f"{name}._var"), tensors.get(f"{name}.count")
    if not settings.normalizer:
        option = f"{layout.section}.{layout.option_prefix}obs_normalization"
        config.require_agreement(
            "empirical_normalization" if config.get(option) is None else option, scaling is not None, "statistics"
        )
    widths = model.widths(f"{layout.option_prefix}hidden_dims", -1)
    groups = config.section("obs_groups")
    return Blueprint(
        format="rsl_rl",
        scaling=scaling,
        stages=[
            Memory(f"{root}.{layout.rnn}"),
            Layers(f"{root}.{layout.mlp}", model.activation("activation"), last="none", widths=widths),
        ],
        actions=replace(_actions(tensors, layout, model), limit=config.limit("clip_actions")),
        idle=_IDLE,
        keys=groups.get(layout.section) or groups.get("policy", ["policy"]),
        config=config.path,
        box_assumptions=[] if config else ["actions are only clipped to the bounds, as with no clip_actions"],
        step=values.get("iter"),
    )


def _actions(tensors: Tensors, layout: _Layout, model: Config) -> Actions:
    root, options = layout.root, model.section("distribution_cfg")
    kind = options.choice("class_name", _DISTRIBUTIONS, _DISTRIBUTIONS[0])
    if f"{root}.distribution.range_scale" in tensors or kind == "SquashedGaussianDistribution":
        scale, offset = (tensors.take(f"{root}.distribution.range_{part}") for part in ("scale", "offset"))
        least, most = (math.log(max(float(end), 1e-6)) for end in options.get("std_range", (math.exp(-5), math.exp(2))))

        def squeezed(spread: torch.Tensor) -> torch.Tensor:
            return (least + (most - least) * (1 + spread.tanh()) / 2).exp()

        return Actions("tanh", (offset - scale, offset + scale), halves=True, to_std=squeezed if options else None)
    if kind == "BetaDistribution":
        return Actions("beta", tuple(options.get("action_range", (-1, 1))), halves=True)
    least, most = map(float, options.get("std_range", (1e-6, 1e6)))
    if name := tensors.find(rf"{root}\.(distribution\.)?(log_)?std(_param)?"):
        std = tensors.take(name).float()
        return Actions(std=(std.exp() if "log_" in name else std).clamp(least, most))
    is_log = options.get("std_type", model.get("noise_std_type")) == "log"
    return Actions(
        halves=None,
        squashes_if_halves=() if model or layout.mlp != "mlp" else ("clip", "beta"),
        to_std=(lambda spread: (spread.exp() if is_log else spread).clamp(least, most)) if model else None,
    )
