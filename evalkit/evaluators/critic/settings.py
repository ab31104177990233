"""The settings of ``evaluator=critic``."""

from dataclasses import dataclass
from typing import ClassVar

from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.parsing import require


@dataclass(frozen=True)
class CriticSettings(EvaluatorSettings):
    """Can the checkpoint's value function be believed?"""

    name: str = "critic"
    # Rows of the calibration table, each with about as many steps. Equal values share a row, so there may be fewer.
    bins: int = 10
    takes_gates: ClassVar[bool] = False
    samples_actions: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require(1 <= self.bins <= 100, "evaluator.bins", "from 1 to 100", self.bins)
