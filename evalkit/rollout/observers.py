"""How anything else gets to see the steps that the loop takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from evalkit.core.spaces import Tree


@dataclass(frozen=True, slots=True)
class Transition:
    """One step of each playing slot. The loop reuses these arrays, so copy what you keep."""

    slot: np.ndarray
    index: np.ndarray  # the episode's
    env_seed: np.ndarray
    step: np.ndarray  # from 0 within the episode
    observation: "Tree"  # the one that was acted on
    output: Any  # the tensor that the policy's action came from, if it has one
    noise: np.ndarray | None  # what the policy sampled with
    mask: np.ndarray | None
    action: "Tree"
    reward: np.ndarray
    next_observation: "Tree"  # after an ending, the true final one
    terminated: np.ndarray
    truncated: np.ndarray  # by the environment or by the cap
    infos: list[dict[str, Any]] | None  # the entries that env.info_keys names


class Observer(Protocol):
    """Sees every step that counts towards an episode, and no other."""

    def observe(self, transition: Transition) -> None: ...


class ClosingObserver(Observer, Protocol):
    """An observer that may live in a worker."""

    def close(self) -> None:
        """Send what is left; the worker has finished."""


class WorkerObserver(NamedTuple):
    """An observer in every worker, with a line back to the caller.

    Attributes:
        make: Called in each worker as ``make(loaded_run, send)``. It must pickle, as must whatever is sent.
        receive: Called in the caller's process with each thing sent, in each worker's order.
        reads_final_observations: What messages call it, if it needs the observation on which an episode ends.
    """

    make: Callable[[Any, Callable[[Any], None]], ClosingObserver]
    receive: Callable[[Any], None]
    reads_final_observations: str = ""
