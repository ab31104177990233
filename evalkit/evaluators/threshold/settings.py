"""The settings of ``evaluator=threshold``."""

import math
from dataclasses import dataclass

from evalkit._util.errors import InputError
from evalkit.evaluators.curve.settings import CurveSettings
from evalkit.settings.parsing import require


@dataclass(frozen=True)
class ThresholdSettings(CurveSettings):
    """How soon did the return reach a threshold? The best checkpoint is the first that does."""

    name: str = "threshold"
    # The mean return to reach, or the mean of what rank_by names. Required.
    reward_threshold: float | None = None

    def __post_init__(self) -> None:
        if self.reward_threshold is None:
            raise InputError(
                "evaluator=threshold needs evaluator.reward_threshold",
                "Give the mean return to reach, such as:",
                ["evaluator.reward_threshold=475"],
            )
        require(math.isfinite(self.reward_threshold), "evaluator.reward_threshold", "finite", self.reward_threshold)
