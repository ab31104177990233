"""d3rlpy 2's ``.d3``, and the weights of ``save_model`` with the run's ``params.json``."""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.libraries.blueprint import Actions, Blueprint, Branches, Layers, Scaling, Stage
from evalkit.checkpoints.formats.libraries.builder import checkpoint_of
from evalkit.checkpoints.formats.libraries.configs import Config, read_config
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.libraries.torch_agents import read_agent
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.unpickle import load_pickle, load_torch
from evalkit.checkpoints.weights import flatten
from evalkit.settings.policy import PolicySettings

# The algorithms that act through one network. The others search among sampled actions, or read a whole history.
_Q_LEARNERS = ("dqn", "double_dqn", "nfq", "discrete_cql")
_DISCRETE = (*_Q_LEARNERS, "discrete_sac", "discrete_bc")
_SOFT = ("sac", "cql", "cal_ql")
_CONTINUOUS = (*_SOFT, "ddpg", "td3", "td3_plus_bc", "rebrac", "prdc", "iql", "awac", "bc")
_IDLE = r"(targ_)?q_funcs\.|log_(temp|alpha)\.|\w*optim\."


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    if places := signs.d3rlpy_config(path):
        return read_agent(path, settings, partial(_describe_weights, places))
    saved = load_pickle(path)
    with archives.reading(path):
        tensors = Tensors(path, flatten(load_torch(io.BytesIO(saved["torch"]), name=path), path).tensors)
        return checkpoint_of(_describe(tensors, Config(json.loads(saved["config"]), path)), tensors, settings)


def _describe_weights(places: list[Path], tensors: Tensors, _: Config) -> Blueprint | None:
    config = read_config(places)
    return _describe(tensors, config) if config.get("config.type") else None


def _describe(tensors: Tensors, config: Config) -> Blueprint:
    algorithm, params = config.choice("config.type", (*_DISCRETE, *_CONTINUOUS), None), config.section("config.params")
    actor, count = "imitator" if algorithm in ("bc", "discrete_bc") else "policy", int(config.get("action_size"))
    factory = params.section("actor_encoder_factory" if params.get("actor_encoder_factory") else "encoder_factory")
    factory.choice("type", ("default", "vector"), "default")
    options = factory.section("params")

    def encoder(name: str) -> Layers:
        last = "none" if options.flag("exclude_last_activation") else options.get("last_activation")
        widths = options.widths("hidden_units") or [256, 256]
        return Layers(f"{name}._encoder._layers", options.activation("activation", "relu"), last, widths=widths)

    if len(config.get("observation_shape")) != 1 or not isinstance(config.get("observation_shape")[0], int):
        raise config.refusal("observation_shape")
    stages: list[Stage] = [encoder(actor), Layers(f"{actor}._fc")]
    if algorithm in _Q_LEARNERS:
        params.choice("q_func_factory.type", ("mean", "qr"), "mean")
        each = [[encoder(f"q_funcs.{n}"), Layers(f"q_funcs.{n}._fc")] for n in tensors.numbered("q_funcs.")]
        stages = [Branches(each, "mean")] if len(each) > 1 else [*each[0]]
        if params.get("q_func_factory.type") == "qr":
            stages.append(lambda quantiles: quantiles.unflatten(1, (count, -1)).mean(2))
    elif f"{actor}._mu.weight" in tensors:
        both = Branches([[Layers(f"{actor}._mu")], [Layers(f"{actor}._logstd")]])
        stages[1] = both if algorithm in _SOFT else Layers(f"{actor}._mu")
    is_scaled = params.choice("action_scaler.type", ("none", "min_max"), "none") == "min_max"
    ends = params.section("action_scaler.params")
    return Blueprint(
        format="d3rlpy",
        scaling=_scaling(params.section("observation_scaler")),
        stages=stages,
        actions=Actions(
            "tanh",
            bounds=(ends.get("minimum"), ends.get("maximum")) if is_scaled else (-1, 1),
            halves=algorithm in _SOFT,
            to_std=lambda log_std: log_std.clamp(-20, 2).exp(),
            are_logits=algorithm == "discrete_sac",
        ),
        idle=rf"{_IDLE}|{actor}\._logstd",
        config=config.path,
        action_space=spaces.Discrete(count) if algorithm in _DISCRETE else None,
    )


def _scaling(scaler: Config) -> Scaling | None:
    kind = scaler.choice("type", ("none", "standard", "min_max", "pixel"), "none")
    name, value = f"the {kind} observation scaler", lambda key: np.array(scaler.get(f"params.{key}"), np.float64)
    if kind == "standard":
        return Scaling(name, value("mean"), value("std") + scaler.number("params.eps", 1e-3))
    if kind == "min_max":
        return Scaling(name, (value("maximum") + value("minimum")) / 2, (value("maximum") - value("minimum")) / 2)
    return Scaling(name, 0, 255) if kind == "pixel" else None
