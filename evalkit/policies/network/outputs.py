"""What a whole model returns: tensors and distributions, however nested, and which of them are no action."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, distributions, nn

from evalkit.core.spaces import Tree, leaves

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


def likeliest_first(model: nn.Module, outputs: Outputs, run: Callable[[], Outputs]) -> Outputs:
    """The outputs, with those last whose names, or those of the weights behind them, say a value or a spread."""

    def changed(weights: re.Pattern[str] | None, seed: int) -> Outputs:
        named = model.named_parameters() if weights else ()
        kept = [(part, part.data) for name, part in named if any(map(weights.fullmatch, name.split(".")))]  # type: ignore[union-attr]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            try:
                for part, data in kept:
                    part.data = data + 0.01
                return run()
            finally:
                for part, data in kept:
                    part.data = data

    if len(outputs) == 1:
        return outputs
    plain, *others = (changed(*each) for each in ((None, 0), (None, 1), (_CRITIC, 0), (_SPREAD, 0)))

    def is_no_action(name: str) -> bool:
        is_drawn, is_value, is_spread = (not torch.allclose(plain[name], other[name], 0, 0, True) for other in others)
        return bool(_NO_ACTION.fullmatch(name.rpartition(".")[2])) or (not is_drawn and (is_value or is_spread))

    return {name: outputs[name] for name in sorted(outputs, key=is_no_action)}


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
