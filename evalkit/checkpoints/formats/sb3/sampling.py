"""The action noise of SAC and of gSDE (Raffin et al. 2021, "Smooth Exploration for Robotic Reinforcement Learning")."""

from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit.core.spaces import Array, Tree
from evalkit.policies.network.heads import Gaussian, standard_normal
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.policy import Decision, Memory
from evalkit.settings.policy import Squash

_LOG_STD_RANGE = (-20.0, 2.0)
_EXPLN_EPSILON = 1e-6


class ClampedExp(nn.Module):
    """SAC's standard deviation, from its logarithm."""

    def forward(self, log_std: Tensor) -> Tensor:
        return log_std.clamp(*_LOG_STD_RANGE).exp()


class StateDependentNoise(Gaussian):
    """Reads the means and then the last hidden layer. The noise is that layer times a random matrix.

    Args:
        log_std: [hidden, actions], or [hidden, 1] if the actions share it.
    """

    std: Tensor

    def __init__(self, space: Space, squash: Squash, log_std: Tensor, use_expln: bool) -> None:
        super().__init__(space, squash)
        std = log_std.exp()
        if use_expln:
            std = torch.where(log_std > 0, (log_std + _EXPLN_EPSILON).log1p() + 1, std)
        self.register_buffer("std", std.expand(-1, self.size).T.contiguous())
        self.width = self.size + len(log_std)
        self.noise_size = self.std.numel()

    def draw(self, output: Tensor, noise: Tensor | None) -> Tensor:
        assert noise is not None
        matrix = standard_normal(noise).to(output.dtype).reshape(-1, *self.std.shape) * self.std
        # Summed by hand, because a batched matrix product rounds differently at different batch sizes.
        return output[:, : self.size] + (matrix * output[:, None, self.size :]).sum(2)


class HeldNoisePolicy(NetworkPolicy):
    """Keeps each slot's noise for ``period`` steps, as gSDE keeps its matrix. None: for the whole episode."""

    def __init__(self, *args: Any, period: int | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.period = period

    def initial_memory(self, slots: int) -> Memory:
        dtype = torch.float32 if self.compute_device.type == "mps" else torch.float64
        held = torch.zeros(slots, 1 + self.noise_size, dtype=dtype, device=self.compute_device)
        return {**super().initial_memory(slots), "noise": held}

    def act(self, observation: Tree, memory: Memory, noise: Array | None = None, mask: Array | None = None) -> Decision:
        age, held = memory["noise"][:, :1], memory["noise"][:, 1:]
        held = torch.where(age == 0, self._tensor(noise), held)
        age = (age + 1) % self.period if self.period else age + 1
        return super().act(observation, {**memory, "noise": torch.cat([age, held], 1)}, held, mask)
