"""What the loop asks of whatever chooses the actions."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from evalkit.core.spaces import Array, Tree
from evalkit.policies.task import Task
from evalkit.tensors.global_rng import CPU

Memory = dict[str, Tree]
"""What a policy remembers. Each leaf has a row for each slot, and may be a NumPy array of any objects."""


class PolicyError(Exception):
    """A failure of ``act`` that says whose it is. The loop adds which episode that was."""


class Decision(NamedTuple):
    """A batch of actions, and the memory for the next step.

    Attributes:
        output: The numbers that the actions came from, if there are any.
        illegal: True for each row whose ``output`` named no action. None if that cannot happen.
    """

    action: Tree
    memory: Memory
    output: Tensor | None = None
    illegal: Tensor | None = None


class Policy:
    """Acts for many slots at once. The loop keeps each slot's memory, and never looks inside it.

    A row's action must depend on that row of the arguments alone.

    Attributes:
        assumptions: What the file did not say and the reader took for granted.
        warnings: Reasons to doubt the score.
        needs_mask: The environment must say which actions are legal.
        noise_size: How many uniform numbers ``act`` needs for each slot.
        scaling_unknown: Box outputs are taken as they are, though they may be meant for [-1, 1].
        runs_on_device: ``act`` takes a batch of any size as tensors on its device, and gives an ``output``.
        keeps_state: It is somebody's code that has been seen to remember things, and acts for one row after another.
        one_at_a_time: It has one state, which cannot be set aside, so it must finish an episode before the next.
        width: The most float32 numbers that a step holds for one row.
        is_user_module: It runs somebody else's module, which may do anything with its data.
        is_function: It hands each observation to somebody's Python code, to which its type may matter.
    """

    task: Task
    assumptions: list[str]
    warnings: list[str]
    needs_mask = scaling_unknown = runs_on_device = is_user_module = False
    keeps_state = one_at_a_time = is_function = False
    noise_size = width = 0
    compute_device = CPU

    def __init__(self, task: Task) -> None:
        self.task, self.assumptions, self.warnings = task, [], []

    def prepare(self, device: torch.device = CPU, most_rows: int = 2048) -> Self:
        """Get ready to act. ``most_rows`` is how many it will usually get at once, and changes speed alone.

        Raises:
            MisfitError: It cannot read the task's observations, or give its actions.
        """
        return self

    def noticed(self) -> set[str]:
        """Warnings that it has found cause for so far, in this process."""
        return set()

    def initial_memory(self, slots: int) -> Memory:
        """The memory of ``slots`` episodes at their start."""
        return {}

    def act(self, observation: Tree, memory: Memory, noise: Array | None = None, mask: Array | None = None) -> Decision:
        """Choose an action for each row. Call it under ``torch.no_grad``.

        Args:
            observation: A batch of NumPy arrays or of tensors; the actions come back as the same kind.
            noise: [batch, noise_size] uniform numbers, if ``noise_size`` is not 0.
            mask: [batch, choices], true where an action is legal.
        """
        raise NotImplementedError
