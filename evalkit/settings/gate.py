"""The ``gate.*`` settings, and those of ``episodes=auto``."""

import math
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evalkit._util.errors import Notice
from evalkit.settings.parsing import require

MAX_EPISODES = 1_000_000
DEFAULT_CI_WIDTH = "5%"

_OF_AUTO = ("min_episodes", "max_episodes", "ci_width")
_PERCENTAGE = re.compile(r"(\d+\.?\d*|\.\d+) *%")


class Bar(NamedTuple):
    """What one gate setting asks of the mean of one metric.

    Attributes:
        direction: 1 if the mean must be at least ``level``, and -1 if at most.
        against_baseline: ``level`` is how far the mean may be on the wrong side of the baseline's.
    """

    setting: str
    metric: str
    direction: Literal[1, -1]
    level: float | str
    against_baseline: bool = False


@dataclass(frozen=True)
class GateSettings:
    """What a run must show to exit 0, and when ``episodes=auto`` stops."""

    # The mean return must reach this; "solved" is the environment's own threshold.
    min_return: float | Literal["solved"] | None = None
    # The success rate must reach this share, from 0 to 1.
    min_success: float | None = None
    # The mean return may fall this far below the baseline's: in return, or as "5%" of the baseline's absolute mean.
    max_drop: float | str | None = None
    # What must clear the bar: the whole interval, the plain mean, or a bound that holds for any returns in a known
    # range. None: guaranteed under episodes=auto if the range is known, and otherwise interval.
    statistic: Literal["interval", "mean", "guaranteed"] | None = None
    # How to exit when an interval straddles its bar. None: with code 4.
    inconclusive: Literal["pass", "fail"] | None = None
    # episodes=auto first looks after this many episodes, then in growing rounds, up to the cap.
    min_episodes: int = 100
    max_episodes: int = 10_000
    # episodes=auto also stops once the mean's interval is this narrow: in return, or as "5%" of the absolute mean.
    # None: DEFAULT_CI_WIDTH if no bar is set.
    ci_width: float | str | None = None
    # The least and the most that an episode can return. None: as is known of a stock task.
    floor: float | None = None
    ceiling: float | None = None

    def __post_init__(self) -> None:
        finite = not isinstance(self.min_return, float) or math.isfinite(self.min_return)
        require(finite, "gate.min_return", "a finite number or solved", self.min_return)
        share = self.min_success is None or 0 <= self.min_success <= 1
        require(share, "gate.min_success", "a share from 0 to 1, such as 0.9", self.min_success)
        for name in ("max_drop", "ci_width"):
            value = getattr(self, name)
            valid = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else value is None or 0 <= value < math.inf
            require(valid, f"gate.{name}", "a number from 0 up, or a percentage such as 5%", value)
        for name, end in (("gate.floor", self.floor), ("gate.ceiling", self.ceiling)):
            require(end is None or math.isfinite(end), name, "a finite number", end)
        is_range = self.floor is None or self.ceiling is None or self.floor < self.ceiling
        require(is_range, "gate.ceiling", f"above gate.floor ({self.floor})", self.ceiling)
        require(self.min_episodes >= 2, "gate.min_episodes", "at least 2", self.min_episodes)
        rule = f"from gate.min_episodes ({self.min_episodes:,}) to {MAX_EPISODES:,}"
        require(self.min_episodes <= self.max_episodes <= MAX_EPISODES, "gate.max_episodes", rule, self.max_episodes)

    def bars(self) -> list[Bar]:
        """All that a run must clear."""
        known = [("min_return", "return", False), ("min_success", "success", False), ("max_drop", "return", True)]
        return [
            Bar(f"gate.{name}", metric, 1, level, against_baseline)
            for name, metric, against_baseline in known
            if (level := getattr(self, name)) is not None
        ]

    @property
    def has_bar(self) -> bool:
        """Whether there is anything to pass or fail."""
        return bool(self.bars())

    def warnings(self, is_sequential: bool) -> list[str]:
        """For settings that judge nothing. ``is_sequential``: under episodes=auto."""
        given = [name for name, value in vars(self).items() if value != getattr(GateSettings(), name)]
        idle = [f"gate.{name}" for name in given if not (is_sequential if name in _OF_AUTO else self.has_bar)]
        if idle and self.has_bar:
            return [Notice("no_effect", f"{', '.join(idle)}: only episodes=auto uses this, and it is not set.")]
        return [no_bar(idle)] if idle else []


def no_bar(given: list[str]) -> Notice:
    return Notice(
        "no_bar",
        f"The gate has no bar, so nothing is judged and any policy exits 0, whatever {', '.join(given)} may say. "
        "Set one, such as gate.min_return.",
    )


def in_return_units(amount: float | str, mean: float) -> float:
    """An amount of return as a number; a percentage is taken of ``mean``'s absolute value."""
    return abs(mean) * float(amount.removesuffix("%")) / 100 if isinstance(amount, str) else amount
