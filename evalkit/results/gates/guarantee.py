"""Which bars are judged by the guaranteed test, and what that test bets on."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from evalkit._util.errors import InputError
from evalkit.results.compare.comparison import Pairs
from evalkit.settings.gate import Bar, GateSettings, in_return_units
from evalkit.stats.betting import Bets

Range = tuple[float, float]


def range_of(gate: GateSettings, metric: str, env: Mapping[str, Any]) -> Range:
    """The least and the most that an episode can have of a metric. An end that is unknown is infinite."""
    if metric == "success":
        return 0.0, 1.0
    floor, ceiling = env.get("return_range") or (-math.inf, math.inf)
    return floor if gate.floor is None else gate.floor, ceiling if gate.ceiling is None else gate.ceiling


def missing_ends(gate: GateSettings, bar: Bar, env: Mapping[str, Any]) -> list[str]:
    """The settings that the guaranteed test of this bar still needs."""
    ends = dict(zip(("gate.floor", "gate.ceiling"), range_of(gate, bar.metric, env), strict=True))
    needed = list(ends) if bar.against_baseline else [list(ends)[bar.direction < 0]]
    return [name for name in needed if math.isinf(ends[name])]


def is_guaranteed(gate: GateSettings, bar: Bar, env: Mapping[str, Any], is_sequential: bool) -> bool:
    """Raises InputError if that was asked for, and cannot be had."""
    missing = missing_ends(gate, bar, env)
    if missing and gate.statistic == "guaranteed":
        raise InputError(
            f"gate.statistic=guaranteed needs to know how far a return can go, for {bar.setting}",
            f"Give {' and '.join(missing)}: what no episode can get past, and not just what none has so far.",
        )
    return not missing and (gate.statistic == "guaranteed" or (gate.statistic is None and is_sequential))


def require_within(values: np.ndarray, seeds: np.ndarray | None, ends: Range, whose: str) -> None:
    """A range that an episode refutes guarantees nothing."""
    slack = 1e-9 * np.abs(values)  # a sum of rewards rounds
    for position in np.flatnonzero((values + slack < ends[0]) | (values - slack > ends[1]))[:1]:
        which = "an episode" if seeds is None else f"the episode with env_seed {seeds[position]}"
        name, side, end = ("floor", "below", ends[0]) if values[position] < ends[0] else ("ceiling", "above", ends[1])
        raise InputError(
            f"{which} of {whose} returned {values[position]:.10g}, which is {side} the {name} of {end:.10g}",
            f"Set gate.{name} to what no episode can get past. The episodes are kept.",
        )


def level_bets(values: np.ndarray, ends: Range, direction: int, risk: float) -> Bets:
    """On ``direction`` times the values."""
    return Bets(direction * values, min(direction * end for end in ends), risk)


def change_bets(pairs: Pairs, bar: Bar, ends: Range, risk: float) -> Bets:
    """On ``bar.direction`` times the differences.

    A percentage is of the baseline's true mean, of which these episodes give only an estimate. So each pair is allowed
    that share of its own baseline, and the mean allowance, which is the bar, is taken off again.
    """
    mean = float(pairs.baseline.mean())
    share = math.copysign(in_return_units(bar.level, 1), mean) if isinstance(bar.level, str) else 0.0
    if share and ends[0] < 0 < ends[1]:
        risk /= 2  # the sign was chosen by the data
    weight = share - bar.direction
    floor = min(bar.direction * end for end in ends) + min(weight * end for end in ends)
    return Bets(bar.direction * pairs.candidate + weight * pairs.baseline - share * mean, floor - share * mean, risk)
