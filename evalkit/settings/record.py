"""The ``record.*`` settings."""

from dataclasses import dataclass
from typing import Literal

from evalkit.settings.parsing import require


@dataclass(frozen=True)
class RecordSettings:
    """What to keep besides the episodes' totals."""

    # Write every step to a file of this kind.
    steps: Literal["csv", "jsonl", "parquet", "tensorboard"] | None = None
    # Replay these episodes into videos. A number means the first so many.
    video: Literal["worst", "best", "all"] | int | None = None
    video_format: Literal["mp4", "gif"] = "mp4"

    def __post_init__(self) -> None:
        valid = not isinstance(self.video, int) or self.video >= 1
        require(valid, "record.video", "worst, best, all or a number of episodes, at least 1", self.video)

    @property
    def is_on(self) -> bool:
        """Whether anything is recorded."""
        return self.steps is not None or self.video is not None
