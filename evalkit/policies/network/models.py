"""Turns a whole model, which says nothing of what its inputs and outputs mean, into a policy."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import EvalkitError, InputError, Notice, describe_exception, one_of
from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.carrying import Carrying
from evalkit.policies.network.features import FlatFeatures, FloatFeatures
from evalkit.policies.network.heads import Bernoulli, Beta, Direct, Gaussian, Head, usual_head
from evalkit.policies.network.layers import around_one_rnn, flat_layers
from evalkit.policies.network.outputs import Outputs, always_positive, is_beta, no_actions, outputs_of, parts_of
from evalkit.policies.network.policy import NetworkPolicy, UserPolicy
from evalkit.policies.network.returns import FEWEST_POINTS, MEANINGS, ExpectedReturn, atoms_for, needless_head
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import MisfitError, Task, sample_observations
from evalkit.settings.policy import ReturnHead, Squash

_SAMPLE_ROWS = 8


class _OneOutput(nn.Module):
    """What ``read`` makes of a model's outputs: the head's [batch, width] input."""

    def __init__(self, model: nn.Module, read: "_Reading", samples: bool) -> None:
        super().__init__()
        self.model = model
        self.names = tuple(read.names)
        self.stage = read.stage
        self.samples = samples
        self.batch_sizes = getattr(model, "batch_sizes", ())

    def forward(self, features: Tree) -> Tensor:
        outputs = outputs_of(self.model, features, self.samples)
        chosen = [outputs[name].float() for name in self.names]
        return self.stage(*chosen) if self.stage else chosen[0]


class _Reading(NamedTuple):
    """The outputs that act, what turns them into the head's input if they aren't that, and what they are taken for."""

    names: list[str]
    head: Head
    stage: Callable[..., Tensor] | None = None
    meaning: str = ""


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
    model: nn.Module,
    task: Task,
    squash: Squash | None,
    normalizer: nn.Module | None = None,
    key: str | None = None,
    returns: ReturnHead | None = None,
) -> NetworkPolicy:
    """A policy that acts on the first of ``model``'s outputs to fit the action space. ``model`` is ours to change.

    The model is offered float32 observations in their own shape, then as they are, then flattened and one-hot.
    ``key`` chooses an output by its name, or by its position from 0. ``returns`` is ``policy.head``.
    """
    source, model = UserPolicy(model), _for_float32_inputs(model.eval())
    if recurrent := around_one_rnn(list(flat_layers(model))):
        require_bounds(task, squash)
        if returns:
            raise needless_head(returns)
        policy = NetworkPolicy(task, recurrent, usual_head(task.action_space, squash or "clip"), normalizer=normalizer)
        policy.is_user_module = not all(type(each).__module__.startswith("torch.nn.") for each in model.modules())
        policy.source = source
        policy.assumptions.append("the recurrent layer takes one step at a time, from a zero state in each episode")
        policy.scaling_unknown = isinstance(policy.head, Gaussian) and squash in (None, "clip", "none")
        return policy
    hidden = HiddenState(model, source.policy)
    model, encoder, features, outputs = _find_inputs(model, task, hidden)
    if key is not None and key not in outputs:
        raise InputError(f"policy.key={key} names none of the model's outputs", f"They are: {', '.join(outputs)}.")
    own = source.policy.model if isinstance(source.policy, Carrying) else source.policy
    last = set() if key else no_actions(own, outputs, lambda: _tried(model, features, hidden))
    offered = {name: outputs[name] for name in ([key] if key else sorted(outputs, key=last.__contains__))}
    may_be_beta = squash == "beta" or (len(offered) > 1 and isinstance(task.action_space, spaces.Box))
    positive = always_positive(own, offered, partial(_tried, model, features, hidden)) if may_be_beta else set()
    with torch.no_grad(), hidden.lent():
        betas = [name for name, part in parts_of(model(features)) if is_beta(part)]
    require_bounds(task, squash)
    read = _as_returns(offered, task, returns) or _as_beta(offered, betas, positive, task, squash)
    read = read or _Reading(*_find_head(offered, task, squash))
    chosen, is_box = read.names[0], isinstance(read.head, Gaussian)
    if isinstance(source.policy, Carrying):
        source.policy.require_settled(chosen)
    if isinstance(read.head, Bernoulli):
        # Logits may lie from 0 to 1 by chance, but hardly for far larger observations too.
        both = torch.cat([outputs[chosen], _tried(model, features, hidden, 100)[chosen]])
        read = read._replace(stage=torch.logit, meaning="probabilities") if ((both >= 0) & (both <= 1)).all() else read
    elif not (is_box or isinstance(read.head, Direct) or read.stage) and _look_like_probabilities(outputs[chosen]):
        read = read._replace(stage=torch.log, meaning="probabilities")
    layers = list(flat_layers(model))
    stock = all(type(layer).__module__.startswith("torch.nn.") for layer in layers)
    is_chain = stock and bool(layers) and type(layers[-1]) is nn.Linear
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    if is_chain and not hooked and not read.stage and isinstance(encoder, FlatFeatures):
        policy = NetworkPolicy(task, model, read.head, encoder=encoder, normalizer=normalizer)
    else:
        network = _OneOutput(model, read, not task.deterministic)
        policy = NetworkPolicy(task, network, read.head, encoder=encoder, normalizer=normalizer, is_user_module=True)
        policy.source = source
    policy.assumptions += [source.policy.assumption] if isinstance(source.policy, Carrying) else []
    name = f"output {' and '.join(read.names)} (of {', '.join(outputs)}; policy.key picks one)"
    name = name if len(outputs) > 1 else "the output"
    if is_box and squash is None and not read.meaning:
        policy.assumptions.append(f"{name} is the action, clipped to the bounds (policy.squash changes that)")
    elif len(outputs) > 1 or read.meaning:
        plain = "the action" if is_box or isinstance(read.head, Direct) else "logits"
        policy.assumptions.append(f"{name} is read as {read.meaning or plain}")
    policy.scaling_unknown = is_box and squash in (None, "clip", "none") and not read.meaning
    if is_box and not read.meaning:
        alike = [name for name in offered if (name in last) == (chosen in last)]
        policy.warnings += _rivalry(
            [name for name in alike if offered[name].shape[1] == read.head.width], read, positive
        )
    return policy


def _rivalry(fitting: list[str], read: _Reading, positive: set[str]) -> list[Notice]:
    """A mean comes before its spread, by custom. But a value may come first, and what can't be negative is no mean."""
    chosen = read.names[0]
    if len(fitting) < 2 or not (read.head.width == 1 or chosen in positive):
        return []
    text = f"Outputs {', '.join(fitting)} each fit the actions, and no name tells which acts. {chosen} is played"
    text += ", though it is never negative, like a spread or a Beta's alpha (policy.squash=beta)" * (chosen in positive)
    return [Notice("doubtful_reading", f"{text}. Say which one acts, with policy.key={one_of(fitting)}.")]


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


def _tried(model: nn.Module, features: Tree, hidden: HiddenState, factor: float = 1) -> Outputs:
    """The outputs at the start of an episode."""
    features = features if factor == 1 else map_tree(lambda part: factor * part, features)
    with torch.no_grad(), hidden.lent():
        return {name: part.clone() for name, part in outputs_of(model, features).items()}


def _find_inputs(model: nn.Module, task: Task, hidden: HiddenState) -> tuple[nn.Module, nn.Module, Tree, Outputs]:
    """The model as it has to be called, the encoder that it accepts, some features, and its outputs on them."""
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
                    return called, encoder, features, outputs
                failures.append("it returns no tensor")
    raise MisfitError(f"  it fails on the environment's observations: {failures[0]}")


def _mixes_rows(model: nn.Module, features: Tree, outputs: Outputs, hidden: HiddenState) -> bool:
    """Whether the last row's outputs change with the other rows, and not by chance."""

    def agrees(others: Outputs) -> bool:
        pairs = ((part[-1].double(), others[name][-1].double()) for name, part in outputs.items())
        return all(torch.allclose(*pair, rtol=1e-3, atol=1e-4, equal_nan=True) for pair in pairs)

    last_only = map_tree(lambda part: part[-1:].repeat_interleave(len(part), 0), features)
    return not agrees(_tried(model, last_only, hidden)) and agrees(_tried(model, features, hidden))


def _as_returns(outputs: Outputs, task: Task, returns: ReturnHead | None) -> _Reading | None:
    if returns is None:
        return None
    for name, points in _points(outputs, task.action_space, 2).items():
        from_logits = not _look_like_probabilities(outputs[name].reshape(-1, points))
        stage = ExpectedReturn(points, atoms_for(returns, points), from_logits=from_logits)
        meaning = f"{points} {MEANINGS[returns]} for each action in turn"
        return _Reading([name], usual_head(task.action_space), stage, meaning)
    raise needless_head(returns)


def _points(outputs: Outputs, space: spaces.Space, fewest: int) -> dict[str, int]:
    """How many numbers each output has for each discrete action, if it has at least ``fewest``."""
    shares = {name: part.shape[1] / spaces.flatdim(space) for name, part in outputs.items()}
    whole = {name: int(share) for name, share in shares.items() if share >= fewest and share.is_integer()}
    return whole if isinstance(space, spaces.Discrete) else {}


def _as_beta(
    outputs: Outputs, betas: list[str], positive: set[str], task: Task, squash: Squash | None
) -> _Reading | None:
    """A Beta distribution that the model returns, or with ``policy.squash=beta`` its alphas and its betas."""
    space = task.action_space
    if not isinstance(space, spaces.Box) or not space.is_bounded() or squash not in (None, "beta"):
        return None
    names = [name for name, part in outputs.items() if part.shape[1] == spaces.flatdim(space)][:2]
    head, meaning = Gaussian(space, "clip_scale"), "a Beta distribution, stretched over the bounds"
    if names and names[0] in betas:
        return _Reading(names[:1], head, lambda share: 2 * share - 1, meaning)
    if len(names) < 2:
        names = [name for name, part in outputs.items() if part.shape[1] == 2 * spaces.flatdim(space)][:1]
    if not (squash and names):
        return None
    if positive >= set(names):
        return _Reading(names, head, _beta_mean, f"the mean of {meaning}")
    return _Reading(names, Beta(space), lambda *both: torch.cat(both, 1), f"{meaning}, after 1 + softplus")


def _beta_mean(*both: Tensor) -> Tensor:
    alpha, beta = torch.cat(both, 1).chunk(2, 1)
    return (alpha - beta) / (alpha + beta)


def _find_head(outputs: Outputs, task: Task, squash: Squash | None) -> tuple[list[str], Head]:
    space = task.action_space
    usual = usual_head(space, squash or "clip")
    for name, output in outputs.items():
        if output.shape[1] == usual.width and (output.is_floating_point() or isinstance(space, spaces.Discrete)):
            return [name], usual
        if not output.is_floating_point() and space.shape is not None and output.shape[1] == Direct(space).width:
            return [name], Direct(space)
    for name, output in outputs.items():
        if isinstance(space, spaces.Discrete) and output.shape[1] == 1 and _are_indices(output, space):
            return [name], Direct(space)
    widths = " and ".join(str(output.shape[1]) for output in outputs.values())
    if isinstance(usual, Beta):
        raise InputError(
            f"policy.squash=beta needs an alpha and a beta for each action, but the model gives {widths} outputs",
            "It says what remains to be done with the model's output: clip, if that is the action already.",
        )
    if _points(outputs, space, FEWEST_POINTS):
        raise InputError(
            f"the model gives {widths} outputs for {task.env_id}'s {usual.width} actions",
            "If they are a distribution of returns for each action, say which kind the training code uses:",
            [f"policy.head={one_of(MEANINGS)}"],
        )
    if widths == "1":
        raise InputError(
            f"the model reads {task.env_id}'s observations, but gives one number where {usual.width} are needed, as a "
            "critic does",
            "Give the actor. If that one number does choose the action, give a function that does so.",
        )
    raise MisfitError.between(task, "the same", f"{widths} outputs")


def _are_indices(output: Tensor, space: spaces.Discrete) -> bool:
    """Whether floats are all whole numbers that the space contains, as when an exporter casts an argmax."""
    return bool(torch.isin(output.double(), torch.arange(int(space.n)).double() + int(space.start)).all())


def _look_like_probabilities(output: Tensor) -> bool:
    return bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-4).all())
