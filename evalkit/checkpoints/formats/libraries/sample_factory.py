"""Sample Factory's ``checkpoint_p0/*.pth``, with the run's ``config.json``."""

from functools import partial
from pathlib import Path

from torch import Tensor

from evalkit._util.errors import InputError, one_of
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.libraries.blueprint import Actions, Blueprint, Layers, Memory, Scaling, Stage
from evalkit.checkpoints.formats.libraries.configs import Config, read_config
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.libraries.torch_agents import read_agent, running_statistics
from evalkit.checkpoints.names import last_part
from evalkit.settings.policy import PolicySettings

_HEAD = "model.action_parameterization"
_WITHOUT_CONFIG = "obs_subtract_mean, obs_scale and continuous_tanh_scale are unset, as by Sample Factory's defaults"


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    return read_agent(path, settings, partial(_describe, path, settings))


def _describe(path: Path, settings: PolicySettings, tensors: Tensors, values: Config) -> Blueprint | None:
    if f"{_HEAD}.distribution_linear.weight" not in tensors:
        return None
    config = read_config(signs.sample_factory_config(path))
    actor = "model.actor_" if tensors.find(r"model\.actor_\w+") else "model."
    encoder = tensors.find(rf"{actor}encoder\.encoders\.\w+") or f"{actor}encoder.encoders.obs"
    key, activation = last_part(encoder), config.activation("nonlinearity")
    scaling = running_statistics(tensors, tensors.find(rf"model\.obs_normalizer(\.running_mean_std){{2}}\.{key}"))
    if not settings.normalizer and config.get("normalize_input_keys") is None:
        config.require_agreement("normalize_input", scaling is not None, "statistics")
    config.require_agreement("use_rnn", tensors.find(rf"{actor}core\.core") is not None, "recurrent layers")
    offset, factor = config.number("obs_subtract_mean", 0), config.number("obs_scale", 1)
    if (offset, factor) != (0, 1) and key == "obs":
        then = scaling or Scaling("obs_subtract_mean and obs_scale", 0, 1)
        scaling = then._replace(mean=offset + factor * then.mean, scale=factor * then.scale)
    has_mlp = f"{encoder}.mlp_head.0.weight" in tensors  # else any other encoder is refused by its tensors
    stages: list[Stage] = [
        Layers(f"{encoder}.mlp_head", activation, widths=config.widths("encoder_mlp_layers") if has_mlp else None),
        Memory(f"{actor}core.core"),
        Layers(f"{actor}decoder.mlp", activation, widths=config.widths("decoder_mlp_layers")),
        Layers(f"{_HEAD}.distribution_linear"),
    ]
    log_std, reach = tensors.get(f"{_HEAD}.learned_stddev"), config.number("continuous_tanh_scale", 0)
    if log_std is not None and reach > 0:
        stages.append(lambda mean: (mean / reach).tanh() * reach)
    return Blueprint(
        format="sample_factory",
        scaling=scaling,
        stages=stages,
        actions=Actions(halves=True, to_std=_std) if log_std is None else Actions(std=_std(log_std)),
        idle=r"model\.returns_normalizer\.",
        keys=[key],
        config=config.path,
        assumptions=[] if config else [_WITHOUT_CONFIG],
        env=config.env("env"),
        refused_env=_frame_skip(config),
        step=values.get("env_steps"),
    )


def _std(log_std: Tensor) -> Tensor:
    return log_std.exp().clamp(1e-4, 1e4)


def _frame_skip(config: Config) -> dict[str, InputError]:
    """Sample Factory leaves ``env_frameskip`` to the code that makes the environment."""
    if (skip := int(config.number("env_frameskip", 1))) == 1:
        return {}
    problem = f"{config.source} sets env_frameskip to {skip}, but does not say what repeats the actions"
    hint = f"Give 1 if the environment does so itself, and otherwise {skip}:"
    return {"frame_skip": InputError(problem, hint, [f"env.frame_skip={one_of([1, skip])}"])}
