"""The rule by which ``episodes=auto`` stops. It sees only whole rounds, so how they were played cannot matter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from evalkit.core.episodes import Episodes
from evalkit.results.gates.checks import Check, overall
from evalkit.results.gates.guarantee import is_guaranteed
from evalkit.settings.gate import DEFAULT_CI_WIDTH, GateSettings, in_return_units
from evalkit.stats import intervals
from evalkit.stats.planning import looks

Reason = Literal["decided", "narrow", "cap"]

_BECAUSE = {
    "decided": "the gate was decided",
    "narrow": "the mean's interval was as narrow as gate.ci_width asks",
    "cap": "gate.max_episodes, or the baseline's result, allows no more",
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
    def sequential(cls, gate: GateSettings, env: Mapping[str, Any], cap: int) -> Self:
        """The guaranteed test pays nothing for a look, so it looks more often."""
        is_free = any(is_guaranteed(gate, bar, env, is_sequential=True) for bar in gate.bars())
        return cls(gate, looks(gate.min_episodes, cap, 1.25 if is_free else 2))

    @property
    def confidence(self) -> float:
        """The level of each look's intervals: the error rate is split evenly, so that all hold at once."""
        return intervals.corrected(len(self.looks))

    def reason_to_stop(self, episodes: Episodes, checks: list[Check]) -> Reason | None:
        """Why the run ends at this look, or None if it goes on. ``checks`` are at this rule's confidence."""
        if checks and overall(self.gate, checks) != "inconclusive":
            return "decided"
        width = DEFAULT_CI_WIDTH if self.gate.ci_width is None and not checks else self.gate.ci_width
        if width is not None:
            mean = intervals.mean(episodes.returns)
            if mean.high - mean.low <= in_return_units(width, mean.value):
                return "narrow"
        return "cap" if len(episodes) >= self.looks[-1] else None

    def account(self, reason: Reason, episodes: int) -> dict[str, Any]:
        """Where and why a run stopped, for its result."""
        look = f"look {self.looks.index(episodes) + 1} of {len(self.looks)}"
        sentence = f"Stopped after {episodes:,} episodes, at {look}: {_BECAUSE[reason]}."
        return {"looks": self.looks, "stopped": reason, "sentence": sentence}
