"""The distribution that an action head samples from, in a form that can be differentiated."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, distributions, nn

from evalkit.core.spaces import leaves
from evalkit.policies.network import heads
from evalkit.settings.policy import Squash
from evalkit.settings.train import NetworkSettings
from evalkit.training.networks import make_network, run_episodes


class ActionDistribution:
    """Independent parts, whose log probabilities, entropies and divergences add up. Each has one row a step."""

    def __init__(self, parts: list[distributions.Distribution]) -> None:
        self.parts = parts

    def log_prob(self, draws: Sequence[Tensor]) -> Tensor:
        """Of what ``StochasticPolicy.draws`` gives."""
        return _total([part.log_prob(draw) for part, draw in zip(self.parts, draws, strict=True)])

    def entropy(self) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl_to(self, other: "ActionDistribution") -> Tensor:
        """KL(self || other)."""
        return _total([distributions.kl_divergence(*pair) for pair in zip(self.parts, other.parts, strict=True)])


class StochasticPolicy(nn.Module):
    """A network and, for Box actions, a spread that doesn't depend on the observation.

    A Box action's Gaussian is taken before it is squashed, so squashing counts as a part of the environment.
    """

    def __init__(self, settings: NetworkSettings, inputs: int, space: Space) -> None:
        super().__init__()
        boxes = [leaf for leaf in leaves(space) if isinstance(leaf, spaces.Box)]
        self.space = space
        self.squash: Squash = "clip_scale" if all(box.is_bounded() for box in boxes) else "clip"
        log_std = torch.full((sum(map(spaces.flatdim, boxes)),), math.log(settings.initial_std))
        self.log_std = nn.Parameter(log_std) if boxes else None
        self.network = make_network(settings, inputs, self.head().width)

    def head(self) -> heads.Head:
        """The head that acts on the CPU with the spread as it is now."""
        return heads.usual_head(self.space, self.squash, None if self.log_std is None else self.log_std.cpu())

    def forward(self, features: Tensor, lengths: Tensor) -> ActionDistribution:
        """The distribution at each step; the arguments are as for ``run_episodes``."""
        return ActionDistribution(list(self._parts(run_episodes(self.network, features, lengths))))

    def draws(self, output: Tensor, noise: Tensor) -> list[Tensor]:
        """What each part of the distribution drew when the head was given ``output`` and ``noise``."""
        head = self.head()
        parts: list[Any] = list(head.parts) if isinstance(head, heads.Composite) else [head]
        outputs = output.split_with_sizes([part.width for part in parts], 1)
        noises = noise.split_with_sizes([part.noise_size for part in parts], 1)
        drawn: list[Tensor] = []
        for part, own_output, own_noise in zip(parts, outputs, noises, strict=True):
            if isinstance(part, heads.Gaussian):
                drawn.append(part.draw(own_output, own_noise).detach())
                continue
            action = part(own_output, own_noise, None).reshape(len(output), -1)
            drawn += (action.long() - part.start).unbind(1) if isinstance(part, heads.Categorical) else [action.float()]
        return drawn

    def _parts(self, output: Tensor) -> Iterator[distributions.Distribution]:
        # Unvalidated, so that a NaN reaches the loss, where it is reported.
        used_log_stds = 0
        for leaf in leaves(self.space):
            own, output = output[:, : spaces.flatdim(leaf)], output[:, spaces.flatdim(leaf) :]
            if isinstance(leaf, spaces.Box):
                assert self.log_std is not None
                log_std = self.log_std[used_log_stds : used_log_stds + own.shape[1]]
                used_log_stds += len(log_std)
                yield distributions.Normal(own, log_std.exp(), validate_args=False)
            elif isinstance(leaf, spaces.MultiBinary):
                yield distributions.Bernoulli(logits=own, validate_args=False)
            else:
                for logits in own.split_with_sizes(heads.choice_counts(leaf), 1):
                    yield distributions.Categorical(logits=logits, validate_args=False)


def _total(terms: list[Tensor]) -> Tensor:
    return torch.column_stack(terms).sum(1)
