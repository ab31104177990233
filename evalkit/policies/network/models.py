"""Turns a whole model, which says nothing of what its inputs and outputs mean, into a policy."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from evalkit._util.errors import EvalkitError, InputError, describe_exception, one_of
from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.features import FlatFeatures, FloatFeatures
from evalkit.policies.network.heads import Bernoulli, Direct, Gaussian, Head, usual_head
from evalkit.policies.network.layers import around_one_rnn, flat_layers
from evalkit.policies.network.policy import NetworkPolicy, UserPolicy
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import MisfitError, Task, sample_observations
from evalkit.settings.policy import Squash

_SAMPLE_ROWS = 8
# Outputs with these names are tried last. With one action, a value or a spread is as wide as the action.
_NO_ACTION = re.compile(r"(state_?)?values?|v|vf|critic|entropy|log_?prob\w*|\w*(std|sigma|scale|var)", re.IGNORECASE)


class _OneOutput(nn.Module):
    """One of a model's outputs, as [batch, width]. If it is probabilities, that function makes them logits."""

    def __init__(self, model: nn.Module, name: str, probabilities: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.model = model
        self.name = name
        self.probabilities = probabilities
        self.batch_sizes = getattr(model, "batch_sizes", ())

    def forward(self, features: Tree) -> Tensor:
        output = _outputs(self.model, features)[self.name].float()
        return self.probabilities(output) if self.probabilities else output


class _InDouble(nn.Module):
    """A float64 model, behind a cast of its inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tree) -> Any:
        return self.model(map_tree(lambda part: part.double() if part.is_floating_point() else part, features))


class _Unbatched(nn.Module):
    """A model that was written for one observation with no batch axis, such as one with ``Softmax(dim=0)``."""

    batch_sizes = (1,)

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tree) -> Any:
        return self.model(map_tree(lambda part: part.squeeze(0), features))


class _OneRow(_Unbatched):
    """A model that keeps the state of one episode."""

    def forward(self, features: Tree) -> Any:
        return self.model(features)


def model_policy(
    model: nn.Module, task: Task, squash: Squash | None, normalizer: nn.Module | None = None, key: str | None = None
) -> NetworkPolicy:
    """A policy that acts on the first of ``model``'s outputs to fit the action space. ``model`` is ours to change.

    The model is offered float32 observations in their own shape, then as they are, then flattened and one-hot.
    ``key`` chooses an output by its name, or by its position from 0.
    """
    source, model = UserPolicy(model), _for_float32_inputs(model.eval())
    if recurrent := around_one_rnn(list(flat_layers(model))):
        require_bounds(task, squash)
        policy = NetworkPolicy(task, recurrent, usual_head(task.action_space, squash or "clip"), normalizer=normalizer)
        policy.is_user_module = not all(type(each).__module__.startswith("torch.nn.") for each in model.modules())
        policy.source = source
        policy.assumptions.append("the recurrent layer takes one step at a time, from a zero state in each episode")
        policy.scaling_unknown = isinstance(policy.head, Gaussian) and squash in (None, "clip", "none")
        return policy
    hidden = HiddenState(model, source.policy)
    model, encoder, outputs = _find_inputs(model, task, hidden)
    if key is not None and key not in outputs:
        raise InputError(f"policy.key={key} names none of the model's outputs", f"They are: {', '.join(outputs)}.")
    chosen, head = _find_head(outputs if key is None else {key: outputs[key]}, task, squash)
    output = outputs[chosen]
    is_box = isinstance(head, Gaussian)
    probabilities: Callable[[Tensor], Tensor] | None = None
    if isinstance(head, Bernoulli):
        # Logits may lie from 0 to 1 by chance, but hardly for far larger observations too.
        far = map_tree(lambda part: 100 * part, encoder(sample_observations(task.observation_space, len(output))))
        both = torch.cat([output, _tried(model, far, hidden)[chosen]])
        probabilities = torch.logit if ((both >= 0) & (both <= 1)).all() else None
    elif not is_box and not isinstance(head, Direct) and _look_like_probabilities(output):
        probabilities = torch.log
    layers = list(flat_layers(model))
    stock = all(type(layer).__module__.startswith("torch.nn.") for layer in layers)
    is_chain = stock and bool(layers) and type(layers[-1]) is nn.Linear
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    if is_chain and not hooked and not probabilities and isinstance(encoder, FlatFeatures):
        policy = NetworkPolicy(task, model, head, encoder=encoder, normalizer=normalizer)
    else:
        network = _OneOutput(model, chosen, probabilities)
        policy = NetworkPolicy(task, network, head, encoder=encoder, normalizer=normalizer, is_user_module=True)
        policy.source = source
    name = f"output {chosen} (of {', '.join(outputs)}; policy.key picks one)" if len(outputs) > 1 else "the output"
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
    if unbounded and squash in ("tanh", "clip_scale", "beta"):
        raise InputError(
            f"policy.squash={squash} scales actions to their bounds, but {task.env_id}'s are unbounded",
            retry_with=[f"policy.squash={one_of(['none', 'tanh_unscaled'])}"],
        )


def _for_float32_inputs(model: nn.Module) -> nn.Module:
    types = {parameter.dtype for parameter in model.parameters()}
    if hasattr(model, "casts_inputs"):
        return model
    if types == {torch.float64}:
        return _InDouble(model)
    return model.float() if types & {torch.float16, torch.bfloat16} else model


def _outputs(model: nn.Module, features: Tree) -> dict[str, Tensor]:
    rows = len(next(leaves(features)))
    # A model that squeezes a batch of one loses the batch axis. Outputs without one, such as a log std, don't count.
    tensors = _tensors(model(features), "")
    return {name or "0": part.reshape(rows, -1) for name, part in tensors if rows == 1 or part.shape[:1] == (rows,)}


def _tried(model: nn.Module, features: Tree, hidden: HiddenState) -> dict[str, Tensor]:
    """The outputs at the start of an episode."""
    with torch.no_grad(), hidden.lent():
        return {name: part.clone() for name, part in _outputs(model, features).items()}


def _tensors(output: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(output, Tensor):
        yield name, output
    elif type(output) is int and not name:  # argmax().item()
        yield name, torch.tensor([output])
    elif isinstance(output, Distribution):
        yield name, output.logits if hasattr(output, "logits") else output.mean
    elif isinstance(output, Mapping | tuple | list):
        for key, part in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from _tensors(part, f"{name}.{key}" if name else str(key))


def _find_inputs(model: nn.Module, task: Task, hidden: HiddenState) -> tuple[nn.Module, nn.Module, dict[str, Tensor]]:
    """The model as it has to be called, the encoder that it accepts, and its outputs on some observations."""
    space = task.observation_space
    encoders = [FloatFeatures(), nn.Identity(), FlatFeatures(space)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or len(space.shape or ()) == 1:
        encoders.insert(0, encoders.pop())
    failures = []
    ways = [(model, rows) for rows in getattr(model, "batch_sizes", ())]
    for called, rows in ways or [(model, _SAMPLE_ROWS), (_Unbatched(model), 1), (model, 1)]:
        if hidden.is_seen and not ways and isinstance(called, _Unbatched):  # it gets one row at a time in any case
            with suppress(MisfitError):
                return _find_inputs(_OneRow(model), task, hidden)
        for encoder in encoders:
            try:
                features = encoder(sample_observations(space, rows))
                outputs = _tried(called, features, hidden)
                if not ways and rows > 1 and (hidden.is_seen or _mixes_rows(called, features, outputs, hidden)):
                    break
            except EvalkitError:
                raise
            except Exception as error:
                failures.append(describe_exception(error).splitlines()[-1])
            else:
                if outputs:
                    return called, encoder, outputs
                failures.append("it returns no tensor")
    raise MisfitError(f"  it fails on the environment's observations: {failures[0]}")


def _mixes_rows(model: nn.Module, features: Tree, outputs: dict[str, Tensor], hidden: HiddenState) -> bool:
    """Whether the last row's outputs change with the other rows, and not by chance."""

    def agrees(others: dict[str, Tensor]) -> bool:
        pairs = ((part[-1].double(), others[name][-1].double()) for name, part in outputs.items())
        return all(torch.allclose(*pair, rtol=1e-3, atol=1e-4, equal_nan=True) for pair in pairs)

    last_only = map_tree(lambda part: part[-1:].repeat_interleave(len(part), 0), features)
    return not agrees(_tried(model, last_only, hidden)) and agrees(_tried(model, features, hidden))


def _find_head(outputs: dict[str, Tensor], task: Task, squash: Squash | None) -> tuple[str, Head]:
    require_bounds(task, squash)
    space = task.action_space
    usual = usual_head(space, squash or "clip")
    for name in sorted(outputs, key=lambda name: _NO_ACTION.fullmatch(name.rpartition(".")[2]) is not None):
        output = outputs[name]
        if output.shape[1] == usual.width and (output.is_floating_point() or isinstance(space, spaces.Discrete)):
            return name, usual
        if not output.is_floating_point() and space.shape is not None and output.shape[1] == Direct(space).width:
            return name, Direct(space)
    for name, output in outputs.items():
        if isinstance(space, spaces.Discrete) and output.shape[1] == 1 and _are_indices(output, space):
            return name, Direct(space)
    widths = " and ".join(str(output.shape[1]) for output in outputs.values())
    raise MisfitError.between(task, "the same", f"{widths} outputs")


def _are_indices(output: Tensor, space: spaces.Discrete) -> bool:
    """Whether floats are all whole numbers that the space contains, as when an exporter casts an argmax."""
    return bool(torch.isin(output.double(), torch.arange(int(space.n)).double() + int(space.start)).all())


def _look_like_probabilities(output: Tensor) -> bool:
    return bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-4).all())
