"""The ``evaluator.*`` settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from evalkit.core.registry import EVALUATORS


@dataclass(frozen=True)
class EvaluatorSettings:
    """Which question to ask of the policy."""

    # reward, curve, race, threshold, robustness, fitness, critic, or a plugin's.
    name: str = "reward"
    # A study asks its question of many runs, and gives a Sweep and not a Result.
    is_study: ClassVar[bool] = False
    # Whether gates, a baseline and episodes=auto apply to its runs.
    takes_gates: ClassVar[bool] = True
    # Whether it samples actions whatever ``deterministic`` says.
    samples_actions: ClassVar[bool] = False

    @classmethod
    def variant(cls, data: Mapping[str, Any]) -> type:
        return EVALUATORS[str(data.get("name", cls.name))].settings
