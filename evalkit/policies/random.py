"""The policy that ignores what it sees."""

from gymnasium import spaces
from torch import Tensor, nn

from evalkit.core.spaces import Tree, leaves
from evalkit.policies.network.heads import Uniform, compose, usual_head
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import Task


class _Zeros(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, observation: Tree) -> Tensor:
        first = next(leaves(observation))
        return first.new_zeros(len(first), self.width).float()


def random_policy(task: Task) -> NetworkPolicy:
    """Uniformly random actions, whatever ``deterministic`` says."""
    parts = [Uniform(leaf) if isinstance(leaf, spaces.Box) else usual_head(leaf) for leaf in leaves(task.action_space)]
    head = compose(task.action_space, parts)
    head.always_samples = True
    return NetworkPolicy(task, _Zeros(head.width), head, encoder=nn.Identity())
