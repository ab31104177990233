"""Q-values from a network that gives a distribution of returns for each action."""

import torch
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.settings.policy import ReturnHead

# With fewer outputs for each action than this, the network is rather one for another environment.
FEWEST_POINTS = 5
MEANINGS: dict[ReturnHead, str] = {"c51": "evenly spaced atoms in rising order", "quantiles": "quantiles"}


class ExpectedReturn(nn.Module):
    """Reads [actions, points] in a row: logits over ``atoms``, or quantiles if there are none.

    Args:
        dueling: One more set of points follows, which is the state's share.
        from_logits: Otherwise the points are probabilities already.
    """

    atoms: Tensor | None

    def __init__(self, points: int, atoms: Tensor | None, dueling: bool = False, from_logits: bool = True) -> None:
        super().__init__()
        self.points, self.dueling, self.from_logits = points, dueling, from_logits
        self.register_buffer("atoms", None if atoms is None else atoms.detach().float().flatten())

    def forward(self, output: Tensor) -> Tensor:
        output = output.unflatten(1, (-1, self.points))
        if self.dueling:
            output = output[:, :-1] - output[:, :-1].mean(1, keepdim=True) + output[:, -1:]
        if self.atoms is None:
            return output.mean(2)
        return ((output.softmax(2) if self.from_logits else output) * self.atoms).sum(2)


def atoms_for(head: ReturnHead | None, points: int) -> Tensor | None:
    """Stand-ins for atoms that were not saved. Where evenly spaced ones begin and end cannot change the best action."""
    return torch.linspace(-1, 1, points) if head == "c51" else None


def needless_head(head: ReturnHead) -> InputError:
    """The refusal of ``policy.head`` for a network with no distribution of returns."""
    message = f"policy.head={head} needs several outputs for each discrete action, and this policy has none such"
    return InputError(message, "Leave it out:", ["policy.head=null"])
