"""Models that take their recurrent state as an input, and give the next one as an output."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit.core.spaces import Tree, map_tree
from evalkit.policies.network.features import FlatFeatures, FloatFeatures
from evalkit.policies.network.outputs import parts_of
from evalkit.policies.task import sample_observations

STATE_NAME = re.compile(r"(?i)(.*[_.])?([hc][xs]?|hid(den)?|cell|states?|mem(ory)?|rnn|lstm|gru|recurrent)\d*([_.].*)?")
_MAKES_STATE = re.compile(r"(get_)?init(ial)?_(hidden|state|memory)\w*")


class Carrying(nn.Module):
    """Hands the state of one episode from each call to the next. ``HiddenState`` gives each episode its own.

    Args:
        call: From the model, the features and the state to the model's outputs.
        carried: The outputs that are the next state, in its order.
        assumption: What is fed back, in words.
    """

    batch_sizes = (1,)
    casts_inputs = True

    def __init__(
        self,
        model: nn.Module,
        call: Callable[[nn.Module, Tree, list[Any]], Any],
        start: list[Any],
        carried: list[str],
        assumption: str,
    ) -> None:
        super().__init__()
        self.model, self.call, self.state, self.carried, self.assumption = model, call, start, carried, assumption

    def forward(self, features: Tree) -> dict[str, Any]:
        outputs = dict(parts_of(self.call(self.model, features, self.state)))
        pairs = zip((outputs.pop(name).detach() for name in self.carried), self.state, strict=True)
        self.state[:] = [new if old is None else new.reshape(old.shape) for new, old in pairs]
        return outputs


def carrying(model: nn.Module, space: spaces.Space) -> Carrying | None:
    """For a module with one recurrent layer whose ``forward`` takes and gives that layer's state."""
    weights = [part for name, part in model.named_parameters() if re.search(r"weight_hh(_l\d+)?$", name)]
    cells = [name for name, _ in model.named_parameters() if re.search(r"weight_hh(_l0)?$", name)]
    if len(cells) != 1 or not (arguments := _state_arguments(model)):
        return None
    (rows, units), dtype = weights[0].shape, weights[0].dtype
    count = 2 if rows == 4 * units else 1  # an LSTM has a cell state too
    encoder = FloatFeatures() if len(space.shape or ()) > 1 else FlatFeatures(space)
    features = encoder(sample_observations(space, 1))
    for (start, origin), has_time in product(_starts(model, count, len(weights), units, dtype), (False, True)):

        def call(model: nn.Module, features: Tree, state: list[Any], has_time: bool = has_time) -> Any:
            inputs = map_tree(lambda part: (part[None] if has_time else part).to(dtype), features)
            state = [part if part is None else part.to(inputs.device, copy=True) for part in state]
            given = state if len(state) == len(arguments) else [None if state[0] is None else tuple(state)]
            return model(inputs, **dict(zip(arguments, given, strict=True)))

        with suppress(Exception), torch.no_grad():  # this is not the form that it takes
            outputs = [pair for pair in parts_of(call(model, features, start)) if isinstance(pair[1], Tensor)]
            carried = [name for name, part in outputs if part.numel() == len(weights) * units][-count:]
            trial = Carrying(model, call, list(start), carried, "")
            if trial(features) and trial(features):
                said = f"output {' and '.join(carried)} is fed back as {' and '.join(arguments)}, from {origin}"
                return Carrying(model, call, start, carried, f"{said} in each episode")
    return None


def _state_arguments(model: Any) -> list[str]:
    if schema := getattr(model.forward, "schema", None):  # TorchScript
        taken = [(each.name, not each.has_default_value()) for each in schema.arguments[2:]]
    else:
        named = list(inspect.signature(model.forward).parameters.values())[1:]
        taken = [(each.name, each.default is each.empty) for each in named if each.kind is each.POSITIONAL_OR_KEYWORD]
    return [name for name, is_required in taken if is_required or STATE_NAME.fullmatch(name)]


def _starts(model: Any, count: int, depth: int, units: int, dtype: torch.dtype) -> Iterator[tuple[list[Any], str]]:
    """The forms that an episode's first state may have, and where each comes from. The model's own is the first."""
    for name, arguments in product(filter(_MAKES_STATE.fullmatch, dir(type(model))), ((), (1,))):
        with suppress(Exception):
            own = [part.detach() for _, part in parts_of(getattr(model, name)(*arguments))]
            yield own, f"{name}()"
    yield [None] * count, "None"
    for shape in ((depth, 1, units), (depth, units)):
        yield [torch.zeros(shape, dtype=dtype) for _ in range(count)], "zeros"
