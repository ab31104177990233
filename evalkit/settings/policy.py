"""The ``policy.*`` settings."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from evalkit.settings.env import require_wrappers
from evalkit.settings.marks import Mark
from evalkit.settings.parsing import require

Activation = Literal["relu", "tanh", "elu", "leaky_relu", "gelu", "silu", "selu", "mish", "sigmoid", "softplus", "none"]
Squash = Literal["tanh", "tanh_unscaled", "clip", "clip_scale", "beta", "none"]
ReturnHead = Literal["c51", "quantiles"]


@dataclass(frozen=True)
class PolicySettings:
    """Which policy to play, and whatever its file cannot tell. What is not set is as the file says."""

    # A checkpoint, random, demo, module:factory or hf://owner/repo/file. A glob or a folder is a sweep. Required.
    path: Annotated[str | None, Mark.PATH | Mark.CODE] = None
    # What tables and figures call the agent. None: the {method} of a pattern, or the part of the path that differs.
    name: Annotated[str | None, Mark.NO_NUMBER] = field(default=None, kw_only=True)
    # For a file on the Hub, the commit to fetch. None: the one that the address stands for as the command starts.
    commit: Annotated[str | None, Mark.NO_NUMBER] = field(default=None, kw_only=True)
    # The activation between hidden layers, with torch's default arguments.
    activation: Annotated[Activation | None, Mark.RECORDABLE] = None
    # From network output to Box action. tanh: then scaled to the bounds; tanh_unscaled: then clipped to them; clip: to
    # the bounds; clip_scale: to [-1, 1], then scaled; beta: the mean of a Beta, scaled; none: as it is.
    squash: Annotated[Squash | None, Mark.RECORDABLE] = None
    # What a Q-network gives for each action, if not one value: logits over evenly spaced atoms, or quantiles.
    head: Annotated[ReturnHead | None, Mark.RECORDABLE] = field(default=None, kw_only=True)
    # Which network acts when the file holds several, its layers in order (fc1+act+fc2), or a whole model's output.
    key: Annotated[str | None, Mark.RECORDABLE] = None
    # Observation statistics. A file: a VecNormalize pickle, or JSON, NumPy, torch, pickle or safetensors with mean, var
    # or std, and perhaps eps and clip; mean.npy takes the var.npy or std.npy beside it. none: raw observations. online:
    # estimated afresh in each episode, as by Gymnasium's NormalizeObservation, and clipped to ±10, which gives an
    # approximate score.
    normalizer: Annotated[str | None, Mark.PATH | Mark.RECORDABLE] = None
    # Normalised observations are clipped to plus or minus this; inf doesn't clip. None: the file's, or else inf.
    normalizer_clip: Annotated[float | None, Mark.RECORDABLE] = field(default=None, kw_only=True)
    # What is added to a saved variance before its root is taken, or to a saved standard deviation. None: the file's, or
    # else 1e-8.
    normalizer_eps: Annotated[float | None, Mark.RECORDABLE] = field(default=None, kw_only=True)
    # A state dict to load into the module that module:factory returns.
    weights: Annotated[str | None, Mark.PATH] = None
    # Arguments of module:factory.
    kwargs: Annotated[dict[str, Any], Mark.ARGUMENTS] = field(default_factory=dict)
    # Allow loading to run code from the file.
    trust: Annotated[bool, Mark.NO_NUMBER] = False
    # Like env.wrappers, but the policy's own: the task, the score and the pairing are taken beneath them.
    wrappers: Annotated[list[dict[str, Any]] | None, Mark.ARGUMENTS | Mark.CODE] = None

    def __post_init__(self) -> None:
        require_wrappers(self.wrappers, "policy.wrappers")
        is_hash = self.commit is None or re.fullmatch("[0-9a-f]{40}", self.commit)
        require(is_hash, "policy.commit", "the 40 hex digits of a commit", self.commit)
        clip, eps = self.normalizer_clip, self.normalizer_eps
        require(clip is None or clip > 0, "policy.normalizer_clip", "above 0", clip)
        require(eps is None or 0 <= eps < math.inf, "policy.normalizer_eps", "finite, and 0 or more", eps)
