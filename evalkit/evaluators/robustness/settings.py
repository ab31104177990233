"""The settings of the robustness evaluator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from evalkit.settings.env import require_level
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.parsing import require

MAX_LEVELS = 100
DEFAULT_LEVELS: dict[str, Sequence[float]] = {
    "observation_noise": (0.01, 0.03, 0.1, 0.3, 1.0),
    "action_noise": (0.1, 0.2, 0.4, 0.8),
    "action_delay": (1, 2, 4, 8),
    "sticky_actions": (0.1, 0.25, 0.5, 0.75),
}
DEFAULT_FACTORS = (0.5, 0.75, 1.5, 2.0)


@dataclass(frozen=True)
class RobustnessSettings(EvaluatorSettings):
    """How much return is lost at each level of each ``env.perturb`` setting?

    Only the named ones are played. With none named, all are, at the default levels and factors.
    """

    name: str = "robustness"
    # Up to 100 levels of env.perturb.observation_noise. With none named: 0.01, 0.03, 0.1, 0.3, 1.
    observation_noise: list[float] = field(default_factory=list)
    # Levels of env.perturb.action_noise. With none named: 0.1, 0.2, 0.4, 0.8.
    action_noise: list[float] = field(default_factory=list)
    # Levels of env.perturb.action_delay. With none named: 1, 2, 4, 8.
    action_delay: list[int] = field(default_factory=list)
    # Levels of env.perturb.sticky_actions. With none named: 0.1, 0.25, 0.5, 0.75.
    sticky_actions: list[float] = field(default_factory=list)
    # The factors to try for each parameter. With none named: 0.5, 0.75, 1.5 and 2 for each of the task's usual ones.
    physics: dict[str, list[float]] = field(default_factory=dict)
    # The mean return that the policy should keep. None: the environment's own threshold, if it has one.
    reward_threshold: float | None = None
    is_study: ClassVar[bool] = True
    takes_gates: ClassVar[bool] = False

    def __post_init__(self) -> None:
        finite = self.reward_threshold is None or math.isfinite(self.reward_threshold)
        require(finite, "evaluator.reward_threshold", "finite", self.reward_threshold)
        for name, levels in self.levels().items():
            counted = f"the number of levels in evaluator.{name}"
            require(1 <= len(levels) <= MAX_LEVELS, counted, f"from 1 to {MAX_LEVELS}", len(levels))
            for level in levels:
                require_level(name.partition(".")[0], level, f"each of evaluator.{name}")

    def levels(self) -> dict[str, Sequence[float]]:
        """The levels that were given, by their setting's name under ``env.perturb``."""
        named = {name: getattr(self, name) for name in DEFAULT_LEVELS if getattr(self, name)}
        return named | {f"physics.{name}": factors for name, factors in self.physics.items()}
