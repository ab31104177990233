"""The ``record.*`` settings."""

from dataclasses import dataclass
from typing import Literal

from evalkit.settings.parsing import require


@dataclass(frozen=True)
class RecordSettings:
    """What to keep besides the episodes' totals."""

    # Write every step to steps.csv, .jsonl, .parquet or .tfevents in out. The last two need the parquet or the
    # tensorboard extra.
    steps: Literal["csv", "jsonl", "parquet", "tensorboard"] | None = None
    # Replay these episodes into videos/seed-N.mp4 in out, with the video extra. A number means the first so many. Among
    # equal returns, worst and best take the first.
    video: Literal["worst", "best", "all"] | int | None = None
    # mp4 is H.264, which browsers play, at the environment's render_fps divided by env.frame_skip. A gif is many times
    # larger, and is slowed to 50 frames a second if it would be faster.
    video_format: Literal["mp4", "gif"] = "mp4"

    def __post_init__(self) -> None:
        valid = not isinstance(self.video, int) or self.video >= 1
        require(valid, "record.video", "worst, best, all or a number of episodes, at least 1", self.video)

    @property
    def is_on(self) -> bool:
        """Whether anything is recorded."""
        return self.steps is not None or self.video is not None
