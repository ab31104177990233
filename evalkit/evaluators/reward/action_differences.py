"""How far two policies' actions differ on the same observations, which shows whether an export is faithful."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from evalkit._util.files import plain
from evalkit._util.wording import counted
from evalkit.core.spaces import leaves, map_tree
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.loaded import LoadedRun
from evalkit.rollout.follower import Follower
from evalkit.rollout.observers import Transition, WorkerObserver
from evalkit.rollout.plan import Plan, episode_name

# Above what float32 rounding does to one action in another runtime.
TOLERANCE = 1e-4


class _Tally(NamedTuple):
    """What one worker saw. Each array has an entry for every episode, so adding tallies is exact in any order."""

    differing: np.ndarray
    total: np.ndarray
    largest: np.ndarray
    first: dict[int, dict[str, Any]]


def action_differences(baseline: Evaluation, candidate: LoadedRun, plan: Plan) -> dict[str, Any] | None:
    """Play ``plan`` with the baseline, and ask the candidate at each step what it would have done.

    A step's difference is the largest over the action's parts. None if the candidate cannot read those steps.
    """
    ours, theirs = baseline.load(), candidate
    same_spaces = all(
        getattr(ours.backend, s) == getattr(theirs.backend, s) for s in ("observation_space", "action_space")
    )
    same_view = (ours.spec.settings.policy.wrappers or []) == (theirs.spec.settings.policy.wrappers or [])
    if (
        not (same_spaces and same_view)
        or theirs.policy.one_at_a_time
        or (theirs.policy.needs_mask and not ours.policy.needs_mask)
    ):
        return None
    tallies: list[_Tally] = []
    steps = int(
        baseline.play(plan, [WorkerObserver(partial(_Shadow, candidate, len(plan)), tallies.append)]).length.sum()
    )
    firsts = {index: first for tally in tallies for index, first in tally.first.items()}
    # The numbers of discrete choices are only labels, so their distance means nothing.
    continuous = all(isinstance(leaf, spaces.Box) for leaf in leaves(ours.backend.action_space))
    found = {
        "episodes": len(plan),
        "steps": steps,
        "tolerance": TOLERANCE,
        "differing_steps": sum(tally.differing.sum() for tally in tallies),
        "mean_difference": np.sum(sum(tally.total for tally in tallies)) / steps if continuous else None,
        "max_difference": max(tally.largest.max() for tally in tallies) if continuous else None,
        "first_difference": firsts[min(firsts)] if firsts else None,
    }
    return plain(found | {"sentence": _sentence(found)})


def _sentence(found: dict[str, Any]) -> str:
    steps, first = counted(found["steps"], "steps"), found["first_difference"]
    size = "" if found["max_difference"] is None else f" (largest difference {found['max_difference']:.3g})"
    if first is None:
        return f"On the baseline's observations the actions agree in all {steps}{size}."
    return (
        f"On the baseline's observations the actions differ in {found['differing_steps']:,} of {steps}{size}, "
        f"first at step {first['step']} of {episode_name(first['index'], first['env_seed'])}."
    )


class _Shadow:
    """Tallies how a second policy's actions differ from those that are played."""

    def __init__(self, run: LoadedRun, episodes: int, _: LoadedRun, send: Callable[[_Tally], None]) -> None:
        self._follower = Follower(run.policy)
        self._tally = _Tally(np.zeros(episodes, np.int64), np.zeros(episodes), np.zeros(episodes), {})
        self._send = send

    def observe(self, transition: Transition) -> None:
        index, tally = transition.index, self._tally
        action = self._follower.act(transition).action
        gaps = map_tree(lambda ours, theirs: np.abs(ours.astype(np.float64) - theirs), action, transition.action)
        gap = np.hstack([part.reshape(len(index), -1) for part in leaves(gaps)]).max(axis=1)
        differs = ~(gap <= TOLERANCE)  # so that NaN differs
        for row in np.flatnonzero(differs & (tally.differing[index] == 0)).tolist():
            tally.first[int(index[row])] = _describe(transition, action, row)
        tally.differing[index] += differs
        tally.total[index] += gap
        tally.largest[index] = np.maximum(tally.largest[index], gap)

    def close(self) -> None:
        self._send(self._tally)


def _describe(transition: Transition, action: Any, row: int) -> dict[str, Any]:
    return plain(
        {
            "index": transition.index[row],
            "env_seed": transition.env_seed[row],
            "step": transition.step[row],
            "baseline": map_tree(lambda values: values[row], transition.action),
            "candidate": map_tree(lambda values: values[row], action),
        }
    )
