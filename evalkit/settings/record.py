"""The ``record.*`` settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecordSettings:
    """What to keep besides the episodes' totals."""

    steps: str | None = None
    video: int | str | None = None

    @property
    def is_on(self) -> bool:
        """Whether anything is recorded."""
        return self.steps is not None or self.video is not None
