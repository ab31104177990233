"""Which bars are judged by the guaranteed test, and what that test bets on."""

import math

import numpy as np

from evalkit._util.errors import InputError
from evalkit.results.compare.comparison import Pairs
from evalkit.results.compare.scores import Scores
from evalkit.settings.gate import Bar, GateSettings, as_number
from evalkit.stats.betting import Bets

Range = tuple[float, float]

UNBOUNDED = -math.inf, math.inf
_ENDS = "floor", "ceiling"


def known_range(scores: Scores) -> Range:
    """The least and the most that an episode can have of its metric, by that metric's nature or a stock task's."""
    env = scores.env
    if scores.metric == "length":
        return 1, min(env.get("time_limit") or math.inf, env.get("max_steps") or math.inf)
    floor, ceiling = (env.get("return_range") if scores.metric == "return" else None) or UNBOUNDED
    return (0.0, 1.0) if scores.is_rate else (floor, ceiling)


def range_of(gate: GateSettings, metric: str, known: Range) -> Range:
    """What the gate says of the range goes over what is known."""
    return gate.ends("floor").get(metric, known[0]), gate.ends("ceiling").get(metric, known[1])


def missing_ends(gate: GateSettings, bar: Bar, known: Range) -> list[str]:
    """The settings that the guaranteed test of this bar still needs."""
    ends = {_setting(name, bar.metric): end for name, end in zip(_ENDS, range_of(gate, bar.metric, known), strict=True)}
    needed = list(ends) if bar.against_baseline else [list(ends)[bar.direction < 0]]
    return [name for name in needed if math.isinf(ends[name])]


def is_guaranteed(gate: GateSettings, bar: Bar, known: Range, is_sequential: bool) -> bool:
    """Raises InputError if that was asked for, and cannot be had."""
    if bar.in_every_episode:
        return False
    missing = missing_ends(gate, bar, known)
    if missing and gate.statistic == "guaranteed":
        raise InputError(
            f"gate.statistic=guaranteed needs to know how far an episode's {bar.metric} can go, for {bar.setting}",
            f"Give {' and '.join(missing)}: what no episode can get past, and not just what none has so far.",
        )
    return not missing and (gate.statistic == "guaranteed" or (gate.statistic is None and is_sequential))


def require_within(scores: Scores, ends: Range) -> None:
    """A range that an episode refutes guarantees nothing."""
    values, seeds = scores.values, scores.env_seed
    slack = 1e-9 * np.abs(values)  # a sum of rewards rounds
    for at in np.flatnonzero((values + slack < ends[0]) | (values - slack > ends[1]))[:1]:
        which = "an episode" if seeds is None else f"the episode with env_seed {seeds[at]}"
        has, is_above = "returned" if scores.metric == "return" else f"has a {scores.metric} of", values[at] > ends[1]
        raise InputError(
            f"{which} of {scores.name} {has} {values[at]:.10g}, which is {'above' if is_above else 'below'} the "
            f"{_ENDS[int(is_above)]} of {ends[int(is_above)]:.10g}",
            f"Set {_setting(_ENDS[int(is_above)], scores.metric)} to what no episode can get past.",
        )


def _setting(end: str, metric: str) -> str:
    return f"gate.{end}" if metric == "return" else f"gate.{end}.{metric}"


def level_bets(values: np.ndarray, ends: Range, direction: int, risk: float) -> Bets:
    """On ``direction`` times the values."""
    return Bets(direction * values, min(direction * end for end in ends), risk)


def change_bets(pairs: Pairs, bar: Bar, ends: Range, risk: float) -> Bets:
    """On ``bar.direction`` times the differences.

    A percentage is of the baseline's true mean, of which these episodes give only an estimate. So each pair is allowed
    that share of its own baseline, and the mean allowance, which is the bar, is taken off again.
    """
    mean = float(pairs.baseline.mean())
    share = math.copysign(as_number(bar.level, 1), mean) if isinstance(bar.level, str) else 0.0
    if share and ends[0] < 0 < ends[1]:
        risk /= 2  # the sign was chosen by the data
    weight = share - bar.direction
    floor = min(bar.direction * end for end in ends) + min(weight * end for end in ends)
    return Bets(bar.direction * pairs.candidate + weight * pairs.baseline - share * mean, floor - share * mean, risk)
