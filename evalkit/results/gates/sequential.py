"""The rule by which ``episodes=auto`` stops. It sees only whole rounds, so how they were played cannot matter."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from evalkit.results.gates.check import Check
from evalkit.results.gates.checks import overall
from evalkit.settings.gate import DEFAULT_CI_WIDTH, GateSettings, as_number
from evalkit.stats import intervals
from evalkit.stats.planning import looks

Reason = Literal["decided", "narrow", "cap", "same"]

_BECAUSE = {
    "decided": "the gate was decided",
    "narrow": "the mean's interval was as narrow as gate.ci_width asks",
    "cap": "gate.max_episodes, or the baseline's result, allows no more",
    "same": "they all had the same moves",
}


@dataclass(frozen=True)
class StoppingRule:
    """When to look at the episodes, and whether to go on. A fixed number of episodes is a rule with one look.

    Attributes:
        looks: The episode counts at which the gate is judged, in ascending order and fixed before any is played.
    """

    gate: GateSettings
    looks: list[int]

    @classmethod
    def sequential(cls, gate: GateSettings, cap: int, is_guaranteed: bool, starts: int = 1) -> Self:
        """The guaranteed test pays nothing for a look, so it looks more often.

        The first rows of ``env.starts`` are no sample of them, so each look waits for a whole pass.
        """
        sizes = looks(gate.min_episodes, cap, 1.25 if is_guaranteed else 2)
        return cls(gate, sorted({min(-(-size // starts) * starts, cap // starts * starts or cap) for size in sizes}))

    @property
    def confidence(self) -> float:
        """The level of each look's intervals: the error rate is split evenly, so that all hold at once."""
        return intervals.corrected(len(self.looks))

    def reason_to_stop(self, values: np.ndarray, checks: list[Check]) -> Reason | None:
        """Why the run ends at this look, or None if it goes on. ``values`` are of the metric that ranks."""
        if checks and overall(self.gate, checks) != "inconclusive":
            return "decided"
        width = DEFAULT_CI_WIDTH if self.gate.ci_width is None and not checks else self.gate.ci_width
        if width is not None:
            mean = intervals.mean(values)
            if mean.high - mean.low <= as_number(width, mean.value):
                return "narrow"
        return "cap" if len(values) >= self.looks[-1] else None

    def account(self, reason: Reason, episodes: int) -> dict[str, Any]:
        """Where and why a run stopped, for its result."""
        look = f"look {self.looks.index(episodes) + 1} of {len(self.looks)}"
        sentence = f"Stopped after {episodes:,} episodes, at {look}: {_BECAUSE[reason]}."
        return {"looks": self.looks, "stopped": reason, "sentence": sentence}
