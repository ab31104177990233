"""Turns a whole model, which says nothing of what its inputs and outputs mean, into a policy."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from evalkit.errors import EvalkitError, InputError, describe_exception
from evalkit.policies.features import FlatFeatures, FloatFeatures
from evalkit.policies.heads import Direct, Gaussian, Head, compose, usual_head
from evalkit.policies.layers import flat_layers
from evalkit.policies.policy import Policy
from evalkit.policies.task import MisfitError, Task, sample_observations
from evalkit.settings.policy import Squash
from evalkit.spaces import Tree, leaves, map_tree

_SAMPLE_ROWS = 8


class _OneOutput(nn.Module):
    """One of a model's outputs, as [batch, width]."""

    def __init__(self, model: nn.Module, position: int, probabilities: bool) -> None:
        super().__init__()
        self.model = model
        self.position = position
        self.probabilities = probabilities
        self.batch_sizes = getattr(model, "batch_sizes", ())

    def forward(self, features: Tree) -> Tensor:
        output = _outputs(self.model, features)[self.position].float()
        return output.log() if self.probabilities else output


class _Function(nn.Module):
    """A plain function from one observation to one action, both as the environment has them."""

    batch_sizes = (1,)

    def __init__(self, function: Any, task: Task) -> None:
        super().__init__()
        self.call = lambda observation: function(observation)  # keeps a bound module's weights off our device
        self.action_space = task.action_space

    def forward(self, observation: Tree) -> Tensor:
        action = self.call(map_tree(lambda values: values.cpu().numpy()[0], observation))
        parts = map_tree(lambda _, part: np.ravel(np.asarray(part, np.float64)), self.action_space, action)
        return torch.from_numpy(np.concatenate(list(leaves(parts))))[None]


def function_policy(function: Any, task: Task) -> Policy:
    """A policy that calls ``function(observation)`` for each slot in turn. The function must keep no state."""
    head = compose(task.action_space, [Direct(leaf) for leaf in leaves(task.action_space)])
    return Policy(task, _Function(function, task), head, encoder=nn.Identity(), foreign=True)


def model_policy(model: nn.Module, task: Task, squash: Squash | None, normalizer: nn.Module | None = None) -> Policy:
    """A policy that acts on the first of ``model``'s outputs to fit the action space. ``model`` is ours to change.

    The model is offered float32 observations in their own shape, then as they are, then flattened and one-hot.
    """
    model.eval()
    encoder, outputs = _find_encoder(model, task)
    position, head = _find_head(outputs, task, squash)
    output = outputs[position]
    is_box = isinstance(head, Gaussian)
    probabilities = not is_box and not isinstance(head, Direct) and _look_like_probabilities(output)
    layers = list(flat_layers(model))
    is_chain = type(layers[-1]) is nn.Linear and all(type(layer).__module__.startswith("torch.nn.") for layer in layers)
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    if is_chain and not hooked and not probabilities and isinstance(encoder, FlatFeatures):
        policy = Policy(task, model, head, encoder=encoder, normalizer=normalizer)
    else:
        network = _OneOutput(model, position, probabilities)
        policy = Policy(task, network, head, encoder=encoder, normalizer=normalizer, foreign=True)
    name = f"output {position + 1} of {len(outputs)}" if len(outputs) > 1 else "the output"
    if is_box and squash is None:
        policy.assumptions.append(f"{name} is the action, clipped to the bounds (policy.squash changes that)")
    elif len(outputs) > 1 or probabilities:
        meaning = "the action" if is_box or isinstance(head, Direct) else "probabilities" if probabilities else "logits"
        policy.assumptions.append(f"{name} is read as {meaning}")
    policy.scaling_unknown = is_box and squash in (None, "clip", "none")
    return policy


def require_bounds(task: Task, squash: Squash | None) -> None:
    """Refuse a squash that scales to bounds which the action space lacks."""
    unbounded = any(isinstance(leaf, spaces.Box) and not leaf.is_bounded() for leaf in leaves(task.action_space))
    if unbounded and squash in ("tanh", "clip_scale"):
        raise InputError(
            f"policy.squash={squash} scales actions to their bounds, but {task.env_id}'s are unbounded",
            retry_with=["policy.squash=none"],
        )


def _outputs(model: nn.Module, features: Tree) -> list[Tensor]:
    rows = len(next(leaves(features)))
    # A model that squeezes a batch of one loses the batch axis. Outputs without one, such as a log std, don't count.
    tensors = [tensor for tensor in _tensors(model(features)) if rows == 1 or tensor.shape[:1] == (rows,)]
    return [tensor.reshape(rows, -1) for tensor in tensors]


def _tensors(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Distribution):
        yield output.logits if hasattr(output, "logits") else output.mean
    elif isinstance(output, Mapping | tuple | list):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(part)


def _find_encoder(model: nn.Module, task: Task) -> tuple[nn.Module, list[Tensor]]:
    space = task.observation_space
    encoders = [FloatFeatures(), nn.Identity(), FlatFeatures(space)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or len(space.shape or ()) == 1:
        encoders.insert(0, encoders.pop())
    failures = []
    for rows in getattr(model, "batch_sizes", (_SAMPLE_ROWS, 1)):
        for encoder in encoders:
            try:
                with torch.no_grad():
                    outputs = _outputs(model, encoder(sample_observations(space, rows)))
            except EvalkitError:
                raise
            except Exception as error:
                failures.append(describe_exception(error).splitlines()[-1])
            else:
                if outputs:
                    return encoder, outputs
                failures.append("it returns no tensor")
    raise MisfitError(f"  it fails on the environment's observations: {failures[0]}")


def _find_head(outputs: list[Tensor], task: Task, squash: Squash | None) -> tuple[int, Head]:
    require_bounds(task, squash)
    space = task.action_space
    usual = usual_head(space, squash or "clip")
    for position, output in enumerate(outputs):
        if output.shape[1] == usual.width and (output.is_floating_point() or isinstance(space, spaces.Discrete)):
            return position, usual
        if not output.is_floating_point() and space.shape is not None and output.shape[1] == Direct(space).width:
            return position, Direct(space)
    widths = " and ".join(str(output.shape[1]) for output in outputs)
    raise MisfitError.between(task, "the same", f"{widths} outputs")


def _look_like_probabilities(output: Tensor) -> bool:
    return bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-4).all())
