"""Turns a user's own TorchRL actor into a policy."""

from typing import Any

import torch
from gymnasium import spaces
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import InteractionType, TensorDictModuleBase, set_interaction_type
from torch import Tensor, nn

from evalkit._util.errors import describe_exception
from evalkit.core.spaces import Tree, leaves, map_tree
from evalkit.policies.network.heads import Direct, Gaussian, Head, compose, usual_head
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy, UserPolicy
from evalkit.policies.network.recurrent import Recurrent
from evalkit.policies.state.hidden import HiddenState
from evalkit.policies.task import MisfitError, Task, sample_observations
from evalkit.settings.policy import Squash
from evalkit.tensors.tensordicts import Key, action_keys, key_list, observation_keys, write_tree


class _Actor(Recurrent):
    """Calls the actor on a TensorDict. Memory is a "has started" flag, then whatever the actor writes under "next"."""

    def __init__(self, actor: TensorDictModuleBase, task: Task, one_hot: bool) -> None:
        super().__init__()
        self.actor = actor
        self.observation_keys = observation_keys(task.observation_space)
        self.action_keys = key_list(action_keys(task.action_space))
        for group, name in (key for key in actor.in_keys if isinstance(key, tuple) and len(key) == 2):
            # An actor for a group of agents has its entries under that group's name.
            if name == "observation" and (group, "action") in actor.out_keys:
                self.observation_keys, self.action_keys = Key(group, name), [(group, "action")]
        self.classes = int(task.observation_space.n) if one_hot else 0  # type: ignore[attr-defined]
        self.interaction = InteractionType.DETERMINISTIC if task.deterministic else InteractionType.RANDOM
        self.state_shapes: dict[Any, torch.Size] = {}
        with torch.no_grad(), HiddenState(actor, actor).lent():
            first = self.call(_ActorFeatures()(sample_observations(task.observation_space, 2)), torch.zeros(2, 1))
        self.sample_actions = [first[key].reshape(2, -1) for key in self.action_keys]
        carried = first.get("next", TensorDict())
        self.state_shapes = {key: value.shape[1:] for key, value in carried.items(True, True)}

    def initial_memory(self) -> Tensor:
        return torch.zeros(1 + sum(shape.numel() for shape in self.state_shapes.values()))

    def call(self, observation: Tree, memory: Tensor) -> TensorDictBase:
        started, *states = memory.split([1, *(shape.numel() for shape in self.state_shapes.values())], dim=1)
        inputs = TensorDict({"is_init": started == 0}, batch_size=[len(memory)])
        for (key, shape), state in zip(self.state_shapes.items(), states, strict=True):
            inputs[key] = state.reshape(-1, *shape)
        if self.classes:
            observation = nn.functional.one_hot(observation, self.classes).float()
        write_tree(inputs, self.observation_keys, observation)
        if isinstance(observation, dict) and "state" in observation:  # the actor may know it by the env's own name
            inputs["state"] = observation["state"]
        with set_interaction_type(self.interaction):
            return self.actor(inputs)

    def forward(self, inputs: Tree, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs, rows = self.call(inputs, memory), len(memory)
        action = torch.cat([outputs[key].reshape(rows, -1).float() for key in self.action_keys], 1)
        states = [outputs["next"][key].reshape(rows, -1).float() for key in self.state_shapes]
        return action, torch.cat([memory.new_ones(rows, 1), *states], 1)


class _ActorFeatures(nn.Module):
    """Observations as they are, but in float32, which is what TorchRL's DoubleToFloat would make of them."""

    def forward(self, observation: Tree) -> Tree:
        return map_tree(lambda values: values.float() if values.is_floating_point() else values, observation)


def actor_policy(
    actor: TensorDictModuleBase, task: Task, squash: Squash | None, normalizer: nn.Module | None = None
) -> NetworkPolicy:
    """A policy that runs ``actor`` in eval mode, under TorchRL's deterministic or random exploration type."""
    require_bounds(task, squash)
    network = _connect(actor.eval(), task)
    parts = [_head(*pair, squash) for pair in zip(leaves(task.action_space), network.sample_actions, strict=True)]
    head = compose(task.action_space, parts)
    policy = NetworkPolicy(task, network, head, encoder=_ActorFeatures(), normalizer=normalizer, is_user_module=True)
    policy.source = UserPolicy(actor)
    if squash is None and any(isinstance(part, Gaussian) for part in parts):
        policy.assumptions.append("the actor's action is clipped to the bounds (policy.squash changes that)")
    return policy


def _connect(actor: TensorDictModuleBase, task: Task) -> _Actor:
    failures = []
    # TorchRL's own environments one-hot encode a Discrete observation unless told otherwise.
    for one_hot in (True, False) if isinstance(task.observation_space, spaces.Discrete) else (False,):
        try:
            return _Actor(actor, task, one_hot)
        except Exception as error:
            failures.append(describe_exception(error).splitlines()[0])
    offered = key_list(observation_keys(task.observation_space))
    raise MisfitError(f"  it reads {actor.in_keys} and fails on the environment's {offered}: {failures[0]}")


def _head(space: spaces.Space, action: Tensor, squash: Squash | None) -> Head:
    usual = usual_head(space, squash or "clip")
    if isinstance(space, spaces.MultiBinary) or (action.shape[1] != usual.width and not isinstance(space, spaces.Box)):
        return Direct(space)
    usual.noise_size = 0  # a one-hot action has been chosen already
    return usual
