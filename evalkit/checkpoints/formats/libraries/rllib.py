"""RLlib's checkpoint folders on its new API stack: an algorithm's, or an RLModule's alone."""

import base64
import io
import json
import math
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from evalkit._util.errors import InputError, one_of
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.libraries.blueprint import Actions, Blueprint, Layers, Memory, Scaling, Stage
from evalkit.checkpoints.formats.libraries.builder import checkpoint_of
from evalkit.checkpoints.formats.libraries.configs import Config
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.payloads import load_npy
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn
from evalkit.checkpoints.safe_io.pickled_spaces import ANY_NAME, recorded_space
from evalkit.checkpoints.safe_io.unpickle import load_pickle
from evalkit.checkpoints.weights import flatten
from evalkit.settings.policy import PolicySettings

_STOCK = r"ray\.rllib\.algorithms\.(ppo|appo|impala|marwil|bc|dqn|sac|cql)\..*"
# Besides the filter, the connectors whose work evalkit does anyway.
_CONNECTORS = (
    r"ray\.rllib\.connectors\..*\.(MeanStdFilter|FlattenObservations|Add(Observations|States)FromEpisodesToBatch"
    r"|AddTimeDimToBatchAndZeroPad|BatchIndividualItems|NumpyToTensor|TensorToNumpy|GetActions|NormalizeAndClipActions"
    r"|UnBatchToIndividualItems|RemoveSingleTsTimeRankFromBatch|ListifyDataForVectorEnv|AgentToModuleMapping"
    r"|ModuleToAgentUnmapping)"
)
_IDLE = r"qf|_old_|.*log_std_clip_param_const"
_NORM_EPS = 1e-3
_ALONE = "a module alone doesn't say how its algorithm treated observations: they are not filtered"
_NO_TANH = (
    "as in RLlib, SAC's deterministic action is the clipped mean, without the tanh that its samples have "
    "(policy.squash=tanh adds it)"
)


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    folder = path if path.is_dir() else path.parent
    modules = folder.joinpath(*signs.RLLIB_MODULES)
    if (folder / "policies").is_dir() or (folder / "policy_state.pkl").is_file():
        raise InputError(f"{path} is from RLlib's old API stack, and evalkit reads the new one", OWN_CODE_HINT)
    root = folder if (folder / "rllib_checkpoint.json").is_file() else signs.rllib_algorithm(path)
    root = root if root and (root == folder or (root / signs.RLLIB_ARGUMENTS).is_file()) else None
    with archives.reading(path):
        module = _module_in(modules if root == folder else folder)
        tensors = Tensors(path, flatten(_load(module / signs.RLLIB_WEIGHTS), path).tensors)
        options = (
            Config(_plain(_load(root / signs.RLLIB_ARGUMENTS)["ctor_args_and_kwargs"]), path) if root else Config()
        )
        blueprint = _describe(tensors, _load(module / signs.RLLIB_ARGUMENTS), options)
        blueprint = _with_algorithm(blueprint, root, options) if root else replace(blueprint, assumptions=[_ALONE])
        checkpoint = checkpoint_of(blueprint, tensors, settings)
    return replace(checkpoint, side_files=tuple(each for each in signs.rllib_side_files(path) if each.exists()))


def _load(path: Path) -> Any:
    if not path.is_file() and path.with_suffix(".msgpack").is_file():
        raise InputError(f"{path.parent} was saved with use_msgpack=True", "Save it again without that.")
    if not path.is_file():
        hint = "Copy the whole checkpoint. If a training run is still writing it, wait for that to finish."
        raise InputError(f"RLlib's checkpoint is incomplete: {path} is missing", hint, code="damaged")
    return load_pickle(path, [ANY_NAME])


def _plain(config: Any) -> Any:
    """A config's options, be it a dict, an object, or the arguments of an algorithm."""
    if isinstance(config, tuple):
        config = config[0][0] if config[0] else config[1]["config"]
    return config.state if isinstance(config, StandIn) else config


def _module_in(folder: Path) -> Path:
    inner = sorted(each for each in folder.glob("*/") if signs.is_rllib_folder(each))
    if len(inner) > 1:
        problem = f"{folder} holds several modules: {listed([each.name for each in inner], 10)}"
        raise InputError(problem, "Name the one that acts:", [f"policy={folder}/{one_of(each.name for each in inner)}"])
    return inner[0] if inner else folder


def _describe(tensors: Tensors, saved: dict[str, Any], algorithm: Config) -> Blueprint:
    arguments = saved["ctor_args_and_kwargs"][1]
    for made_by in filter(None, (saved["class"], arguments.get("catalog_class"))):
        if not re.fullmatch(_STOCK, made_by.name):
            name = made_by.args[1] if made_by.args else made_by.name  # cloudpickle saves a script's class by value
            raise InputError(f"{tensors.source} is built by {name}, which evalkit cannot follow", OWN_CODE_HINT)
    model = Config(_plain(arguments["model_config"]), tensors.source)
    encoder = tensors.find(r"pi_encoder|_?encoder\.actor_encoder") or tensors.find(r"_?encoder(\.encoder)?")
    head = tensors.find(r"pi|af|_pi_head")

    def mlp(name: str, options: str, default: str, last: str | None, widths: list[int] | None) -> Layers:
        key = f"{options}_activation"
        activation = model.activation(key, "none" if key in model.data else default)
        return Layers(f"{name}.net.mlp", activation, last, True, _NORM_EPS, widths)

    if encoder is None or head is None or tensors.find(r".*\.cnn"):
        tensors.refuse_leftovers(_IDLE)
    first = tensors.find(rf"{encoder}\.tokenizer") or str(encoder)
    stages: list[Stage] = [
        mlp(first, "fcnet", "tanh", None, model.widths("fcnet_hiddens")),
        Memory(f"{encoder}.lstm"),
        mlp(str(head), "head_fcnet", "relu", "none", model.widths("head_fcnet_hiddens", -1)),
    ]
    if (atoms := int(model.number("num_atoms", 1))) > 1:  # the mean grows with that of the atoms' numbers
        stages.append(lambda x: (x.unflatten(1, (-1, atoms)).softmax(2) * torch.arange(atoms, device=x.device)).sum(2))
    seen, acts = (_space(arguments[name], tensors.source) for name in ("observation_space", "action_space"))
    is_scaled = algorithm.flag("normalize_actions", True) and isinstance(acts, spaces.Box) and acts.is_bounded()
    is_soft, reach = encoder == "pi_encoder", model.number("log_std_clip_param", 20)
    least, most = (-5.0, 2.0) if is_soft else (-reach, reach)
    log_std = tensors.get(f"{head}.log_std")
    return Blueprint(
        format="rllib",
        stages=stages,
        actions=Actions(
            "clip_scale" if is_scaled else "clip",
            halves=log_std is None,
            std=None if log_std is None else log_std.clamp(least, most).exp(),
            to_std=lambda spread: spread.clamp(least, most).exp(),
            sampled_squash=("tanh" if is_scaled else "tanh_unscaled") if is_soft else None,
            are_logits=head != "af",
        ),
        idle=_IDLE,
        box_assumptions=[_NO_TANH] * is_soft + ["normalize_actions was on, as by RLlib's default"] * (not algorithm),
        observation_space=seen,
        action_space=acts,
    )


def _space(saved: StandIn, source: object) -> spaces.Space:
    if saved.name.endswith(".Tuple"):
        return spaces.Tuple([_space(part, source) for part in saved.state["spaces"]])
    return recorded_space(saved, source)


def _with_algorithm(blueprint: Blueprint, root: Path, options: Config) -> Blueprint:
    """Adds what the algorithm's folder tells: its connectors, the environment and the step."""
    runner, names = root / signs.RLLIB_RUNNER, []
    for way in ("env_to_module", "module_to_env"):
        if options.get(f"_{way}_connector") is None:
            continue
        folder = runner / f"{way}_connector"
        connectors = _load(folder / signs.RLLIB_ARGUMENTS)["ctor_args_and_kwargs"][1].get("connectors")
        if not connectors:
            raise InputError(f"{folder} does not say which connectors it holds", OWN_CODE_HINT)
        classes = [each[0] if isinstance(each, tuple) else each for each in connectors]
        names += [str(each.args[1]) if "cloudpickle" in each.name else each.name for each in classes]
    if others := [name for name in names if not re.fullmatch(_CONNECTORS, name)]:
        raise InputError(f"{root} has the connectors {listed(others)}, which evalkit cannot follow", OWN_CODE_HINT)
    filters = sum(name.endswith(".MeanStdFilter") for name in names)
    env = options.env("env")
    kwargs = options.get("env_config", {})
    is_plain = json.dumps(kwargs, default=lambda _: "\0", skipkeys=True).count("\\u0000") == 0
    problem = f"the env_config of {root} holds objects, which evalkit cannot pass on"
    state = _load(runner / "state.pkl") if (runner / "state.pkl").is_file() else {}
    return replace(
        blueprint,
        scaling=_filter(runner / "env_to_module_connector/MeanStdFilter/state.pkl", filters) if filters else None,
        env=env | ({"kwargs": kwargs} if env and kwargs and is_plain else {}),
        refused_env={"kwargs": InputError(problem, "Give env.kwargs.* yourself.")} if env and not is_plain else {},
        step=state.get("num_env_steps_sampled_lifetime"),
    )


def _filter(path: Path, count: int) -> Scaling:
    saved, *others = _load(path).values()
    if count > 1 or others or len(saved["running_stats"]) != 1:
        raise InputError(f"{path} filters several agents or parts of an observation apart", OWN_CODE_HINT)
    [statistics] = saved["running_stats"]

    def array(text: str) -> np.ndarray:
        data = zlib.decompressobj().decompress(base64.b64decode(text), archives.RATIO_APPLIES_ABOVE_BYTES)
        return load_npy(io.BytesIO(data), path).astype(np.float64)

    if statistics["num_pushes"] < 2:
        raise InputError(f"{path} holds a filter that has seen no observations", "Save it after training has begun.")
    squares = array(statistics.get("sum_sq_diff_array") or statistics["std_array"])  # the same, by its older name
    return Scaling(
        "MeanStdFilter",
        array(statistics["mean_array"]) if saved["de_mean_to_zero"] else 0,
        np.sqrt(squares.clip(0) / (statistics["num_pushes"] - 1)) + 1e-6 if saved["de_std_to_one"] else 1,
        saved["clip_by_value"] or math.inf,
    )
