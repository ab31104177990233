"""Trust-region policy optimisation (Schulman et al., 2015)."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from evalkit.settings.train import TrpoSettings
from evalkit.training.distributions import ActionDistribution, StochasticPolicy
from evalkit.training.experience import Experience
from evalkit.training.optimizing import Logs, finite

NO_STEP = "TRPO found no step that lowers the loss within algo.max_kl, and left the policy as it was."

_RESIDUAL_TOLERANCE = 1e-10


def conjugate_gradient(times_matrix: Callable[[Tensor], Tensor], target: Tensor, iterations: int) -> Tensor:
    """An approximate x with A x = ``target``, for a positive definite A."""
    solution, residual, direction = torch.zeros_like(target), target, target
    squared = residual @ residual
    for _ in range(iterations):
        if squared < _RESIDUAL_TOLERANCE:
            break
        product = times_matrix(direction)
        length = squared / (direction @ product)
        solution, residual = solution + length * direction, residual - length * product
        previous, squared = squared, residual @ residual
        direction = residual + squared / previous * direction
    return solution


class Trpo:
    """One step on -mean(ratio * advantage), subject to mean KL(old || new) <= ``max_kl``.

    Args:
        notify: Told when no step is taken.
    """

    optimizer = None

    def __init__(self, settings: TrpoSettings, policy: StochasticPolicy, notify: Callable[[str], None]) -> None:
        self.settings = settings
        self.policy = policy
        self.notify = notify
        self.parameters = list(policy.parameters())

    def update(self, experience: Experience, advantages: Tensor, old: ActionDistribution) -> Logs:
        old_log_prob = old.log_prob(experience.draws)

        def loss_and_kl() -> tuple[Tensor, Tensor]:
            new = self.policy(experience.features, experience.lengths)
            ratio = (new.log_prob(experience.draws) - old_log_prob).exp()
            return -(ratio * advantages).mean(), old.kl_to(new).mean()

        cudnn_was_on, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False  # it has no second derivative
        try:
            loss, kl = loss_and_kl()
            initial = finite(loss.item(), "the policy's loss")
            direction, step_size = self._full_step(loss, kl)
        finally:
            torch.backends.cudnn.enabled = cudnn_was_on
        logs = {"step_size": step_size, "loss_initial": initial}
        return logs | self._search(step_size * direction, initial, loss_and_kl)

    def _full_step(self, loss: Tensor, kl: Tensor) -> tuple[Tensor, float]:
        """The natural gradient, and the multiple of it at which the KL's quadratic model reaches the bound."""
        gradient = _flat(torch.autograd.grad(loss, self.parameters, retain_graph=True))
        kl_gradient = _flat(torch.autograd.grad(kl, self.parameters, create_graph=True))

        def times_hessian(vector: Tensor) -> Tensor:
            product = torch.autograd.grad(kl_gradient @ vector, self.parameters, retain_graph=True)
            return _flat(product) + self.settings.damping * vector

        direction = conjugate_gradient(times_hessian, gradient, self.settings.iterations)
        # Rounding can make the curvature of a nearly flat direction negative.
        curvature = max(finite(float(direction @ times_hessian(direction)), "the KL's curvature"), 0.0)
        return direction, math.sqrt(2 * self.settings.max_kl / (curvature + 1e-8))

    @torch.no_grad()
    def _search(self, step: Tensor, initial: float, loss_and_kl: Callable[[], tuple[Tensor, Tensor]]) -> Logs:
        settings, start = self.settings, _flat(self.parameters)
        for backtracks in range(settings.tries):
            scale = settings.backtrack_ratio**backtracks
            self._assign(start - scale * step)
            loss, kl = map(float, loss_and_kl())
            if loss < initial and kl <= settings.max_kl:
                return {
                    "loss_final": loss,
                    "constraint_val_final": kl,
                    "num_backtracks": backtracks,
                    "step_scale": scale,
                }
        # A long try may overflow and a shorter one succeed, so only the last one's NaN is an error.
        logs = {
            "loss_final": finite(loss, "the policy's loss"),
            "constraint_val_final": finite(kl, "the KL divergence"),
        }
        if not (settings.accept_violation and loss < initial):
            self._assign(start)
            self.notify(NO_STEP)
        return logs

    def _assign(self, values: Tensor) -> None:
        parts = values.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
