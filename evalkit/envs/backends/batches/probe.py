"""Finds out what a simulator's seeds really do. Its class promises nothing: some ignore a seed or a mask in silence."""

import copy
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np
from gymnasium.vector.utils import batch_space

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError
from evalkit.core.spaces import Tree, map_tree, take_rows
from evalkit.envs.backends.batches.infos import on_host
from evalkit.envs.backends.batches.simulator import Simulator
from evalkit.envs.hashing import observation_hashes

_STEPS, _ACTIONS = 16, 8
_STEPS_TO_THE_END = 1000
_SEED = 900_000
# With this many, even two rows that have two starts each will hardly keep theirs by chance.
_OTHER_SEEDS = 12

Trace = list[list[object]]
"""For each seed or row: its first observation, and then what each step gave."""


class Findings(NamedTuple):
    """What holds of a simulator.

    Attributes:
        diagnosis: For one seed in all: as a trial would have it.
        has_fixed_starts: Each row has a start of its own, and gets it again whatever the seed.
        has_one_start: The seed chooses a start, and all rows get it.
    """

    seeding: Literal["episode", "batch"]
    diagnosis: Literal["safe", "in_order", "unseeded"] | None = None
    has_fixed_starts: bool = False
    has_one_start: bool = False


class _StepFailed(Exception):
    pass


def probe(first: Simulator, remake: Callable[[], Simulator]) -> Findings:
    """Plays a few random steps, and closes ``first``. There is never more than one instance."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return _probe(first, remake, _STEPS)
        except _StepFailed:  # random actions may be illegal. If the policy's fail too, the run will say so.
            return _probe(remake(), remake, 0)


def _probe(simulator: Simulator, remake: Callable[[], Simulator], steps: int) -> Findings:
    with closing(simulator):
        plain = _wave(simulator, _SEED, steps)
        other = _wave(simulator, _SEED // 2, steps)
        repeats = _wave(simulator, _SEED, steps) == plain
        if seeds_rows(simulator, steps):
            differ = simulator.rows_differ()
            if differ is False or (differ is None and seeds_rows(simulator, steps and _STEPS_TO_THE_END)):
                return Findings("episode")
        starts = {tuple(row[0] for row in wave) for wave in (plain, other)}
        if len(starts) == 1 or all(len(set(each)) == 1 for each in starts):
            starts |= {tuple(row[0] for row in _wave(simulator, seed, 0)) for seed in range(_OTHER_SEEDS)}
    are_alike = all(len(set(each)) == 1 for each in starts)
    kinds = len(starts) == 1 and not are_alike, len(starts) > 1 and are_alike and simulator.size > 1
    if repeats:
        return Findings("batch", "safe", *kinds)
    with closing(remake()) as fresh:
        return Findings("batch", "in_order" if _wave(fresh, _SEED, steps) == plain else "unseeded", *kinds)


def _wave(simulator: Simulator, seed: int, steps: int) -> Trace:
    rows = simulator.all_rows
    return _play(simulator, {0: rows}, rows, lambda rows: simulator.start_all(seed)[0], steps)


def seeds_rows(simulator: Simulator, steps: int = _STEPS) -> bool:
    """Whether each seed gives the same episode in the next row, while half the rows are reset beside the others."""
    rows = simulator.all_rows

    def play(schedule: dict[int, np.ndarray], which: np.ndarray) -> Trace:
        return _play(simulator, schedule, which, lambda rows: simulator.start(rows, _SEED + which[rows])[0], steps)

    try:
        together = play({0: rows}, rows)
        return together == play({0: rows[::2], min(2, steps + 1): rows[1::2]}, np.roll(rows, 1))
    except _StepFailed:
        raise
    except Exception:  # it takes no seeds or no mask
        return False


def _play(
    simulator: Simulator,
    schedule: dict[int, np.ndarray],
    which: np.ndarray,
    start: Callable[[np.ndarray], Tree],
    steps: int,
) -> Trace:
    """``schedule`` says which rows start when. Row r plays the actions of trace ``which[r]``, and is noted there."""
    space = batch_space(copy.deepcopy(simulator.action_space), max(1, steps) * _ACTIONS)
    space.seed(0)
    actions, trace = space.sample(), [list[object]() for _ in which]
    taken = np.full(len(which), steps)
    for now in range(max(schedule) + steps + 1):
        heartbeat.alive()
        if len(rows := schedule.get(now, which[:0])):
            taken[rows] = 0
            for at, seen in zip(which[rows], _hashes(start(rows)), strict=True):
                trace[at].append(seen)
        if len(rows := np.flatnonzero(taken < steps)):
            try:
                step = simulator.step(rows, take_rows(actions, which[rows] % _ACTIONS * steps + taken[rows]))
            except EvalkitError:
                raise
            except Exception as error:
                raise _StepFailed from error
            has_ended = step.terminated | step.truncated
            # A simulator may put an unseeded start in place of the final observation.
            seen = np.where(has_ended, b"", _hashes(step.observation))
            for at, *given in zip(which[rows], seen, step.reward.view(np.int64), has_ended, strict=True):
                trace[at].append(given)
            taken[rows] = np.where(has_ended, steps, taken[rows] + 1)
    return trace


def _hashes(observation: Tree) -> np.ndarray:
    return observation_hashes(map_tree(on_host, observation))


def gives_final_observations(simulator: Simulator, most_steps: int) -> bool:
    """If it does not say, it idles until a row ends. One that has not been reset is still at its end a step later."""
    rows = simulator.all_rows
    if simulator.final_observations is not None:
        return simulator.final_observations
    simulator.start_all(_SEED)
    for _ in range(most_steps):
        heartbeat.alive()
        step = simulator.step(rows, simulator.idle_action)
        if (has_ended := step.terminated | step.truncated).any():
            if simulator.final_observations is not None:
                return simulator.final_observations
            step = simulator.step(rows, simulator.idle_action)
            return bool((step.terminated | step.truncated)[has_ended].all())
    return False
