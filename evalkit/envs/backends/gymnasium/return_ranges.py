"""The least and the most that an episode of a stock task can return, which a guaranteed gate rests on."""

import math
from collections.abc import Callable
from typing import Any

from evalkit.results.result import EnvInfo

Range = tuple[float, float]


def _of_table(env: Any, steps: float) -> Range:
    """From a toy-text task's table of transitions."""
    moves = [move for actions in env.P.values() for outcomes in actions.values() for move in outcomes]
    going, ending = ([0, *(reward for _, _, reward, ends in moves if ends == wanted)] for wanted in (False, True))
    low, high = (pick(going) and pick(going) * steps for pick in (min, max))
    return low + min(ending), high + max(ending)


def _of_pendulum(env: Any, steps: float) -> Range:
    worst = math.pi**2 + 0.1 * env.max_speed**2 + 0.001 * env.max_torque**2
    return -math.ceil(worst * steps) if math.isfinite(steps) else -steps, 0


# By the class of the environment, given its instance and the most steps that it can take.
_RANGES: dict[str, Callable[[Any, float], Range]] = {
    "CartPoleEnv": lambda env, steps: (-1, 0) if getattr(env, "_sutton_barto_reward", False) else (0, steps),
    "AcrobotEnv": lambda env, steps: (-steps, 0),
    "MountainCarEnv": lambda env, steps: (-steps, 0),
    "Continuous_MountainCarEnv": lambda env, steps: (-0.1 * steps - 0.1, 100),  # for actions within their bounds
    "PendulumEnv": _of_pendulum,
    "InvertedPendulumEnv": lambda env, steps: (0, steps),
    "BlackjackEnv": lambda env, steps: (-1, 1.5),
    "FrozenLakeEnv": _of_table,
    "TaxiEnv": _of_table,
    "CliffWalkingEnv": _of_table,
    "CarRacing": lambda env, steps: (-0.1 * steps - 101, 1000),
    "ControlTask": lambda env, steps: (0, steps) if env.is_benchmark else (-math.inf, math.inf),
    "MiniGridEnv": lambda env, steps: (min(env.reward_range[0], 0), env.reward_range[1]),
}
_GAMES: dict[str, Range] = {"pong": (-21, 21), "boxing": (-100, 100)}


def return_range(env: Any, info: EnvInfo) -> list[float] | None:
    """For an innermost environment that is known to be stock. None if either end is unknown."""
    if info["wrappers"] and not info["raw_rewards"]:
        return None
    steps = min(info["time_limit"] or math.inf, (info["max_steps"] or math.inf) * info["frame_skip"])
    ranges = [_RANGES[kind.__name__](env, steps) for kind in type(env).__mro__ if kind.__name__ in _RANGES]
    known = ranges[0] if ranges else _GAMES.get(info["kwargs"].get("game", ""))
    return list(map(float, known)) if known and all(map(math.isfinite, known)) else None
