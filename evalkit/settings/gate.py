"""The ``gate.*`` settings, and those of ``episodes=auto``."""

import math
import re
import sys
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalkit._util.errors import Notice
from evalkit.settings.parsing import require

MAX_EPISODES = 1_000_000
DEFAULT_CI_WIDTH = "5%"

_BY_METRIC: dict[str, Literal[1, -1]] = {"min": 1, "max": -1, "max_rise": -1, "max_fall": 1}
_OF_AUTO = ("min_episodes", "max_episodes", "ci_width")
_PERCENTAGE = re.compile(r"(\d+\.?\d*|\.\d+) *%")


class Bar(NamedTuple):
    """What one gate setting asks of the mean of one metric.

    Attributes:
        direction: 1 if the mean must be at least ``level``, and -1 if at most.
        in_every_episode: It asks that of no mean: the metric must be 0 each time.
        against_baseline: ``level`` is how far the mean may be on the wrong side of the baseline's.
    """

    setting: str
    metric: str
    direction: Literal[1, -1]
    level: float | str
    against_baseline: bool = False
    in_every_episode: bool = False


@dataclass(frozen=True)
class GateSettings:
    """What a run must show to exit 0, and when ``episodes=auto`` stops."""

    # The mean return must reach this. solved is the environment's reward_threshold, and is refused if it has none or if
    # its episodes were shortened.
    min_return: float | Literal["solved"] | None = None
    # The success rate must reach this share, from 0 to 1. It is refused if no episode has a success flag.
    min_success: float | None = None
    # The mean return may fall this far below the baseline's: a number, or 5% of the baseline's absolute mean, so that
    # 5% of -200 allows -210.
    max_drop: float | str | None = None
    # The least that the mean of each named metric may be, as in gate.min.length=50.
    min: dict[str, float] = field(default_factory=dict)
    # The most that the mean of each named metric may be.
    max: dict[str, float] = field(default_factory=dict)
    # How far the mean of each named metric may lie above the baseline's: a number or a percentage.
    max_rise: dict[str, float | str] = field(default_factory=dict)
    # How far it may lie below the baseline's.
    max_fall: dict[str, float | str] = field(default_factory=dict)
    # The metric, or metrics, that must be 0 in every episode.
    never: list[str] = field(default_factory=list)
    # What must clear the bar: the whole interval; the plain mean, which is never inconclusive; or a bound that holds
    # for any returns in a known range. None: guaranteed under episodes=auto if the range is known, else interval.
    statistic: Literal["interval", "mean", "guaranteed"] | None = None
    # Exit with 0 or 1 when an interval straddles its bar. The verdict still reads inconclusive. None: exit 4.
    inconclusive: Literal["pass", "fail"] | None = None
    # episodes=auto first looks after this many episodes.
    min_episodes: int = 100
    # episodes=auto stops after this many.
    max_episodes: int = 10_000
    # episodes=auto also stops once the mean's 95% interval is this narrow: a number, or a percentage of the absolute
    # mean. None: 5% if no bar is set.
    ci_width: float | str | None = None
    # The least that an episode can return; gate.floor.NAME is a metric's. A value outside the range is exit 2. None: as
    # known of a stock task.
    floor: float | dict[str, float] | None = None
    # The most, likewise. None: as known of a stock task.
    ceiling: float | dict[str, float] | None = None

    def __post_init__(self) -> None:
        amounts = [("gate.ci_width", self.ci_width)] * (self.ci_width is not None)
        for setting, metric, _, level, against_baseline, _ in self.bars():
            if against_baseline:
                amounts.append((setting, level))
            elif metric == "success":
                require(0 <= float(level) <= 1, setting, "a share from 0 to 1, such as 0.9", level)
            elif level != "solved":
                rule = "a finite number" + " or solved" * (setting == "gate.min_return")
                require(math.isfinite(float(level)), setting, rule, level)
        for setting, amount in amounts:
            valid = _PERCENTAGE.fullmatch(amount) if isinstance(amount, str) else 0 <= (amount or 0) < math.inf
            require(valid, setting, "a number from 0 up, or a percentage such as 5%", amount)
        floors, ceilings = self.ends("floor"), self.ends("ceiling")
        for metric in floors | ceilings:
            floor, ceiling = floors.get(metric, -sys.float_info.max), ceilings.get(metric, sys.float_info.max)
            require(math.isfinite(floor), "gate.floor", "a finite number", floor)
            require(floor < ceiling < math.inf, "gate.ceiling", "a finite number above gate.floor", ceiling)
        require(self.min_episodes >= 2, "gate.min_episodes", "at least 2", self.min_episodes)
        rule = f"from gate.min_episodes ({self.min_episodes:,}) to {MAX_EPISODES:,}"
        require(self.min_episodes <= self.max_episodes <= MAX_EPISODES, "gate.max_episodes", rule, self.max_episodes)

    def bars(self) -> list[Bar]:
        """All that a run must clear."""
        known = [("min_return", "return", False), ("min_success", "success", False), ("max_drop", "return", True)]
        bars = [
            Bar(f"gate.{name}", metric, 1, level, against_baseline)
            for name, metric, against_baseline in known
            if (level := getattr(self, name)) is not None
        ]
        for name, direction in _BY_METRIC.items():
            for metric, level in getattr(self, name).items():
                bars.append(Bar(f"gate.{name}.{metric}", metric, direction, level, name.startswith("max_")))
        return bars + [Bar("gate.never", metric, -1, 0, in_every_episode=True) for metric in dict.fromkeys(self.never)]

    def ends(self, name: str) -> dict[str, float]:
        """The "floor" or the "ceiling" of each metric that has been given one."""
        given = getattr(self, name)
        return given if isinstance(given, dict) else {} if given is None else {"return": given}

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


def as_number(amount: float | str, mean: float) -> float:
    """An amount in its metric's units; a percentage is taken of ``mean``'s absolute value."""
    return abs(mean) * float(amount.removesuffix("%")) / 100 if isinstance(amount, str) else amount
