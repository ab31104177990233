"""A batch of experience, and the schedule and observer that gather it in the rollout loop."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit.core import counter_rng
from evalkit.core.spaces import Tree, map_tree
from evalkit.envs.batched import BatchedEnv
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.rollout.loop import run_loop
from evalkit.rollout.observers import Transition
from evalkit.rollout.slots import Slots
from evalkit.settings.train import LoopSettings

# Above every seed that `evalkit run` uses for seed=0 to 999.
TRAINING_SEEDS = range(1_000_000_000, 2_000_000_000)
MAX_BATCH_NUMBERS = 200_000_000


@dataclass(frozen=True)
class Batch:
    """Episodes one after another, stream by stream. The last of a stream's may have been cut short.

    Attributes:
        observation, output, noise, reward: A row for each step, as in ``Transition``.
        length, terminated, cut, final_observation: A row for each episode. One that is neither terminated nor cut
            was truncated.
    """

    observation: Tree
    output: np.ndarray
    noise: np.ndarray
    reward: np.ndarray
    length: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    final_observation: Tree

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """All the episodes of ``parts``, in that order."""
        return cls(*(_joined([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def returns(self) -> np.ndarray:
        """The return of each episode that was played to its end."""
        return np.add.reduceat(self.reward, self.length.cumsum() - self.length)[~self.cut]

    def __len__(self) -> int:
        return len(self.reward)


@dataclass(frozen=True)
class Bound:
    """One stream stops at its first episode end from step ``min_steps`` on, or ``slack_steps`` after that step."""

    min_steps: int
    slack_steps: int

    @classmethod
    def of_stream(cls, settings: LoopSettings) -> Self:
        """Each stream's share of the batch."""
        derived = min(max(settings.min_steps // 100, 5), 1000)
        slack = derived if settings.slack_steps is None else settings.slack_steps
        return cls(-(-settings.min_steps // settings.streams), slack)


def require_fits_memory(settings: LoopSettings, observation_space: spaces.Space) -> None:
    """Refuse a bound under which a batch's observations could take gigabytes."""
    bound, features = Bound.of_stream(settings), max(1, spaces.flatdim(observation_space))
    steps = settings.streams * (bound.min_steps + bound.slack_steps)
    if steps * features > MAX_BATCH_NUMBERS:
        raise InputError(
            f"a batch may have {steps:,} steps of {features:,} features; the limit is {MAX_BATCH_NUMBERS:,} numbers",
            "Lower train.min_steps, train.slack_steps or train.streams, or shrink the observations with env.wrappers.",
        )


def gather(
    env: BatchedEnv, policy: NetworkPolicy, max_steps: int | None, bound: Bound, keys: np.ndarray
) -> Batch | None:
    """Play a stream in each slot, every one from a new episode. None if the bound allows no step.

    A stream's episodes depend on its key in ``keys`` and on the policy, and not on the streams beside it.
    """
    if not bound.min_steps:
        return None
    gatherer = _Gatherer(bound, keys)
    run_loop(Slots(env, policy, max_steps), gatherer, [gatherer])
    return gatherer.batch()


class _Gatherer:
    """A schedule and an observer. No stream ever waits, so all that still play have taken the same number of steps."""

    def __init__(self, bound: Bound, keys: np.ndarray) -> None:
        self._min_steps = bound.min_steps
        self._max_steps = bound.min_steps + bound.slack_steps
        self._keys = keys
        self._episodes = np.zeros(len(keys), np.int64)
        self._steps: list[Tree] = []
        self._ends: list[Tree] = []

    def refill(self, slots: Slots) -> None:
        if len(self._steps) < self._min_steps and not slots.playing.all():
            free = np.flatnonzero(~slots.playing)
            keys = counter_rng.stream_keys("training episode", self._keys[free], self._episodes[free])
            slots.begin(free, self._episodes[free], TRAINING_SEEDS.start + keys % len(TRAINING_SEEDS), noise_key=keys)
            self._episodes[free] += 1

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        if len(self._steps) == self._max_steps:
            slots.playing[:] = False

    def observe(self, step: Transition) -> None:
        noise = np.zeros((len(step.slot), 0)) if step.noise is None else step.noise
        self._steps.append(map_tree(np.copy, (step.slot, step.observation, step.output.numpy(), noise, step.reward)))
        ended = step.terminated | step.truncated
        stopping = ended | (len(self._steps) == self._max_steps)
        if stopping.any():
            columns = (step.slot, step.step + 1, step.terminated, ~ended, step.next_observation)
            self._ends.append(map_tree(lambda values: values[stopping], columns))

    def batch(self) -> Batch:
        return Batch(*_by_stream(self._steps), *_by_stream(self._ends))


def _by_stream(rows: list[Tree]) -> Tree:
    """The columns after the first, which is the slot, ordered by slot and then by time."""
    slot, *columns = _joined(rows)
    order = np.argsort(slot, kind="stable")
    return map_tree(lambda values: values[order], tuple(columns))


def _joined(trees: list[Tree]) -> Tree:
    return map_tree(lambda *parts: np.concatenate(parts), *trees)
