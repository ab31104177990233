"""A library's agent as data: which tensors normalise, which layers run in what order, and how it acts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gymnasium.spaces import Space
from torch import Tensor

from evalkit._util.errors import InputError
from evalkit.settings.policy import Squash

OPEN_ACTIVATION = "?"


class Layers(NamedTuple):
    """The numbered layers under ``name``, or the one layer that has that name. If there are none, it does nothing.

    Attributes:
        activation: After each linear layer, by the library's name for it. ``OPEN_ACTIVATION`` if nothing tells it.
        last: After the last linear layer instead, if not None.
        norm_first: A LayerNorm or BatchNorm comes before the activation, and not after it.
        widths: Of the linear layers, if a config tells them; a width of -1 is any.
    """

    name: str
    activation: str = "none"
    last: str | None = None
    norm_first: bool = False
    norm_eps: float = 1e-5
    widths: Sequence[int] | None = None


class Memory(NamedTuple):
    """The GRU or LSTM of this name, if there is one."""

    name: str


class Branches(NamedTuple):
    """Several ways from one input. An empty one gives the input itself; only beside that may another have a memory."""

    ways: Sequence[Sequence["Stage"]]
    join: Literal["concatenate", "mean"] = "concatenate"


Stage = Layers | Memory | Branches | Callable[[Tensor], Tensor]


class Scaling(NamedTuple):
    """``clip((x - mean) / scale)``. ``name`` is what the library calls it."""

    name: str
    mean: Any
    scale: Any
    clip: float = math.inf


@dataclass(frozen=True)
class Actions:
    """From the last stage to the action.

    Attributes:
        squash: For a Box. None if nothing tells it.
        bounds: What the squash clips or stretches to, if not the environment's bounds. Those always clip last.
        limit: It is also clipped to plus or minus this.
        halves: The output for a Box is the means and then the spreads. None: if it is that wide.
        squashes_if_halves: The squashes that such an output may be meant for, if the file doesn't tell which.
        std: The standard deviation, if it is the same for any observation.
        to_std: From the output's second half to the standard deviation.
        sampled_squash: Where samples are squashed otherwise than the most likely action.
        are_logits: Discrete actions are drawn from the softmax of the output.
    """

    squash: Squash | None = "clip"
    bounds: tuple[Any, Any] | None = None
    limit: float = math.inf
    halves: bool | None = False
    squashes_if_halves: tuple[Squash, ...] = ()
    std: Tensor | None = None
    to_std: Callable[[Tensor], Tensor] | None = None
    sampled_squash: Squash | None = None
    are_logits: bool = True


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """All that the builder needs beside the tensors.

    Attributes:
        idle: Matches the start of the names of the tensors that play no part, besides those of critics and targets.
        input_clip: Observations are clipped to plus or minus this before anything else.
        byte_scale: Observations of type uint8 are first divided by this.
        keys: Which parts of a Dict observation are read, in order. None: that is unknown.
        config: The side file that told what the checkpoint doesn't.
        box_assumptions: Those that only concern Box actions, and lapse if the user chooses a squash.
    """

    format: str
    stages: Sequence[Stage]
    actions: Actions = Actions()
    scaling: Scaling | None = None
    idle: str = "$"
    input_clip: float = math.inf
    byte_scale: float = 1.0
    keys: Sequence[str] | None = None
    config: Path | None = None
    assumptions: Sequence[str] = ()
    box_assumptions: Sequence[str] = ()
    env: dict[str, Any] = field(default_factory=dict)
    refused_env: dict[str, InputError] = field(default_factory=dict)
    step: Any = None
    observation_space: Space | None = None
    action_space: Space | None = None
