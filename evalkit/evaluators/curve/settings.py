"""The settings of ``evaluator=curve``."""

from dataclasses import dataclass
from typing import ClassVar

from evalkit.settings.evaluator import EvaluatorSettings


@dataclass(frozen=True)
class CurveSettings(EvaluatorSettings):
    """How did the return grow, and which checkpoint is best?"""

    name: str = "curve"
    # Copy the best checkpoint and its side files into best/ in out, in a subfolder for each run if there are several. A
    # repeat replaces the copy, but moves it to best-1 and so on if its original was deleted or rewritten.
    keep_best: bool = False
    is_study: ClassVar[bool] = True
    takes_gates: ClassVar[bool] = False
