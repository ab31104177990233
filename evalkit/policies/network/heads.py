"""Action heads: from a network's output to the action that the environment takes.

A head draws no random numbers. To sample, it is handed uniform noise, which the loop derives from the episode's seed.
"""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.settings.policy import Squash

BETA_MEANING = "alpha and beta are 1 + softplus of the outputs, and the Beta is stretched over the bounds"


def torch_dtype(space: Space) -> torch.dtype:
    """The torch type of a leaf space's values."""
    return torch.from_numpy(np.zeros(0, space.dtype)).dtype


def choice_counts(space: Space) -> list[int]:
    """How many choices each component of a Discrete or MultiDiscrete space has."""
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()  # type: ignore[attr-defined]


def standard_normal(noise: Tensor) -> Tensor:
    """Uniform noise as normal noise."""
    if noise.device.type == "mps":  # Metal has no ndtri
        return torch.special.ndtri(noise.cpu()).to(noise.device)
    return torch.special.ndtri(noise)


class Head(nn.Module):
    """Maps ``output`` [batch, width] to a batch of actions.

    Attributes:
        width: How many outputs it reads.
        noise_size: How many uniform numbers one sampled action takes; 0 if the head has no distribution.
        always_samples: It has no most likely action.
    """

    always_samples = False

    def __init__(self, space: Space, width: int, noise_size: int) -> None:
        super().__init__()
        self.space = space
        self.width = width
        self.noise_size = noise_size

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tree:
        """The most likely action, or with ``noise`` in (0, 1) a sampled one. ``mask`` is true for legal choices."""
        raise NotImplementedError

    def illegal(self, output: Tensor) -> Tensor | None:
        """Which rows of ``output`` are no action at all; None for a head that makes one of any output."""
        return None


class _LeafHead(Head):
    def __init__(self, space: Space, width: int, noise_size: int) -> None:
        super().__init__(space, width, noise_size)
        self.action_dtype = torch_dtype(space)
        self.action_shape = space.shape or ()

    def _as_action(self, values: Tensor) -> Tensor:
        if self.action_dtype == torch.float64 and values.device.type == "mps":  # Metal has no float64
            values = values.cpu()
        typed = values if values.dtype == self.action_dtype else values.to(self.action_dtype)
        return typed if typed.shape[1:] == self.action_shape else typed.reshape(-1, *self.action_shape)


class Categorical(_LeafHead):
    """Logits over the choices of a Discrete space, or of each component of a MultiDiscrete one in turn."""

    start: Tensor

    def __init__(self, space: Space) -> None:
        self.counts = choice_counts(space)
        super().__init__(space, sum(self.counts), len(self.counts))
        self.register_buffer("start", torch.tensor(np.ravel(space.start)), persistent=False)  # type: ignore[attr-defined]
        self._starts_at_zero = not self.start.any()

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        if mask is not None:
            output = output.masked_fill(~mask, -torch.inf)
        parts = output.split_with_sizes(self.counts, dim=1) if len(self.counts) > 1 else [output]
        if noise is None:
            choices = [part.max(1).indices for part in parts]  # the first of equals, like argmax, and faster
        else:
            choices = [self._sample(part, noise[:, i : i + 1]) for i, part in enumerate(parts)]
        chosen = choices[0] if len(choices) == 1 else torch.stack(choices, 1)
        return self._as_action(chosen if self._starts_at_zero else chosen + self.start)

    def _probabilities(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def _sample(self, output: Tensor, noise: Tensor) -> Tensor:
        cumulative = self._probabilities(output.to(noise.dtype)).cumsum(1)
        # Scaling by the total keeps rounding from ever selecting a last choice that is masked.
        return (cumulative < noise * cumulative[:, -1:]).sum(1)


class EpsilonGreedy(Categorical):
    """Q-values. Sampling takes a uniformly random legal action with probability ``epsilon``."""

    def __init__(self, space: Space, epsilon: float = 0.0) -> None:
        super().__init__(space)
        self.epsilon = epsilon
        if not epsilon:
            self.noise_size = 0

    def _probabilities(self, output: Tensor) -> Tensor:
        legal = (output > -torch.inf).to(output.dtype)
        best = torch.zeros_like(output).scatter_(1, output.argmax(1, keepdim=True), 1.0)
        return (1 - self.epsilon) * best + self.epsilon * legal / legal.sum(1, keepdim=True)


class Bernoulli(_LeafHead):
    """One logit for each bit of a MultiBinary space. Its mask has two entries a bit: may be 0, may be 1."""

    def __init__(self, space: Space) -> None:
        super().__init__(space, spaces.flatdim(space), spaces.flatdim(space))

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        bits = output > (0.0 if noise is None else noise.log() - (1 - noise).log())
        if mask is not None:
            bits = (bits | ~mask[:, 0::2]) & mask[:, 1::2]
        return self._as_action(bits)


class Gaussian(_LeafHead):
    """Box actions: a mean, noise around it when sampling, then ``squash`` (see PolicySettings.squash).

    Args:
        log_std: The spread when it doesn't depend on the observation. An ``nn.Parameter`` stays trainable.
        std_in_output: The output is the means followed by their standard deviations.
            With neither, the policy is deterministic.
    """

    low: Tensor
    high: Tensor

    def __init__(
        self, space: Space, squash: Squash, log_std: Tensor | None = None, std_in_output: bool = False
    ) -> None:
        assert isinstance(space, spaces.Box)
        if squash == "beta":
            raise InputError("policy.squash=beta needs a network that gives an alpha and a beta for each action")
        self.size = spaces.flatdim(space)
        samples = std_in_output or log_std is not None
        super().__init__(space, self.size * (2 if std_in_output else 1), self.size if samples else 0)
        self.squash = squash
        self.log_std = (
            log_std if log_std is None or isinstance(log_std, nn.Parameter) else nn.Parameter(log_std.float())
        )
        self.register_buffer("low", torch.tensor(space.low.ravel(), dtype=torch.float32), persistent=False)
        self.register_buffer("high", torch.tensor(space.high.ravel(), dtype=torch.float32), persistent=False)

    def draw(self, output: Tensor, noise: Tensor | None) -> Tensor:
        """The action before squashing."""
        mean = output if self.width == self.size else output[:, : self.size]
        if noise is None:
            return mean
        std = output[:, self.size :] if self.log_std is None else self.log_std.exp().reshape(-1)
        return mean + std * standard_normal(noise).to(mean.dtype)

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        action = self.draw(output, noise)
        if self.squash == "clip":
            action = action.clamp(self.low, self.high)
        elif self.squash == "tanh_unscaled":
            action = action.tanh().clamp(self.low, self.high)
        elif self.squash != "none":
            unit = action.tanh() if self.squash == "tanh" else action.clamp(-1, 1)
            action = self.low + 0.5 * (unit + 1) * (self.high - self.low)
        return self._as_action(action if self.action_dtype.is_floating_point else action.round())


class Beta(Gaussian):
    """Box actions from all alphas and then all betas, each ``1 + softplus(output)``: its mean, scaled to the bounds."""

    def __init__(self, space: Space) -> None:
        super().__init__(space, "clip_scale")
        self.width, self.noise_size = 2 * self.size, self.size

    def draw(self, output: Tensor, noise: Tensor | None) -> Tensor:
        # In float64, rounding that depends on a row's place in the batch is lost on the way back to float32.
        wide = output if output.device.type == "mps" else output.double()
        alpha, beta = (1 + nn.functional.softplus(wide)).chunk(2, dim=1)
        if noise is None:
            return ((alpha - beta) / (alpha + beta)).float()
        from scipy.special import betaincinv

        drawn = betaincinv(*(part.detach().cpu().numpy() for part in (alpha, beta, noise)))
        return torch.from_numpy(2 * drawn - 1).float().to(output.device)


class Direct(_LeafHead):
    """The output is the action itself, such as the index that a model's own argmax chose."""

    first: Tensor
    count: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__(space, int(np.prod(space.shape or ())), 0)
        counts = choice_counts(space) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else [2]
        self.register_buffer("first", torch.tensor(np.ravel(getattr(space, "start", 0))), persistent=False)
        self.register_buffer("count", torch.tensor(counts), persistent=False)

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        return self._as_action(output)

    def illegal(self, output: Tensor) -> Tensor | None:
        if isinstance(self.space, spaces.Box):
            return None if self.action_dtype.is_floating_point else (output % 1 != 0).any(1)
        choice = output - self.first
        return ((choice < 0) | (choice >= self.count) | (choice != choice.floor())).any(1)


class Uniform(_LeafHead):
    """A random Box action whatever the output: uniform if bounded, else exponential or normal, as in Gymnasium."""

    always_samples = True
    low: Tensor
    high: Tensor

    def __init__(self, space: Space) -> None:
        assert isinstance(space, spaces.Box)
        super().__init__(space, 0, spaces.flatdim(space))
        self.register_buffer("low", torch.tensor(space.low.ravel(), dtype=torch.float32), persistent=False)
        self.register_buffer("high", torch.tensor(space.high.ravel(), dtype=torch.float32), persistent=False)

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tensor:
        assert noise is not None
        if not self.action_dtype.is_floating_point:
            return self._as_action((self.low + noise * (self.high + 1 - self.low)).floor())
        below, above = self.low.isfinite(), self.high.isfinite()
        one_sided = torch.where(below, self.low - noise.log(), self.high + noise.log())
        unbounded = torch.where(below | above, one_sided, standard_normal(noise))
        return self._as_action(torch.where(below & above, self.low + noise * (self.high - self.low), unbounded))


class Composite(Head):
    """Dict or Tuple actions: one head for each leaf of the space, reading consecutive stretches of the output."""

    def __init__(self, space: Space, parts: Sequence[Head]) -> None:
        super().__init__(space, sum(part.width for part in parts), sum(part.noise_size for part in parts))
        self.parts = nn.ModuleList(parts)
        self.widths = [part.width for part in parts]
        self.noise_sizes = [part.noise_size for part in parts]

    def forward(self, output: Tensor, noise: Tensor | None, mask: Tensor | None) -> Tree:
        outputs = output.split_with_sizes(self.widths, dim=1)
        noises = [None] * len(outputs) if noise is None else noise.split_with_sizes(self.noise_sizes, dim=1)
        actions = (
            part(own_output, own_noise if size else None, None)
            for part, own_output, own_noise, size in zip(self.parts, outputs, noises, self.noise_sizes, strict=True)
        )
        return map_tree(lambda _: next(actions), self.space)

    def illegal(self, output: Tensor) -> Tensor | None:
        outputs = output.split_with_sizes(self.widths, dim=1)
        checked = [part.illegal(own) for part, own in zip(self.parts, outputs, strict=True)]  # type: ignore[operator]
        found = [rows for rows in checked if rows is not None]
        return torch.stack(found).any(0) if found else None


def compose(space: Space, parts: Sequence[Head]) -> Head:
    """The head for ``space``, given one for each of its leaves."""
    return Composite(space, parts) if isinstance(space, spaces.Dict | spaces.Tuple) else parts[0]


def usual_head(space: Space, squash: Squash = "clip", log_std: Tensor | None = None) -> Head:
    """The head that reads logits for discrete actions and means for Box ones. ``log_std`` covers each Box in turn."""
    box_sizes = [spaces.flatdim(leaf) for leaf in leaves(space) if isinstance(leaf, spaces.Box)]
    log_stds = iter([] if log_std is None else log_std.detach().expand(sum(box_sizes)).split(box_sizes))

    def leaf_head(leaf: Space) -> Head:
        if isinstance(leaf, spaces.Box):
            return Beta(leaf) if squash == "beta" else Gaussian(leaf, squash, next(log_stds, None))
        return Bernoulli(leaf) if isinstance(leaf, spaces.MultiBinary) else Categorical(leaf)

    return compose(space, [leaf_head(leaf) for leaf in leaves(space)])
