"""The settings of the evaluators that read a training run's checkpoints."""

import math
from dataclasses import dataclass
from typing import ClassVar

from evalkit.errors import InputError
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.parsing import require


@dataclass(frozen=True)
class CurveSettings(EvaluatorSettings):
    """How did the return grow, and which checkpoint is best?"""

    name: str = "curve"
    # Copy the best checkpoint and its side files into the output folder.
    keep_best: bool = False
    is_study: ClassVar[bool] = True
    takes_gates: ClassVar[bool] = False


@dataclass(frozen=True)
class ThresholdSettings(CurveSettings):
    """How soon did the return reach a threshold? The best checkpoint is the first that does."""

    name: str = "threshold"
    # The mean return to reach. Required.
    reward_threshold: float | None = None

    def __post_init__(self) -> None:
        if self.reward_threshold is None:
            raise InputError(
                "evaluator=threshold needs evaluator.reward_threshold",
                "Give the mean return to reach, such as:",
                ["evaluator.reward_threshold=475"],
            )
        require(math.isfinite(self.reward_threshold), "evaluator.reward_threshold", "finite", self.reward_threshold)
