"""What the policy's and the critic's updates share."""

import math
from collections.abc import Callable
from time import perf_counter

from torch import Tensor
from torch.optim import Optimizer

from evalkit._util.errors import RunError

Logs = dict[str, float]


def finite(value: float, name: str) -> float:
    """``value``, unless it shows that training has diverged."""
    if not math.isfinite(value):
        raise RunError(f"training diverged: {name} is {value}. Lower the learning rate, or scale the rewards down.")
    return value


def descend(optimizer: Optimizer, loss_of: Callable[[], Tensor], steps: int, owner: str) -> tuple[float, Logs]:
    """Take optimiser steps on the whole batch. Gives the last step's loss, and the means over the steps."""
    started = perf_counter()
    losses = []
    for _ in range(steps):
        loss = loss_of()
        losses.append(finite(loss.item(), f"the {owner}'s loss"))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    logs = {"step/time": (perf_counter() - started) / steps}
    if steps > 1:  # a step's improvement shows in the next step's loss
        logs["step/loss_improvement"] = (losses[0] - losses[-1]) / (steps - 1)
    return losses[-1], logs
