"""The policy updates that use Adam."""

from typing import Any, Protocol

import torch
from torch import Tensor

from evalkit.settings.train import PpoSettings, ReinforceSettings
from evalkit.training.distributions import ActionDistribution, StochasticPolicy
from evalkit.training.experience import Experience
from evalkit.training.optimizing import Logs, descend


class Algorithm(Protocol):
    """Updates the policy that it was made with."""

    optimizer: Any

    def update(self, experience: Experience, advantages: Tensor, old: ActionDistribution) -> Logs:
        """``old`` is the policy's distribution over the batch before the update."""


class Reinforce:
    """One step along the policy gradient (Williams, 1992)."""

    def __init__(self, settings: ReinforceSettings, policy: StochasticPolicy) -> None:
        self.policy = policy
        self.optimizer = torch.optim.Adam(policy.parameters(), settings.learning_rate)

    def update(self, experience: Experience, advantages: Tensor, old: ActionDistribution) -> Logs:
        def loss() -> Tensor:
            log_prob = self.policy(experience.features, experience.lengths).log_prob(experience.draws)
            return -(log_prob * advantages).mean()

        descend(self.optimizer, loss, 1, "policy")
        return {}


class Ppo:
    """Several steps on the clipped surrogate (Schulman et al., 2017)."""

    def __init__(self, settings: PpoSettings, policy: StochasticPolicy) -> None:
        self.settings = settings
        self.policy = policy
        self.optimizer = torch.optim.Adam(policy.parameters(), settings.learning_rate)

    def update(self, experience: Experience, advantages: Tensor, old: ActionDistribution) -> Logs:
        old_log_prob = old.log_prob(experience.draws)
        return descend(
            self.optimizer, lambda: self.loss(experience, advantages, old_log_prob), self.settings.steps, "policy"
        )[1]

    def loss(self, experience: Experience, advantages: Tensor, old_log_prob: Tensor) -> Tensor:
        """The clipped surrogate, negated."""
        log_prob = self.policy(experience.features, experience.lengths).log_prob(experience.draws)
        ratio = (log_prob - old_log_prob).exp()
        clipped = ratio.clamp(1 - self.settings.clip, 1 + self.settings.clip)
        return -torch.minimum(ratio * advantages, clipped * advantages).mean()
