"""Turns a function from one observation to one action, or an object with ``predict``, into a policy."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util import heartbeat
from evalkit.core.spaces import Tree, leaves, map_tree, unbatch
from evalkit.policies.network.heads import Direct, Gaussian, compose
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy, UserPolicy
from evalkit.policies.task import Task
from evalkit.settings.policy import Squash
from evalkit.tensors.global_rng import CPU


def protocol_of(predict: Callable[..., Any]) -> list[str]:
    """Which of the further arguments of Stable-Baselines3's ``predict`` this one takes."""
    more = list(inspect.signature(predict).parameters.values())[1:]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in more)
    return [name for name in ("state", "episode_start", "deterministic") if takes_any or name in (p.name for p in more)]


class _Caller:
    """Calls the policy. ``predict`` gets what Stable-Baselines3's protocol has, as far as it takes that."""

    def __init__(self, policy: Any, deterministic: bool) -> None:
        self.policy = policy
        self.is_called = callable(policy) and not isinstance(policy, nn.Module)
        self.wanted = () if self.is_called else tuple(protocol_of(policy.predict))
        self.deterministic, self.state, self.has_begun = deterministic, None, False

    def __call__(self, observation: Any) -> Any:
        if self.is_called:
            answer = self.policy(observation)
        else:
            starts = np.array([not self.has_begun])
            offered = {"state": self.state, "episode_start": starts, "deterministic": self.deterministic}
            answer = self.policy.predict(observation, **{name: offered[name] for name in self.wanted})
        is_pair = isinstance(answer, tuple) and len(answer) == 2 and ("state" in self.wanted or answer[1] is None)
        action, self.state = answer if is_pair else (answer, None)
        self.has_begun = "episode_start" in self.wanted
        return action


class _Function(nn.Module):
    """Hands over one observation, in the form of its space."""

    batch_sizes = (1,)

    def __init__(self, caller: _Caller, task: Task) -> None:
        super().__init__()
        self.caller = caller
        self.action_space = task.action_space

    def forward(self, observation: Tree) -> Tensor:
        numbers = self.numbers(map_tree(lambda values: values.cpu().numpy()[0], observation))
        return torch.from_numpy(numbers)[None]

    def numbers(self, observation: Any) -> np.ndarray:
        parts = map_tree(lambda _, part: _numbers(part), self.action_space, self.caller(observation))
        return parts if isinstance(parts, np.ndarray) else np.concatenate(list(leaves(parts)))


class _FunctionPolicy(NetworkPolicy):
    is_function = True
    network: _Function

    def prepare(self, device: torch.device = CPU, most_rows: int = 2048) -> Self:
        """The function takes and gives NumPy's arrays, so all around it stays on the CPU, at full precision."""
        return super().prepare(CPU, most_rows)

    def _run_rows(self, inputs: dict[str, Tree]) -> tuple[Tensor, ...]:
        """While the function keeps nothing and draws nothing, its rows need no tensors and no setting aside."""
        assert self.hidden
        if self.keeps_state or self.uses_global_rng:
            return super()._run_rows(inputs)
        observations = map_tree(lambda values: values.cpu().numpy(), inputs["features"])
        rows, act, has_changed = [], self.network.numbers, self.hidden.has_changed
        with self._users_turn(self.hidden):
            for observation in unbatch(observations):
                heartbeat.alive()
                rows.append(act(observation))
                if has_changed():
                    break
            else:
                return (self._tensor(np.stack(rows)),)
        return super()._run_rows(inputs)


def _numbers(part: Any) -> np.ndarray:
    return np.asarray(part.detach().cpu() if isinstance(part, Tensor) else part, np.float64).flatten()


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
    built = _FunctionPolicy(task, _Function(caller, task), head, encoder=nn.Identity(), is_user_module=True)
    built.source = UserPolicy(policy, make and (lambda: setattr(caller, "policy", make())), caller)
    return built
