"""What an executor does."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from evalkit.rollout.plan import Plan
from evalkit.settings.run import RunSettings

if TYPE_CHECKING:
    from evalkit.execution.loaded import LoadedRun
    from evalkit.execution.parallelism import Parallelism
    from evalkit.execution.worker_task import Message

Play = Callable[[Plan, Callable[["Message"], None]], "Parallelism"]
"""Plays every episode of a plan, handing over each message as it comes. It leaves no work running, however it ends."""


class Executor(ExitStack):
    """What it starts ends with its ``with`` block."""

    @abstractmethod
    def own_device(self, name: str) -> str:
        """Where this process loads a policy that is to play on the device ``name``."""

    @abstractmethod
    def require_device(self, name: str) -> object:
        """Raise InputError if nothing can be played on that device."""

    @abstractmethod
    def prepare(self, run: "LoadedRun", device: str, observers: Sequence[Callable[..., Any]]) -> Play:
        """``observers`` make one for each worker. Raises InputError if the run cannot be played here."""

    @abstractmethod
    def map(
        self, work: Callable[..., Any], items: Sequence[Any], like: RunSettings, receive: Callable[..., None]
    ) -> None:
        """Call ``work(item, workers)`` for each item, side by side, and ``receive(item, outcome)`` here as each ends.

        They share ``like``'s device and workers. The outcome of one that kills its process is a RunError.
        """
