"""Critics: where advantages come from."""

from typing import Any

import torch
from torch import Tensor, nn
from torchrl.objectives.value.functional import td0_advantage_estimate, vec_generalized_advantage_estimate

from evalkit.settings.train import LearnedSettings
from evalkit.training.experience import Experience
from evalkit.training.networks import run_episodes
from evalkit.training.optimizing import Logs, descend

# TorchRL's vectorised GAE gives zeros, or fails, when gamma * lambda is below its own cut-off of 1e-7.
_LEAST_DECAY = 1e-6


def gae(experience: Experience, values: Tensor, next_values: Tensor, gamma: float, lmbda: float) -> Tensor:
    """Generalised advantage estimates. ``next_values`` counts after a truncation or a cut, not a termination."""
    done = experience.at_last_steps(torch.ones_like(experience.terminated))
    terminated = experience.at_last_steps(experience.terminated)
    columns = [column[None, :, None] for column in (values, next_values, experience.reward, done, terminated)]
    if gamma * lmbda < _LEAST_DECAY:
        return td0_advantage_estimate(gamma, *columns).flatten()
    return vec_generalized_advantage_estimate(gamma, lmbda, *columns)[0].flatten()


class RewardToGo:
    """No parameters and no baseline. It knows nothing of the rewards that a truncation or a cut left out."""

    network: nn.Module | None = None
    optimizer: Any = None

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma

    def advantages(self, experience: Experience) -> Tensor:
        nothing = torch.zeros_like(experience.reward)
        return gae(experience, nothing, nothing, self.gamma, 1.0)

    def update(self, experience: Experience) -> Logs:
        return {}


class LearnedValue:
    """A value network, fitted to targets that are fixed before its first step on a batch."""

    def __init__(self, settings: LearnedSettings, gamma: float, network: nn.Module) -> None:
        self.settings = settings
        self.gamma = min(gamma, settings.max_gamma)
        self.network = network
        *hidden, weight, self._output_bias = network.parameters()
        groups = [{"params": hidden}, {"params": [weight, self._output_bias]}]
        self.optimizer = torch.optim.Adam(groups, settings.learning_rate)

    def advantages(self, experience: Experience) -> Tensor:
        return gae(experience, *self._values(experience), self.gamma, self.settings.gae_lambda)

    def targets(self, experience: Experience) -> Tensor:
        """V plus the advantage is the reward-to-go at lambda = 1, and r + gamma * V(next) at lambda = 0."""
        values, next_values = self._values(experience)
        return values + gae(experience, values, next_values, self.gamma, 0.0 if self.settings.target == "td" else 1.0)

    def update(self, experience: Experience) -> Logs:
        targets = self.targets(experience)

        def errors() -> Tensor:
            return run_episodes(self.network, experience.features, experience.lengths)[:, 0] - targets

        if self.settings.rescale:
            # Left to small steps, the hidden units saturate on their way to large returns, and V ends up constant.
            with torch.no_grad():
                self._output_bias.sub_(errors().mean())
            self.optimizer.param_groups[-1]["lr"] = self.settings.learning_rate * targets.std(correction=0).item()
        loss, logs = descend(self.optimizer, lambda: errors().square().mean(), self.settings.steps, "critic")
        return {"loss": loss, **logs}

    @torch.no_grad()
    def _values(self, experience: Experience) -> tuple[Tensor, Tensor]:
        """V before and after each step. Each final observation is read after its episode, as a GRU needs."""
        lengths, features = experience.lengths, experience.features
        episode = torch.repeat_interleave(lengths)
        rows = torch.arange(len(features), device=features.device) + episode
        extended = features.new_empty(len(features) + len(lengths), features.shape[1])
        extended[rows] = features
        extended[(lengths + 1).cumsum(0) - 1] = experience.final_features
        values = run_episodes(self.network, extended, lengths + 1)[:, 0]
        return values[rows], values[rows + 1]
