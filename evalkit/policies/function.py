"""Turns a plain function from one observation to one action into a policy."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import Notice
from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.heads import Direct, Gaussian, compose
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import Task, sample_observations
from evalkit.settings.policy import Squash

_KEEPS_STATE = Notice(
    "policy_state",
    "The policy object changes when it is called, and all episodes take turns calling it. If it remembers earlier "
    "steps, the score is wrong. Put the memory into an RNN, GRU or LSTM layer, or a recurrent TorchRL actor.",
)


class _Function(nn.Module):
    """Calls the function with an observation as the environment has it."""

    batch_sizes = (1,)

    def __init__(self, function: Any, task: Task) -> None:
        super().__init__()
        self.function = function
        self.action_space = task.action_space

    def forward(self, observation: Tree) -> Tensor:
        action = self.function(map_tree(lambda values: values.cpu().numpy()[0], observation))
        parts = map_tree(lambda _, part: np.ravel(np.asarray(part, np.float64)), self.action_space, action)
        return torch.from_numpy(np.concatenate(list(leaves(parts))))[None]


def function_policy(function: Any, task: Task, squash: Squash | None) -> NetworkPolicy:
    """A policy that calls ``function(observation)`` for each slot in turn. The function must keep no state."""
    require_bounds(task, squash)
    parts = [
        Gaussian(leaf, squash) if squash and isinstance(leaf, spaces.Box) else Direct(leaf)
        for leaf in leaves(task.action_space)
    ]
    network = _Function(function, task)
    policy = NetworkPolicy(task, network, compose(task.action_space, parts), encoder=nn.Identity(), is_user_module=True)
    before = _attributes(function)
    with suppress(Exception), torch.no_grad():  # prepare reports a function that fails
        network(sample_observations(task.observation_space, 1))
    if _attributes(function) != before:
        policy.warnings.append(_KEEPS_STATE)
    return policy


def _attributes(function: Any) -> str:
    return repr(getattr(getattr(function, "__self__", function), "__dict__", None))
