"""The names of the metrics that a game of several agents brings."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

OUTCOMES = ("win", "draw", "loss")
ILLEGAL, OPPONENT_ILLEGAL = "illegal_moves", "opponent_illegal_moves"
BY_SEAT = ("return", *OUTCOMES)

_OUTCOME = re.compile(rf"({'|'.join(OUTCOMES)})(_as_.+)?")


def metrics_in(env: Mapping[str, Any]) -> list[str]:
    """Those of a result's ``env``. There are none unless it is a game."""
    return env.get("game", {}).get("metrics", [])


def of_agent(agent: str) -> str:
    return f"return_{agent}"


def of_seat(metric: str, agent: str) -> str:
    """A metric of the one game in which the policy sat in this agent's seat."""
    return f"{metric}_as_{agent}"


def is_minor(metric: str, means: Iterable[float | None]) -> bool:
    """Whether a table of several policies can do without it: it is of one seat, or counts what never happened."""
    is_of_a_seat = metric.startswith(tuple(of_seat(name, "") for name in BY_SEAT))
    return is_of_a_seat or (metric in (ILLEGAL, OPPONENT_ILLEGAL) and not any(means))


def is_outcome(metric: str) -> bool:
    """Whether it is a share of games, if there is an opponent."""
    return bool(_OUTCOME.fullmatch(metric))


def swaps_seats(metrics: Iterable[str]) -> bool:
    """Whether the episodes of a game with these metrics are two games each."""
    return any(name.startswith(of_seat("win", "")) for name in metrics)


def may_bring(metric: str, has_opponent: bool) -> bool:
    """Whether a game could have this metric. Only the environment can tell that it has."""
    is_contested = is_outcome(metric) or metric == OPPONENT_ILLEGAL
    return metric.startswith("return_") or metric == ILLEGAL or (has_opponent and is_contested)
