"""Turns a function from one observation to one action, or an object with ``predict``, into a policy."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.heads import Direct, Gaussian, compose
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy, UserPolicy
from evalkit.policies.task import Task
from evalkit.settings.policy import Squash


class _Caller:
    """Calls the policy. ``predict`` gets what Stable-Baselines3's protocol has, as far as it takes that."""

    def __init__(self, policy: Any, deterministic: bool) -> None:
        self.policy = policy
        self.wanted = (
            None
            if callable(policy) and not isinstance(policy, nn.Module)
            else inspect.signature(policy.predict).parameters.keys()
        )
        self.deterministic, self.state, self.has_begun = deterministic, None, False

    def __call__(self, observation: Any) -> Any:
        if self.wanted is None:
            return self.policy(observation)
        offered = {
            "state": self.state,
            "episode_start": np.array([not self.has_begun]),
            "deterministic": self.deterministic,
        }
        answer = self.policy.predict(
            observation, **{name: offered[name] for name in [*self.wanted][1:] if name in offered}
        )
        self.has_begun = "episode_start" in self.wanted
        is_pair = isinstance(answer, tuple) and len(answer) == 2 and ("state" in self.wanted or answer[1] is None)
        action, self.state = answer if is_pair else (answer, None)
        return action


class _Function(nn.Module):
    """Hands over an observation as the environment has it."""

    batch_sizes = (1,)

    def __init__(self, caller: _Caller, task: Task) -> None:
        super().__init__()
        self.caller = caller
        self.action_space = task.action_space

    def forward(self, observation: Tree) -> Tensor:
        action = self.caller(map_tree(lambda values: values.cpu().numpy()[0], observation))
        parts = map_tree(lambda _, part: np.ravel(np.asarray(part, np.float64)), self.action_space, action)
        return torch.from_numpy(np.concatenate(list(leaves(parts))))[None].to(next(leaves(observation)).device)


def function_policy(
    policy: Any, task: Task, squash: Squash | None, make: Callable[[], Any] | None = None
) -> NetworkPolicy:
    """It is called for each slot in turn. ``make`` gives another like it."""
    require_bounds(task, squash)
    parts = [
        Gaussian(leaf, squash) if squash and isinstance(leaf, spaces.Box) else Direct(leaf)
        for leaf in leaves(task.action_space)
    ]
    caller, head = _Caller(policy, task.deterministic), compose(task.action_space, parts)
    built = NetworkPolicy(task, _Function(caller, task), head, encoder=nn.Identity(), is_user_module=True)
    built.source = UserPolicy(policy, make and (lambda: setattr(caller, "policy", make())))
    return built
