"""The ``executor.*`` settings."""

from dataclasses import dataclass, field
from typing import Literal

from evalkit._util.errors import InputError
from evalkit.settings.parsing import require


@dataclass(frozen=True)
class ExecutorSettings:
    """Which machines play the episodes. It never changes a number."""

    # This machine's processes, or Ray tasks, which need the ray extra.
    name: Literal["local", "ray"] = "local"
    # The Ray cluster to join: host:port, or "auto" on one of its nodes. None: start one on this machine.
    address: str | None = None
    # The GPUs that each task asks Ray for when the device is cuda. With 0.25, four tasks share one.
    gpus: float = 1.0
    # Further files and folders to send along, such as data that the environment opens.
    files: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(0 < self.gpus <= 1, "executor.gpus", "above 0 and at most 1", self.gpus)
        if self.name != "ray" and (self.address is not None or self.gpus != 1 or self.files):
            raise InputError("executor.address, .gpus and .files apply only to Ray", retry_with=["executor=ray"])
