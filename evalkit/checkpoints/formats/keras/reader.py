"""Keras' files. With a config, the model is rebuilt in torch; weights alone are taken for dense layers."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import signs
from evalkit.checkpoints.formats.keras.files import Saved, class_of, read_saved
from evalkit.checkpoints.formats.keras.graph import MODELS, Graph, model_of
from evalkit.checkpoints.formats.keras.layers import UnknownError
from evalkit.checkpoints.formats.libraries.blueprint import OPEN_ACTIVATION, Actions, Blueprint, Layers
from evalkit.checkpoints.formats.libraries.builder import checkpoint_of
from evalkit.checkpoints.formats.libraries.flax import read_kernels
from evalkit.checkpoints.formats.libraries.stages import Tensors
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT, cannot_sample
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.payloads import load_json
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.policies.network.layers import flat_layers
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

# The names that Keras gives to layers that have no weights, and that change nothing or are the activation.
_PLAIN_LAYERS = r"input(layer)?|.*input|\w*dropout|flatten|reshape|activation|relu|elu|softmax|sequential|functional"
_SAVE_WHOLE = "Save the whole model with model.save(), or write model.to_json() to {}."


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    saved, [beside] = read_saved(path), signs.keras_config(path)
    with archives.reading(path):
        if _is_model(saved.config):
            return _whole_model(path, saved, settings)
        if beside.is_file() and _is_model(config := load_json(beside, "Write it again with model.to_json().")):
            return replace(_whole_model(path, replace(saved, config=config), settings), side_files=(beside,))
        return _weights_alone(path, saved, settings, beside)


def _is_model(config: object) -> bool:
    """That of a subclassed model has no layers."""
    own = config.get("config") if isinstance(config, dict) and config.get("class_name") in MODELS else None
    return isinstance(own, list) or (isinstance(own, dict) and "layers" in own)


def _whole_model(path: Path, saved: Saved, settings: PolicySettings) -> Checkpoint:
    try:
        graph = model_of(saved.config, saved, [])
    except UnknownError as error:
        raise InputError(f"{path} has {str(error)[:200]}, and evalkit cannot run that", OWN_CODE_HINT) from error
    if left := saved.leftovers():
        raise InputError(f"{path} holds {listed(left)}, for which its config has no place", OWN_CODE_HINT)
    if settings.activation and not any(
        settings.activation.replace("_", "") == type(each).__name__.lower() for each in graph.modules()
    ):
        problem = f"policy.activation={settings.activation}, but {path} records its own activations"
        raise InputError(problem, "Leave it out:", ["policy.activation=null"])
    checkpoint = model_checkpoint("keras", _simplest(graph), settings)
    ends = [step for name, step in zip(graph.sources, graph.steps, strict=True) if name in graph.outputs]
    gives_chances = any(isinstance(list(step.modules())[-1], nn.Softmax | nn.LogSoftmax) for step in ends)

    def build(task: Task) -> Policy:
        policy = checkpoint.build(task)
        if not task.deterministic and not (gives_chances and policy.noise_size):
            raise cannot_sample(path)
        if task.observation_space.dtype == np.uint8:
            policy.assumptions.append("the model reads values from 0 to 255, which training did not scale beforehand")
        return policy

    shapes = [f"shape {tuple(shape)}" for shape in graph.shapes.values() if shape]
    layers = saved.config["config"]
    kinds = [layer["class_name"] for layer in (layers if isinstance(layers, list) else layers["layers"])]
    return replace(
        checkpoint,
        build=build,
        architecture=f"{saved.config['class_name']} of {listed([kind for kind in kinds if kind != 'InputLayer'], 24)}",
        parameters=sum(array.numel() for own in saved.layers.values() for array in own.values()),
        reads=" and ".join(shapes) or checkpoint.reads,
    )


def _simplest(graph: Graph) -> nn.Module:
    """A plain chain over a vector runs faster as such."""
    names, shape = [*graph.shapes, *graph.sources], next(iter(graph.shapes.values()))
    is_chain = list(graph.sources.values()) == [[name] for name in names[:-1]] and graph.outputs == names[-1:]
    layers = [layer for step in graph.steps for layer in flat_layers(step)]
    return nn.Sequential(*layers) if is_chain and len(shape or ()) == 1 and isinstance(layers[0], nn.Linear) else graph


def _weights_alone(path: Path, saved: Saved, settings: PolicySettings, beside: Path) -> Checkpoint:
    dense = {name: list(own.values()) for name, own in saved.layers.items() if own}
    others = [name for name, own in saved.layers.items() if not own and not re.fullmatch(_PLAIN_LAYERS, class_of(name))]
    others += [name for name, arrays in dense.items() if [array.ndim for array in arrays] not in ([2], [2, 1])]
    if others := [name for name in others if name != "top_level_model_weights" or name in dense]:
        problem = f"{path} holds weights alone, and does not say how these layers run: {listed(others)}"
        raise InputError(problem, _SAVE_WHOLE.format(beside))
    if settings.activation == "leaky_relu":
        problem = f"{path} does not say the slope of its leaky_relu, and none of Keras' defaults is torch's"
        raise InputError(problem, _SAVE_WHOLE.format(beside))
    tensors: dict[str, Tensor] = {}
    for name, (kernel, *bias) in dense.items():
        tensors |= {f"{name}.kernel": kernel, f"{name}.bias": bias[0] if bias else kernel.new_zeros(kernel.shape[1])}
    is_ordered = not saved.by_class or all(class_of(name) == "dense" and "/" not in name for name in dense)
    fits = all(first[0].shape[1] == second[0].shape[0] for first, second in pairwise(dense.values()))
    if not (dense and is_ordered and fits) or settings.key or settings.head:
        return read_kernels("keras", path, {name.replace("/", "."): each for name, each in tensors.items()}, settings)
    *hidden, last = dense
    blueprint = Blueprint(
        format="keras",
        stages=[*(Layers(name, OPEN_ACTIVATION) for name in hidden), Layers(last)],
        actions=Actions(squash=None, are_logits=False),
        assumptions=[f"these layers run in turn, with no skip connections: {', '.join(dense)}"],
    )
    return checkpoint_of(blueprint, Tensors(path, tensors), settings)
