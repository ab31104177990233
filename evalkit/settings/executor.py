"""The ``executor.*`` settings."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ExecutorSettings:
    """Which machines play the episodes. It never changes a number."""

    name: Literal["local"] = "local"
