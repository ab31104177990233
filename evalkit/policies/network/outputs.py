"""What a whole model returns: tensors and distributions, however nested, and which of them are no action."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, distributions, nn

from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.probing import differ, other_weights, same_draws

Outputs = dict[str, Tensor]

# With one action, a value or a spread is as wide as the action.
_NO_ACTION = re.compile(r"(state_?)?values?|v|vf|critic|entropy|log_?prob\w*|\w*(std|sigma|scale|var)", re.IGNORECASE)
_CRITIC = re.compile(r"(?!.*actor)(\w*_)?(values?|val|v|vf|critic)\d*(_\w*)?", re.IGNORECASE)
_SPREAD = re.compile(r"(\w*_)?(log_?)?(std|sigma|var)(_\w*)?", re.IGNORECASE)


def parts_of(output: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor or distribution under its key, or its position from 0."""
    if isinstance(output, Tensor | distributions.Distribution):
        yield name or "0", output
    elif type(output) is int and not name:  # argmax().item()
        yield "0", torch.tensor([output])
    elif isinstance(output, Mapping | tuple | list):
        for key, part in output.items() if isinstance(output, Mapping) else enumerate(output):
            yield from parts_of(part, f"{name}.{key}" if name else str(key))


def outputs_of(model: nn.Module, features: Tree, samples: bool = False) -> Outputs:
    """Each as [batch, width]. Of a distribution it is the logits, or else the mean or, if it ``samples``, a draw."""
    rows = len(next(leaves(features)))
    tensors = ((name, _as_tensor(part, samples)) for name, part in parts_of(model(features)))
    # A model that squeezes a batch of one loses the batch axis. Outputs without one, such as a log std, don't count.
    return {name: part.reshape(rows, -1) for name, part in tensors if rows == 1 or part.shape[:1] == (rows,)}


def is_beta(part: Any) -> bool:
    """Whether it is a Beta distribution, and so lies from 0 to 1 whatever the bounds of the actions."""
    return isinstance(_within(part), distributions.Beta)


def variables_of(model: Any) -> dict[str, str]:
    """For the outputs in a tuple, the variables that ``forward`` returns there, if its source is at hand."""

    def named(node: ast.expr | None, name: str) -> Iterator[tuple[str, str]]:
        if isinstance(node, ast.Name):
            yield name, node.id
        elif isinstance(node, ast.Tuple | ast.List) and not any(isinstance(each, ast.Starred) for each in node.elts):
            for at, part in enumerate(node.elts):
                yield from named(part, f"{name}.{at}".lstrip("."))

    with suppress(OSError, TypeError, SyntaxError, ValueError):
        source = model.code if isinstance(model, torch.jit.ScriptModule) else inspect.getsource(model.forward)
        [only] = [node for node in ast.walk(ast.parse(textwrap.dedent(source))) if isinstance(node, ast.Return)]
        return dict(named(only.value, ""))
    return {}


def no_actions(model: nn.Module, outputs: Outputs, run: Callable[[], Outputs]) -> set[str]:
    """The outputs whose names, or those of their variables or of the weights behind them, say a value or a spread.

    A graph whose weights can't be changed has an attribute ``weights_behind``, with their names for each output.
    """

    def is_named(weight: str, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(part) for pattern in patterns for part in weight.split("."))

    def changed(seed: int, *patterns: re.Pattern[str]) -> Outputs:
        weights = [part for name, part in model.named_parameters() if is_named(name, *patterns)]
        with same_draws(seed), other_weights(weights, lambda data: data + 0.01):
            return run()

    if len(outputs) == 1:
        return set()
    plain, *others = changed(0), changed(1), changed(0, _CRITIC, _SPREAD)
    variables, behind = variables_of(model), getattr(model, "weights_behind", {})

    def is_no_action(name: str) -> bool:
        is_drawn, is_moved = (differ([plain[name]], [other[name]]) for other in others)
        is_moved |= any(is_named(weight, _CRITIC, _SPREAD) for weight in behind.get(name, ()))
        names = (name.rpartition(".")[2], variables.get(name, ""))
        return any(map(_NO_ACTION.fullmatch, names)) or (is_moved and not is_drawn)

    return set(filter(is_no_action, outputs))


def always_positive(model: nn.Module, outputs: Outputs, run: Callable[[float], Outputs]) -> set[str]:
    """The outputs that are above 0, and stay so with weights that make every layer give -1.

    ``run`` gives the outputs for the observations times a factor. A graph's weights can't be changed, so others are
    tried too.
    """
    found = {name for name, part in outputs.items() if (part > 0).all()}
    with suppress(Exception):  # a model may reject such numbers
        for factor in (-1, 100, -100) if found else ():
            found -= {name for name, part in run(factor).items() if (part < 0).any()}
    with suppress(Exception), other_weights(model.parameters(), lambda data: torch.full_like(data, -(data.dim() < 2))):
        found -= {name for name, part in run(1).items() if (part <= 0).any()} if found else set()
    return found


def _within(part: Any) -> Any:
    return _within(part.base_dist) if isinstance(part, distributions.Independent) else part


def _as_tensor(part: Any, samples: bool) -> Tensor:
    part = _within(part)
    if isinstance(part, Tensor) or hasattr(part, "logits"):
        return part if isinstance(part, Tensor) else part.logits
    if samples:
        return part.sample()
    if not isinstance(part, distributions.TransformedDistribution):
        return part.mean
    return distributions.ComposeTransform(part.transforms)(_as_tensor(part.base_dist, samples))
