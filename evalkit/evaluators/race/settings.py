"""The settings of ``evaluator=race``."""

import math
from dataclasses import dataclass
from itertools import pairwise

from evalkit.evaluators.curve.settings import CurveSettings
from evalkit.settings.parsing import require

_SHARES, _FEWEST_EPISODES = (0.1, 0.25, 0.5), 5


@dataclass(frozen=True)
class RaceSettings(CurveSettings):
    """Which of many checkpoints is best?"""

    name: str = "race"
    # After how many episodes the worse half drops out. None: after a tenth, a quarter and half of them, from 5 up.
    rounds: list[int] | None = None

    def __post_init__(self) -> None:
        rises = all(earlier < later for earlier, later in pairwise([0, *(self.rounds or [])]))
        require(rises, "evaluator.rounds", "rising counts of episodes, such as [10,25,50]", self.rounds)

    def counts(self, episodes: int) -> list[int]:
        """How many episodes those still in have played by the end of each round."""
        usual = [max(_FEWEST_EPISODES, math.ceil(share * episodes)) for share in _SHARES]
        return sorted({min(count, episodes) for count in (usual if self.rounds is None else self.rounds)} | {episodes})
