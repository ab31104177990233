"""Q-tables over discrete states, as arrays or as dicts. Each becomes a list of every state's best action."""

import math
import re
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.heads import Direct, choice_counts
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import MisfitError, Task

States = list[range]
"""The values that each number of an observation may have."""


class _Lookup(nn.Module):
    """Numbers the states row by row, and looks the action up. A state that is not listed gets ``otherwise``."""

    firsts: Tensor
    strides: Tensor
    numbers: Tensor
    actions: Tensor

    def __init__(self, states: States, numbers: np.ndarray, actions: np.ndarray, otherwise: int) -> None:
        super().__init__()
        order, self.otherwise = numbers.argsort(), otherwise
        self.register_buffer("firsts", torch.tensor([values.start for values in states]))
        self.register_buffer("strides", torch.tensor(_strides(states)))
        self.register_buffer("numbers", torch.from_numpy(numbers[order]))
        self.register_buffer("actions", torch.from_numpy(actions[order]))

    def forward(self, observation: Tree) -> Tensor:
        state = torch.cat([part.reshape(len(part), -1).long() for part in leaves(observation)], 1)
        number = ((state - self.firsts) * self.strides).sum(1)
        at = torch.searchsorted(self.numbers, number).clamp(max=len(self.numbers) - 1)
        return torch.where(self.numbers[at] == number, self.actions[at], self.otherwise)[:, None].float()


def states_of(space: Space) -> States | None:
    """None unless the observations can be counted, and come in one order."""
    states: States = []
    for leaf in leaves(space):
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            pairs = zip(np.ravel(leaf.start).tolist(), choice_counts(leaf), strict=True)
            states += [range(first, first + count) for first, count in pairs]
        elif isinstance(leaf, spaces.MultiBinary):
            states += [range(2)] * spaces.flatdim(leaf)
        elif isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.integer) and leaf.is_bounded():
            states += [range(int(low), int(high) + 1) for low, high in zip(leaf.low.flat, leaf.high.flat, strict=True)]
        else:
            return None
    is_countable = math.prod(values.stop - values.start for values in states) < 2**62
    return states if is_countable and not isinstance(space, spaces.Dict) else None


def table_policy(table: Any, states: States, task: Task) -> NetworkPolicy:
    """Raises MisfitError unless it is a table for these states and the task's actions."""
    space: Any = task.action_space
    count, total = int(space.n), math.prod(map(len, states))
    if isinstance(table, dict):
        numbers, rows = _dict_rows(table, states, task)
    else:
        numbers, rows = np.arange(table.size), _array_rows(table, states, task)
    if np.isnan(rows).any():
        raise InputError("the table holds NaN, so it has no best action", "Check the training that wrote it.")
    if rows.ndim == 1 and not np.isin(rows, range(count)).all():
        raise MisfitError.between(task, "the same", "one number for each state, which is no action")
    best = rows.astype(np.int64) if rows.ndim == 1 else rows.argmax(1)
    network = _Lookup(states, numbers[: len(best)], best + int(space.start), int(space.start))
    policy = NetworkPolicy(task, network, Direct(space), encoder=nn.Identity())
    meaning = "each state's number is its action" if rows.ndim == 1 else "the first of a state's best actions is played"
    policy.assumptions.append(meaning)
    if isinstance(table, dict):
        policy.assumptions.append(f"the table has {len(best):,} of {total:,} states, and whatever it lacks counts as 0")
    return policy


def _strides(states: States) -> list[int]:
    return [math.prod(map(len, states[at + 1 :])) for at in range(len(states))]


def _array_rows(table: np.ndarray, states: States, task: Task) -> np.ndarray:
    shape, count = tuple(map(len, states)), spaces.flatdim(task.action_space)
    if table.shape == (*shape, count):
        return table.reshape(-1, count)
    if table.shape == shape:
        return table.ravel()
    if table.shape == (count, *shape) and len(shape) == 1:
        return table.T
    raise MisfitError.between(
        task,
        f"{' x '.join(map(str, table.shape[:-1] or table.shape))} states",
        f"{table.shape[-1]} discrete" if table.ndim > 1 else "one number each",
    )


def _dict_rows(table: dict[Any, Any], states: States, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """It maps a state to values, to a dict of them or to its action, or maps a state and an action to the value."""
    count, strides = spaces.flatdim(task.action_space), _strides(states)
    rows: dict[int, Any] = defaultdict(lambda: np.zeros(count))
    try:
        for key, value in table.items():
            state, after = (parts := _numbers_in(key))[: len(states)], parts[len(states) :]
            number = sum(
                values.index(part) * stride for part, values, stride in zip(state, states, strides, strict=True)
            )
            if after or isinstance(value, dict):
                for action, each in [(tuple(after), value)] if after else value.items():
                    [chosen] = _numbers_in(action)
                    rows[number][range(count).index(chosen)] = each
            else:
                rows[number] = np.array(value, np.float64).reshape(() if np.size(value) == 1 else count)
        return np.array(list(rows), np.int64), np.stack(list(rows.values()))
    except (TypeError, ValueError) as error:
        raise MisfitError.between(task, f"keys such as {str(key)[:40]}", f"values such as {str(value)[:40]}") from error


def _numbers_in(key: Any) -> list[int]:
    if isinstance(key, tuple):
        return [number for part in key for number in _numbers_in(part)]
    if isinstance(key, str):
        words = re.split(r"[\s,|()\[\]]+", key.replace("True", "1").replace("False", "0"))
        return [int(word) for word in words if word]
    if key != int(key):
        raise ValueError("no whole number")
    return [int(key)]
