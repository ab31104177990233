"""Models that take their recurrent state as an input, and give the next one as an output."""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import combinations, islice, pairwise, product
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only, tree_structure, tree_unflatten

from evalkit._util.errors import InputError, Notice, one_of
from evalkit.core.spaces import Tree, map_tree
from evalkit.policies.network.features import FlatFeatures, FloatFeatures
from evalkit.policies.network.outputs import outputs_of, parts_of, variables_of
from evalkit.policies.network.probing import differ, same_draws
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import sample_observations

STATE_NAME = re.compile(
    r"(?i)(.*[_.])?([hc][xs]?|hid(den)?|cell|states?|mem(ory)?|carry|rnn|lstm|gru|recurrent)\d*([_.].*)?"
)
_MAKES_STATE = re.compile(r"(get_)?init(ial)?_(hidden|state|memory)\w*")
_MAX_FEEDS = 200
_HINT = (
    "Give its class an init_hidden() that makes an episode's first state, and return the next state in that form. Or "
    "give a policy=module:factory that returns a function, which may keep state."
)


class Carrying(nn.Module):
    """Hands the state of one episode from each call to the next. ``HiddenState`` gives each episode its own.

    Args:
        call: From the model, the features and the state to the model's outputs.
        start: A part for each input that takes some state.
        carried: The outputs that are the next state, in its order. Each may be a whole tuple or dict.
        assumption: What is fed back, in words.
        rivals: Other outputs that could be the state just as well.
    """

    batch_sizes = (1,)
    casts_inputs = True

    def __init__(
        self,
        model: nn.Module,
        call: Callable[[nn.Module, Tree, list[Any]], Any],
        start: list[Any],
        carried: list[str],
        assumption: str = "",
        rivals: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.model, self.call, self.state, self.carried, self.assumption = model, call, start, carried, assumption
        self.rivals = rivals

    def forward(self, features: Tree) -> dict[str, Any]:
        output = self.call(self.model, features, self.state)
        branches = dict(_branches(output))
        new = tree_map_only(Tensor, Tensor.detach, [branches[name] for name in self.carried])
        old = tree_leaves(self.state)
        if all(isinstance(part, Tensor) for part in old):
            shaped = [part.reshape(like.shape) for part, like in zip(tree_leaves(new), old, strict=True)]
            new = tree_unflatten(shaped, tree_structure(self.state))
        self.state[:] = new if len(new) == len(self.state) else [tuple(new)]
        return {name: part for name, part in parts_of(output) if not _is_within(name, self.carried)}

    def require_settled(self, acting: str) -> None:
        """Refuse to act on an output that may be the state."""
        if acting in self.rivals:
            either = sorted([acting, *self.carried])
            raise InputError(
                f"the model's outputs {' and '.join(either)} each fit both the actions and its recurrent state",
                "Say which one acts.",
                [f"policy.key={one_of(either)}"],
            )


class _Argument(NamedTuple):
    name: str
    is_required: bool
    takes_none: bool = True


def carrying(model: nn.Module, space: spaces.Space, key: str | None) -> tuple[nn.Module, list[Notice]]:
    """The model, with those of its outputs fed back that ``forward`` takes as its state and acts on; and any doubt.

    Raises:
        InputError: It needs more than an observation, and that is no such state.
    """
    if not (arguments := _state_arguments(model)):
        return model, []
    names = [each.name for each in arguments]
    dtype = next((part.dtype for part in model.parameters() if part.is_floating_point()), torch.float32)
    encoder = FloatFeatures() if len(space.shape or ()) > 1 else FlatFeatures(space)
    features, hidden, variables = encoder(sample_observations(space, 1)), HiddenState(model, model), variables_of(model)
    is_unfed = False
    for (start, origin), has_time in product(_starts(model, arguments, dtype), (False, True)):

        def call(model: nn.Module, features: Tree, state: list[Any], has_time: bool = has_time) -> Any:
            inputs = map_tree(lambda part: (part[None] if has_time else part).to(dtype), features)
            state = tree_map_only(Tensor, lambda part: part.to(inputs.device, copy=True), state)
            return model(inputs, **dict(zip(names, state, strict=True)))

        # TorchScript would specialise on the forms that it rejects.
        with suppress(Exception), torch.jit.optimized_execution(False):  # this is not the form that it takes
            with same_draws(), hidden.lent():
                output = call(model, features, start)
            feeds = [feed for feed in _feeds(output, names, variables) if not (key and _is_within(key, feed))]
            effects = [_effect(Carrying(model, call, list(start), feed), features, hidden) for feed in feeds]
            if working := [feed for feed, effect in zip(feeds, effects, strict=True) if effect]:
                carried = working[0]
                said = f"output {' and '.join(carried)} is fed back as {' and '.join(names)}, from {origin}"
                is_told = key or _is_named(carried, names, variables)
                rivals = [] if is_told else [name for feed in working[1:] for name in feed]
                return Carrying(model, call, start, carried, f"{said} in each episode", rivals), []
            if False in effects and origin == "None":  # it only hands its state through
                break
            is_unfed |= len(list(parts_of(output))) > 1 and False not in effects
    problem = f"forward() takes {' and '.join(names)} beside the observation, and evalkit found no output to feed back"
    if any(each.is_required for each in arguments):
        raise InputError(problem, f"Check that the observations are those of its training. If so: {_HINT}")
    return model, [Notice("doubtful_reading", f"The policy is played with no memory: {problem}. {_HINT}")] * is_unfed


def _state_arguments(model: Any) -> list[_Argument]:
    if schema := getattr(model.forward, "schema", None):  # TorchScript
        taken = [
            _Argument(each.name, not each.has_default_value(), isinstance(each.type, torch.OptionalType))
            for each in schema.arguments[2:]
            if not isinstance(each.default_value, int | float | str)
        ]
    else:
        taken = [
            _Argument(each.name, each.default is each.empty)
            for each in list(inspect.signature(model.forward).parameters.values())[1:]
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if not isinstance(each.default, int | float | str)
        ]
    wanted = (each for each in taken if each.is_required or STATE_NAME.fullmatch(each.name))
    return [each for each in wanted if each.name != "deterministic"]


def _starts(model: Any, arguments: list[_Argument], dtype: torch.dtype) -> Iterator[tuple[list[Any], str]]:
    """The forms that an episode's first state may have, and where each comes from. The model's own is the first."""
    matrices = {name: part for name, part in model.named_parameters() if part.dim() == 2}
    cells = {name: part for name, part in matrices.items() if re.search(r"weight_hh(_l\d+)?$", name)}
    if not cells and not all(STATE_NAME.fullmatch(each.name) for each in arguments):
        return  # such as a critic's action
    for name, given in product(filter(_MAKES_STATE.fullmatch, dir(type(model))), ((), (1,))):
        with suppress(Exception):
            own = tree_map_only(Tensor, Tensor.detach, getattr(model, name)(*given))
            yield list(own) if len(arguments) > 1 else [own], f"{name}()"
    if all(each.takes_none for each in arguments):
        yield [None] * len(arguments), "None"
    depths = [sum(name.rpartition(".")[0] == other.rpartition(".")[0] for other in cells) for name in cells] or [1]
    widths = [part.shape[1] for part in (cells or matrices).values()]
    for depth, units in product(dict.fromkeys(depths), dict.fromkeys(widths)):
        for shape in ((depth, 1, units), (depth, units)):
            yield [torch.zeros(shape, dtype=dtype) for _ in arguments], "zeros"
            yield [(torch.zeros(shape, dtype=dtype), torch.zeros(shape, dtype=dtype)) for _ in arguments], "zeros"


def _branches(output: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Everything in the output under its name, each tuple or dict after what it holds."""
    if isinstance(output, Mapping | tuple | list):
        for key, part in output.items() if isinstance(output, Mapping) else enumerate(output):
            own = f"{name}.{key}" if name else str(key)
            yield from _branches(part, own)
            yield own, part


def _is_within(name: str, branches: list[str]) -> bool:
    return any(f"{name}.".startswith(f"{branch}.") for branch in branches)


def _is_named(feed: list[str], arguments: list[str], variables: dict[str, str]) -> bool:
    """Whether each output is called like its argument. TorchScript numbers a variable that is set again."""
    pairs = zip(feed, arguments, strict=False)
    return all(re.fullmatch(rf"{argument}\d*", variables.get(name, name)) for name, argument in pairs)


def _feeds(output: Any, arguments: list[str], variables: dict[str, str]) -> list[list[str]]:
    """Which outputs may go to the arguments: those of their names, or else the last ones. One may take a pair."""
    names = [name for name, part in _branches(output) if part is not None]
    in_turn = [list(feed[::-1]) for feed in islice(combinations(names[::-1], len(arguments)), _MAX_FEEDS)]
    tensors = [name for name, _ in parts_of(output) if "." not in name]
    pairs = [list(pair) for pair in pairwise(tensors)][::-1] if len(arguments) == 1 else []
    named = [[name for name in names if _is_named([name], [argument], variables)] for argument in arguments]
    feeds = [*map(list, product(*named)), *pairs, *in_turn]
    return [feed for feed in feeds if not any(_is_within(name, feed[at + 1 :]) for at, name in enumerate(feed))]


def _effect(trial: Carrying, features: Tree, hidden: HiddenState) -> bool | None:
    """Whether what is fed back changes the next step. None if the model rejects it, or has no output left."""

    def step() -> dict[str, Tensor]:
        with same_draws(), hidden.lent():
            outputs = outputs_of(trial, features)
            return {name: part.clone() for name, part in [*outputs.items(), *parts_of(trial.state, "fed back")]}

    with suppress(Exception):
        first, second, _ = step(), step(), step()
        has_output = len(first) > len(list(parts_of(trial.state)))
        return differ(first.values(), map(second.__getitem__, first)) if has_output else None
    return None
