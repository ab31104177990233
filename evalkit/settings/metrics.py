"""The ``metrics.*`` settings, and ``rank_by``."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from evalkit._util.errors import InputError, did_you_mean
from evalkit.core.episodes import COLUMNS
from evalkit.settings import games
from evalkit.settings.parsing import parse, require

Reducer = Literal["sum", "mean", "min", "max", "last", "any"]

BUILT_IN = ("return", "success", "length")
MAX_METRICS = 100


@dataclass(frozen=True)
class Metric:
    """One number for each episode, from one on each of its steps."""

    # The info entry. Dots lead into mappings and arrays, and reward.1 is a part of a vector reward, read beneath the
    # wrapper that makes one number of it. None: the metric's name.
    key: str | None = None
    # How the steps' values become one. any is 1 if some value isn't 0.
    reduce: Reducer = "sum"
    # module:function, or from Python the function, that gives a step's value in place of an entry.
    fn: Any = None


def read_metric(name: str, given: Any) -> Metric:
    """From a reducer's name, a mapping of ``Metric``'s fields, or a function."""
    setting, long_form = f"metrics.{name}", "{key:kpi.cost,reduce:last}"
    require(re.fullmatch(r"\w[\w-]*", name), "a metric's name", f"a word; any key can be given as {long_form}", name)
    if isinstance(given, Mapping) and not given.keys() <= vars(Metric()).keys():
        raise InputError(
            f"{setting} takes key, reduce and fn, but got {', '.join(map(str, given))}",
            f"To reach a nested entry, write metrics.NAME={long_form}.",
        )
    if not isinstance(given, Mapping) and not callable(given):
        require(given in get_args(Reducer), setting, f"{', '.join(get_args(Reducer))} or like {long_form}", given)
    fields = given if isinstance(given, Mapping) else {"fn" if callable(given) else "reduce": given}
    metric = parse(Metric, fields, f"{setting}.")
    require(metric.fn is None or metric.key is None, setting, "given a key or an fn, and not both", dict(fields))
    is_function = metric.fn is None or callable(metric.fn) or isinstance(metric.fn, str)
    require(is_function, f"{setting}.fn", "module:function", metric.fn)
    return metric if metric.key or metric.fn else Metric(name, metric.reduce)


def in_short(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Each in the shortest of its forms, so that two spellings are one run."""
    require(len(metrics) <= MAX_METRICS, "the number of metrics", f"at most {MAX_METRICS}", len(metrics))
    short: dict[str, Any] = {}
    for name, given in metrics.items():
        metric = read_metric(name, given)
        if name in COLUMNS:
            raise InputError(
                f"every episode has a {name} already, so no metric can have that name",
                f"Give it another, as in metrics.own_{name}={{key:{metric.key or name},reduce:{metric.reduce}}}.",
            )
        source = {"fn": metric.fn} if metric.fn else {"key": metric.key}
        short[name] = metric.reduce if metric.key == name else source | {"reduce": metric.reduce}
    return short


def rates_among(metrics: Mapping[str, Any], env: Mapping[str, Any]) -> frozenset[str]:
    """The metrics that are 0 or 1 by their nature, in each game. ``metrics`` are as ``in_short`` gives them."""
    own = (name for name, each in metrics.items() if (each if isinstance(each, str) else each["reduce"]) == "any")
    return frozenset({"success", *own, *filter(games.is_outcome, games.metrics_in(env))})


def require_measured(name: str, setting: str, metrics: Iterable[str]) -> None:
    if name not in (known := [*BUILT_IN, *metrics]):
        close = did_you_mean(name, known) or f"There are {', '.join(known)}."
        how = "A game with an opponent has it." if name in games.OUTCOMES else f"metrics.{name}=sum would measure it."
        raise InputError(f"{setting} names {name}, which is no metric", f"{close} {how}")


def agreed(rank_bys: Iterable[str | None]) -> str | None:
    """The ``rank_by`` of several runs, if they have one and the same. None, as of a table, has no say."""
    given = set(rank_bys) - {None}
    return given.pop() if len(given) == 1 else None


class Ranking(NamedTuple):
    """What "best" means: the highest mean of a metric, or with a ``sign`` of -1 the lowest."""

    metric: str = "return"
    sign: int = 1

    @classmethod
    def of(cls, rank_by: str | None) -> "Ranking":
        return cls(rank_by.removeprefix("-"), -1 if rank_by.startswith("-") else 1) if rank_by else cls()

    def estimate(self, point: Mapping[str, Any]) -> Mapping[str, Any]:
        """The ``mean``, ``ci_low`` and ``ci_high`` of the metric, in a sweep's row or a point that is made of one."""
        return point if self.metric == "return" else point["metrics"][self.metric]

    def reaches(self, point: Mapping[str, Any], threshold: float, end: int = 0) -> bool:
        """Whether the mean is at least that good; with an ``end`` of 1 or -1, its interval's better or worse end."""
        value = self.estimate(point)[("mean", "ci_high", "ci_low")[end * self.sign]]
        return value is not None and self.sign * (value - threshold) >= 0

    def merit(self, point: Mapping[str, Any]) -> float:
        """Higher is better."""
        return float(self.sign * (self.estimate(point)["mean"] or 0.0))


def subject_of(metric: str) -> str:
    """What a metric's mean is called."""
    return "success rate" if metric == "success" else f"mean {metric}"
