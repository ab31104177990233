"""The ``gate.*`` settings, and those of ``episodes=auto``."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GateSettings:
    """What a run must show to exit 0."""

    min_return: float | None = None
