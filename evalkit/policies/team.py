"""The policy of a game of several agents: each role's own, with those that share one batched together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from evalkit._util.errors import describe_exception
from evalkit.core import counter_rng
from evalkit.core.spaces import Array, Tree, empty_batch, leaves, map_tree, put_rows, take_rows
from evalkit.policies.policy import Decision, Memory, Policy, PolicyError
from evalkit.policies.random import random_policy
from evalkit.policies.task import Task


class Squad(NamedTuple):
    """The roles that one prepared policy plays.

    Attributes:
        name: What messages call it.
        entry: The entry of an observation that it reads, if not the whole.
        is_joint: It acts for all its roles at once, with an axis for them, and has the first one's memory.
    """

    name: str
    policy: Policy
    roles: list[str]
    entry: str | None = None
    is_joint: bool = False


class Team(Policy):
    """Each role has a memory and a stream of noise to itself. Its memory starts afresh with each game.

    An observation has, for each role, its "observation", perhaps a "mask", and its "turn": 1 on its first of a game,
    and 0 while it is not to move. Its action then means nothing.
    """

    def __init__(self, task: Task, squads: Sequence[Squad]) -> None:
        super().__init__(task)
        self.squads, policies = squads, [squad.policy for squad in squads]
        self.noise_size = int(any(policy.noise_size for policy in policies))
        self.one_at_a_time = any(policy.one_at_a_time for policy in policies)
        self.keeps_state = any(policy.keeps_state for policy in policies)
        self.compute_device = policies[0].compute_device
        self._streams = {role: counter_rng.stream_keys(role) for squad in squads for role in squad.roles}

    def at_random(self) -> "Team":
        """With a random policy in each squad's place."""
        tasks = [(squad, squad.policy.task) for squad in self.squads]
        return Team(self.task, [squad._replace(policy=random_policy(task).prepare()) for squad, task in tasks])

    def noticed(self) -> set[str]:
        return {warning for squad in self.squads for warning in squad.policy.noticed()}

    def initial_memory(self, slots: int) -> Memory:
        return {role: squad.policy.initial_memory(slots) for squad in self.squads for role in squad.roles}

    def act(self, observation: Tree, memory: Memory, noise: Array | None = None, mask: Array | None = None) -> Decision:
        action = empty_batch(self.task.action_space, len(next(leaves(observation))))
        memory = map_tree(lambda part: part.clone() if isinstance(part, torch.Tensor) else part.copy(), memory)
        for squad in self.squads:
            moving = {role: rows for role in squad.roles if len(rows := observation[role]["turn"].nonzero()[0])}
            if not moving:
                continue
            if squad.is_joint:
                self._act_jointly(squad, observation, memory, noise, action)
                continue
            decision, start = self._decide(squad, moving, observation, memory, noise), 0
            for role, rows in moving.items():
                own = slice(start, start := start + len(rows))
                put_rows(action[role], rows, take_rows(decision.action, own))
                put_rows(memory[role], rows, take_rows(decision.memory, own))
        return Decision(action, memory)

    def _act_jointly(self, squad: Squad, observation: Tree, memory: Memory, noise: Any, action: Tree) -> None:
        seen = map_tree(lambda *parts: np.stack(parts, 1), *(observation[role] for role in squad.roles))
        turns, first = seen["turn"], squad.roles[0]
        if (turns != turns[:, :1]).any():
            raise PolicyError(f"{squad.name} acts for {', '.join(squad.roles)} at once, and they do not move together")
        seen |= {"turn": turns[:, 0]} | ({"mask": seen["mask"].reshape(len(turns), -1)} if "mask" in seen else {})
        rows = turns[:, 0].nonzero()[0]
        decision = self._decide(squad, {first: rows}, {first: seen}, memory, noise)
        put_rows(memory[first], rows, decision.memory)
        for at, role in enumerate(squad.roles):
            put_rows(action[role], rows, take_rows(decision.action, (slice(None), at)))

    def _decide(
        self, squad: Squad, moving: dict[str, np.ndarray], observation: Tree, memory: Memory, noise: Any
    ) -> Any:
        policy, who = squad.policy, f"{squad.name}, playing {' or '.join(moving)},"
        seen, kept = (
            _joined([take_rows(tree[role], moving[role]) for role in moving]) for tree in (observation, memory)
        )
        if kept and len(starting := (seen["turn"] == 1).nonzero()[0]):
            put_rows(kept, starting, policy.initial_memory(len(starting)))
        if policy.noise_size:
            # One number holds 52 bits of the episode's stream. What a role draws from it depends on no other role.
            bits = (noise[:, 0] * 2**52).astype(np.int64)
            keys = np.concatenate([counter_rng.scramble(bits[moving[role]] ^ self._streams[role]) for role in moving])
            noise = counter_rng.uniform(keys, np.zeros_like(keys), policy.noise_size)
        own = seen["observation"] if squad.entry is None else seen["observation"][squad.entry]
        try:
            decision = policy.act(own, kept, noise if policy.noise_size else None, seen.get("mask"))
        except (Exception, SystemExit) as error:
            raise PolicyError(f"{who} raised {describe_exception(error)}") from error
        if decision.output is not None and decision.output.isnan().any():  # argmax would hide it
            raise PolicyError(f"{who} gave an output that was NaN")
        if decision.output is not None and decision.illegal is not None and decision.illegal.any():
            given = decision.output[decision.illegal][0].tolist()
            raise PolicyError(f"{who} gave the action {given}, which is not in {policy.task.action_space}")
        return decision


def _joined(trees: Sequence[Tree]) -> Tree:
    def join(*parts: Any) -> Any:
        return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)

    return trees[0] if len(trees) == 1 else map_tree(join, *trees)
