"""Small agents, saved in each library's layout, with what that library would compute from an episode's observations."""

import base64
import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import msgpack
import numpy as np
import torch
import yaml
from torch import nn

from tests.checkpoints.helpers import CONTINUOUS, mlp


class Agent(NamedTuple):
    """``output`` is the network's, before any clip or squash."""

    path: Path
    output: Callable
    config: Path | None = None


class Named:
    """Pickles as the class of this name, or as its instance with this state, though nothing defines it."""

    def __init__(self, name, state=None):
        self.name, self.state = name, state


class _Pickler(pickle._Pickler):
    def save(self, value: Any, *rest):
        if not isinstance(value, Named):
            super().save(value, *rest)
            return
        self.write(pickle.GLOBAL + "{0}\n{2}\n".format(*value.name.rpartition(".")).encode())
        if value.state is not None:
            self.write(pickle.EMPTY_TUPLE + pickle.NEWOBJ)
            self.save(value.state)
            self.write(pickle.BUILD)


def written(path, value):
    """Saves the value as its suffix suggests, or else as a pickle."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".pt", ".pth"):
        torch.save(value, path)
    elif path.suffix in (".yaml", ".json"):
        path.write_text((yaml.dump if path.suffix == ".yaml" else json.dumps)(value))
    else:
        with path.open("wb") as file:
            _Pickler(file, 4).dump(value)
    return path


def state(parts):
    """One state dict of modules, tensors and dicts of them, each under its name."""
    flat = {}
    for name, part in parts.items():
        inner = part.state_dict() if isinstance(part, nn.Module) else part
        if isinstance(inner, dict):
            flat |= {f"{name}.{key}": value for key, value in inner.items()}
        elif inner is not None:
            flat[name] = inner
    return flat


def through(rnn, x):
    return x if rnn is None else rnn(x)[0]


def running(size):
    """rl_games' and Sample Factory's statistics, and their formula. Small variances reach the clip."""
    mean, variance = torch.randn(size).double(), torch.rand(size).double() + 0.1
    saved = {"running_mean": mean, "running_var": variance, "count": torch.tensor(9.0)}
    return saved, lambda x: ((x - mean) / (variance + 1e-5).sqrt()).clamp(-5, 5).float()


def rsl_rl(folder, version=3, rnn=None, task=CONTINUOUS, halves=False, **options):
    (inputs,), (outputs,) = task.observation_space.shape, task.action_space.shape
    net = mlp(rnn.hidden_size if rnn else inputs, 12, 8, outputs * (1 + halves), activation=nn.ELU)
    mean, std, spread = torch.randn(1, inputs), torch.rand(1, inputs) + 0.5, None if halves else torch.ones(outputs)
    own = {"_mean": mean, "_var": std**2, "_std": std, "count": torch.tensor(9)}
    critics = {name: 2 * value for name, value in own.items()}
    saved = {"optimizer_state_dict": torch.optim.Adam(net.parameters()).state_dict(), "iter": 70, "infos": None}
    if version > 3:
        parts = {"obs_normalizer": own, "distribution.std_param": spread, "rnn.rnn": rnn, "mlp": net}
        saved |= {"actor_state_dict": state(parts), "critic_state_dict": state({"mlp": mlp(inputs, 4, 1)})}
        config = {"policy": {}, "actor": {"activation": "elu", "hidden_dims": (12, 8), **options}}
    else:
        parts = {"std": spread, "actor": net, "critic": mlp(inputs, 4, 1), "memory_a.rnn": rnn, "memory_c.rnn": rnn}
        parts |= {"actor_obs_normalizer": own, "critic_obs_normalizer": critics} if version == 3 else {}
        saved |= {"obs_norm_state_dict": own, "privileged_obs_norm_state_dict": critics} if version == 2 else {}
        saved |= {"model_state_dict": state(parts)}
        config = {"policy": {"activation": "elu", "actor_hidden_dims": [12, 8], **options}}
    return Agent(
        written(folder / "model_70.pt", saved),
        lambda x: net(through(rnn, (x - mean) / (std + 0.01))),
        written(folder / "params/agent.yaml", config | {"clip_actions": None, "empirical_normalization": {}}),
    )


def rl_games(folder, rnn=None, before_mlp=False, separate=False, task=CONTINUOUS, **options):
    (inputs,), is_box = task.observation_space.shape, bool(task.action_space.shape)
    trunk = mlp(rnn.hidden_size if before_mlp else inputs, 12, 8, activation=nn.SELU, end=True)
    width = rnn.hidden_size if rnn and not before_mlp else 8
    head = mlp(width, task.action_space.shape[0] if is_box else task.action_space.n)[0]
    norm, own = nn.LayerNorm(rnn.hidden_size) if rnn else nn.Identity(), "a_" * separate
    parts = {"actor_mlp": trunk, f"{own}rnn.rnn": rnn, f"{own}layer_norm": norm, "value": nn.Linear(width, 1)}
    parts |= {"mu": head, "sigma": torch.zeros(head.out_features)} if is_box else {"logits": head}
    parts |= {"critic_mlp": trunk, "c_rnn.rnn": rnn, "c_layer_norm": norm} if separate else {}
    statistics, normalise = running(inputs)
    model = state({"value_mean_std": running(1)[0], "running_mean_std": statistics, "a2c_network": state(parts)})
    saved = {"model": state({"_orig_mod": model}), "frame": 640, "last_mean_rewards": np.float32(1), "env_state": None}
    network = {"name": "actor_critic", "mlp": {"units": [12, 8], "activation": "selu"}}
    network |= {"rnn": {"before_mlp": before_mlp, "layer_norm": True}} if rnn else {}

    def output(x):
        x = normalise(x)
        return head(trunk(norm(through(rnn, x))) if before_mlp else norm(through(rnn, trunk(x))))

    config = written(folder / "params/agent.yaml", {"params": {"network": network, **options}})
    return Agent(written(folder / "nn/last.pth", saved), output, config)


def sample_factory(folder, rnn=None, separate=False, task=CONTINUOUS, **options):
    (inputs,), (outputs,) = task.observation_space.shape, task.action_space.shape
    encoder, decoder = mlp(inputs, 8, end=True), mlp(rnn.hidden_size if rnn else 8, 7, end=True)
    head, (statistics, normalise) = mlp(7, 2 * outputs)[0], running(inputs)
    tower = {"encoder.encoders.obs.mlp_head": encoder, "core.core": rnn, "decoder.mlp": decoder}
    parts = {own + name: part for name, part in tower.items() for own in (("actor_", "critic_") if separate else [""])}
    parts |= {"obs_normalizer.running_mean_std.running_mean_std.obs": statistics, "returns_normalizer": running(1)[0]}
    parts |= {"critic_linear": nn.Linear(7, 1), "action_parameterization.distribution_linear": head}
    config = {"nonlinearity": "tanh", "use_rnn": bool(rnn), "encoder_mlp_layers": [8], "decoder_mlp_layers": [7]}
    return Agent(
        written(folder / "checkpoint_p0/best_1.pth", {"env_steps": 99, "model": state(parts)}),
        lambda x: head(decoder(through(rnn, encoder(normalise(x)))))[:, :outputs],
        written(folder / "config.json", config | options),
    )


def d3rlpy(folder, task=CONTINUOUS, algorithm="td3"):
    (inputs,), (outputs,) = task.observation_space.shape, task.action_space.shape
    encoder, head, weights = mlp(inputs, 8, end=True), mlp(8, outputs)[0], io.BytesIO()
    policy = state({"_encoder._layers": encoder, "_fc": head})
    torch.save({"policy": policy, "targ_policy": policy, "q_funcs": state({"0._fc": nn.Linear(8, 1)})}, weights)
    params = {
        "actor_encoder_factory": {"type": "vector", "params": {"hidden_units": [8], "activation": "tanh"}},
        "observation_scaler": {"type": "min_max", "params": {"minimum": [-3] * inputs, "maximum": [5] * inputs}},
    }
    config = {"observation_shape": [inputs], "action_size": outputs, "config": {"type": algorithm, "params": params}}
    saved = {"torch": weights.getvalue(), "config": json.dumps(config), "version": "2.8.1"}
    return Agent(written(folder / "model_9.d3", saved), lambda x: head(encoder((x - 1) / 4)))


def rllib(folder, rnn=None, task=CONTINUOUS, connector="ray.rllib.connectors.env_to_module.filter.MeanStdFilter"):
    (inputs,), (outputs,) = task.observation_space.shape, task.action_space.shape
    encoder, head = mlp(inputs, 8, end=True), mlp(rnn.hidden_size if rnn else 8, 7, 2 * outputs, activation=nn.ReLU)
    parts = {f"encoder.actor_encoder{'.tokenizer' * bool(rnn)}.net.mlp": encoder, "encoder.actor_encoder.lstm": rnn}
    parts |= {"encoder.critic_encoder.net.mlp": encoder, "pi.net.mlp": head, "vf.net.mlp": mlp(8, 1)}
    root = folder / "checkpoint_000003"
    module = root / "learner_group/learner/rl_module/default_policy"
    connectors = root / "env_runner/env_to_module_connector"
    mean, squares = np.linspace(-1, 1, inputs), np.linspace(0.1, 9, inputs)

    def constructor(place, name, *arguments, **keywords):
        saved = {"class": Named(f"ray.rllib.{name}"), "ctor_args_and_kwargs": (arguments, keywords)}
        return written(place / "class_and_ctor_args.pkl", saved)

    def encoded(array):
        np.save(file := io.BytesIO(), array)
        return base64.b64encode(zlib.compress(file.getvalue())).decode()

    written(root / "rllib_checkpoint.json", {"type": "Algorithm"})
    written(module / "module_state.pkl", {name: tensor.numpy() for name, tensor in state(parts).items()})
    both = {"observation_space": task.observation_space, "action_space": task.action_space}
    constructor(module, "algorithms.ppo.Module", **both, model_config={"fcnet_hiddens": [8]})
    constructor(root, "algorithms.ppo.PPO", {"env": task.env_id, "_env_to_module_connector": Named("train.connect")})
    constructor(connectors, "connectors.Pipeline", connectors=[Named(connector)])
    statistics = {"num_pushes": 5, "mean_array": encoded(mean), "sum_sq_diff_array": encoded(squares)}
    options = {"de_mean_to_zero": True, "de_std_to_one": True, "clip_by_value": 10.0, "running_stats": [statistics]}

    def output(x):
        x = torch.tensor(np.clip((x.numpy() - mean) / (np.sqrt(squares / 4) + 1e-6), -10, 10)).float()
        return head(through(rnn, encoder(x)))[:, :outputs]

    return Agent(root, output, written(connectors / "MeanStdFilter/state.pkl", {None: options}))


def kernels(net, name):
    """The linear layers as Flax keeps them."""
    return {
        f"{name}_{at}": {"kernel": layer.weight.detach().numpy().T.copy(), "bias": layer.bias.detach().numpy()}
        for at, layer in enumerate(net[::2])
    }


def flax(folder, task=CONTINUOUS, activation=nn.Tanh):
    net = mlp(*task.observation_space.shape, 12, 8, *task.action_space.shape, activation=activation)
    params = {"params": kernels(net, "Dense")}
    saved = {"step": 5, "params": params, "opt_state": {"0": {"mu": params, "nu": params}}}

    def packed(array):
        return msgpack.ExtType(1, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    (folder / "agent.msgpack").write_bytes(msgpack.packb(saved, default=packed))
    return Agent(folder / "agent.msgpack", net)


def brax(folder, task=CONTINUOUS):
    (inputs,), (outputs,) = task.observation_space.shape, task.action_space.shape
    net, mean, std = mlp(inputs, 12, 8, 2 * outputs), torch.randn(inputs), torch.rand(inputs) + 0.5
    running = {"mean": mean.numpy(), "std": std.numpy(), "count": np.float32(9), "summed_variance": np.ones(inputs)}
    statistics = Named("brax.training.acme.running_statistics.RunningStatisticsState", running)
    saved = (statistics, *({"params": kernels(each, "hidden")} for each in (net, mlp(inputs, 4, 1))))
    return Agent(written(folder / "params", saved), lambda x: net((x - mean) / std)[:, :outputs])


def keras_file(path, config, arrays):
    """``arrays`` are by layer. A .keras and a .weights.h5 count layers by class; an .h5 is as Keras 2 writes it."""
    by_class, contents = path.name.endswith((".keras", ".weights.h5")), io.BytesIO()
    with h5py.File(contents, "w") as file:
        root = file.create_group("model_weights") if config and not by_class else file
        for name, own in arrays.items():
            group = root.create_group(f"layers/{name}/vars" if by_class else name)
            names = [str(at) if by_class else f"{name}/weight_{9 - at}:0" for at in range(len(own))]
            group.update(dict(zip(names, own, strict=True)))
            group.attrs["weight_names"] = np.array(names, "S")
        if not by_class:
            root.attrs["layer_names"] = np.array(list(arrays), "S")
            file.attrs.update({"model_config": json.dumps(config)} if config else {})
    if path.suffix != ".keras":
        path.write_bytes(contents.getvalue())
        return path
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr("model.weights.h5", contents.getvalue())
    return path


def keras(folder, name="actor.keras", task=CONTINUOUS, depth=2, whole=True):
    net = mlp(*task.observation_space.shape, *[8] * depth, *task.action_space.shape)
    arrays = {key.removesuffix("_0"): list(own.values()) for key, own in kernels(net, "dense").items()}
    options = [{"name": key, "units": len(bias), "activation": "tanh"} for key, (_, bias) in arrays.items()]
    options[0]["batch_input_shape"], options[-1]["activation"] = [None, *task.observation_space.shape], "linear"
    layers = [{"class_name": "Dense", "config": each} for each in options]
    config = {"class_name": "Sequential", "config": {"layers": layers}} if whole else None
    return Agent(keras_file(folder / name, config, arrays), net)
