"""One generation of one batch of agents, as a schedule of the rollout loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch

from evalkit._util.errors import InputError, RunError
from evalkit.core.episodes import UNKNOWN_SUCCESS, Episodes
from evalkit.core.spaces import leaves, map_tree
from evalkit.envs.backends.gymnasium.adapter import GymAdapter
from evalkit.envs.batched import BatchedEnv, Rows, SlotError
from evalkit.envs.hashing import observation_hashes
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.running_moments import Welford
from evalkit.population.env_snapshots import Keeper
from evalkit.population.settings import FitnessSettings
from evalkit.population.stacking import StackedPolicy
from evalkit.population.state import Lineage, Paused
from evalkit.rollout.loop import run_loop
from evalkit.rollout.observers import Observer, Transition
from evalkit.rollout.slots import Slots


@dataclass(frozen=True)
class Round:
    """What all batches of a generation, or of one test, have in common. ``keeper`` is None without env_transfer."""

    rules: FitnessSettings
    env: BatchedEnv
    max_steps: int | None
    keeper: Keeper | None
    env_seed: int


class Played(NamedTuple):
    """How a batch did.

    Attributes:
        records: For each agent, the play that its fitness sums: this call's, or with fit_transfer its lineage's.
        score: The logged one, or NaN.
    """

    records: Episodes
    steps: np.ndarray
    score: np.ndarray
    lineages: list[Lineage]
    rollout_s: float
    policy_s: float
    env_s: float


class _AgentSlots(Slots):
    """A slot for each agent, whose failures name it."""

    def __init__(self, round_: Round, policy: NetworkPolicy, names: Sequence[str]) -> None:
        super().__init__(round_.env, policy, round_.max_steps)
        self.names = names
        rules, has_statistics = round_.rules, isinstance(policy.normalizer, Welford)
        # Statistics are for life. Any other normaliser's memory is about the episode, and goes where that goes.
        lasting = {"network": rules.mem_transfer, "normalizer": has_statistics, "hidden": False}
        if policy.keeps_state and (rules.mem_transfer or rules.env_transfer):
            raise InputError(
                f"agent {names[0]} keeps state in its own variables, which no later generation can take on",
                "Keep its memory in an RNN, GRU or LSTM layer, or leave mem_transfer and env_transfer off.",
            )
        carried = lasting | {"normalizer": has_statistics or rules.env_transfer}
        self.carried = [stage for stage in self.memory if carried.get(stage)]
        self._blank = {stage: start for stage, start in policy.initial_memory(1).items() if lasting.get(stage) is False}

    def clear_memory(self, rows: np.ndarray) -> None:
        for stage, start in self._blank.items():
            self.memory[stage][rows] = start

    def recall(self, lineages: Sequence[Lineage]) -> None:
        """Give each slot the memory that its lineage carries."""
        sizes = {stage: self.memory[stage].shape[1] for stage in self.carried}
        rows = [slot for slot, lineage in enumerate(lineages) if lineage.total_steps]
        for slot in rows:
            had = {stage: len(values) for stage, values in lineages[slot].memory.items()}
            if not sizes.items() <= had.items():
                raise InputError(
                    f"agent {self.names[slot]} carries memory of the sizes {had}, but its policy has {sizes}",
                    "Name a parent with the same architecture, or give the agent a new name to start it afresh.",
                )
        for stage in self.carried if rows else []:
            values = torch.from_numpy(np.array([lineages[slot].memory[stage] for slot in rows]))
            self.memory[stage][rows] = values.to(self.memory[stage])

    def resume(self, episodes: dict[int, Paused], noise_key: np.ndarray) -> None:
        """Go on with these episodes, whose environments have been restored."""
        rows = list(episodes)
        self.env_seed[rows], self.returns[rows], self.length[rows], observations, _ = zip(
            *episodes.values(), strict=True
        )
        for leaf, values in zip(leaves(self.observation), zip(*observations, strict=True), strict=True):
            leaf[rows] = values
        self.noise_key[rows] = noise_key[rows]
        self.playing[rows] = self.running[rows] = True

    def step(self, rows: Rows, observers: Sequence[Observer] = ()) -> None:
        with self.naming_agents():
            super().step(rows, observers)

    @contextmanager
    def naming_agents(self) -> Iterator[None]:
        """Turn a slot's failure into its agent's."""
        try:
            yield
        except SlotError as error:
            raise RunError(
                f"agent {self.names[error.slot]}: {error}", "No agent was scored, and the carried state is unchanged."
            ) from error.__cause__


class _StepBudget:
    """The schedule, and the observer that keeps the scores. All slots that still play have taken the same steps."""

    def __init__(self, round_: Round, noise_key: np.ndarray, fitness: np.ndarray) -> None:
        self._rules, self._env_seed, self._noise_key = round_.rules, round_.env_seed, noise_key
        self._taken = 0
        self.fitness = fitness
        self.steps = np.zeros(len(fitness), np.int64)
        self.reward = np.zeros(len(fitness))
        self.last_episode = np.full(len(fitness), np.nan)
        self.terminated, self.truncated, self.capped = np.zeros((3, len(fitness)), bool)

    def begin(self, slots: _AgentSlots, rows: np.ndarray) -> None:
        """Start an episode. Every one in a generation has the same seed, but none the same action noise."""
        seeds, noise_key = np.full(len(rows), self._env_seed), self._noise_key[rows] + self._taken
        with slots.naming_agents():
            slots.begin(rows, rows, seeds, noise_key=noise_key, keep_memory=self._taken == 0)

    def observe(self, transition: Transition) -> None:
        self.reward[transition.slot] += transition.reward
        self.fitness[transition.slot] += transition.reward
        self.steps[transition.slot] += 1

    def refill(self, slots: Slots) -> None:
        if 0 < self._rules.eval_num_steps == self._taken:
            slots.playing[:] = False

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        self._taken += 1
        if not len(ended):
            return
        if not self._rules.env_transfer or self._taken == self._rules.eval_num_steps:
            for flag in ("terminated", "truncated", "capped"):
                getattr(self, flag)[ended] = getattr(slots, flag)[ended]
        if self._rules.env_transfer:
            assert isinstance(slots, _AgentSlots)
            self.last_episode[ended] = slots.returns[ended]
            self.begin(slots, ended)


def play(
    round_: Round, policy: NetworkPolicy, names: Sequence[str], lineages: Sequence[Lineage], noise_key: np.ndarray
) -> Played:
    """Play one batch.

    Raises:
        InputError: An agent's carried memory does not fit its policy.
        RunError: An agent or its environment failed.
    """
    rules, keeper, count = round_.rules, round_.keeper, len(names)
    started = perf_counter()
    if isinstance(policy, StackedPolicy):
        policy.load_all()
    slots = _AgentSlots(round_, policy, names)
    slots.recall(lineages)
    inherited = np.array([lineage.fitness if rules.fit_transfer else 0.0 for lineage in lineages])
    budget = _StepBudget(round_, noise_key, inherited)
    if keeper:
        paused = {slot: lineage.episode for slot, lineage in enumerate(lineages) if lineage.episode}
        with slots.naming_agents():
            keeper.restore(round_.env, paused)
        if paused:
            slots.resume(paused, noise_key)
    if len(fresh := np.flatnonzero(~slots.playing[:count])):
        budget.begin(slots, fresh)
    env_seeds = slots.env_seed[:count].copy()
    first_hashes = observation_hashes(map_tree(lambda values: values[:count], slots.observation))

    run_loop(slots, budget, [budget, keeper] if keeper else [budget])

    if isinstance(round_.env, GymAdapter):
        round_.env.warnings.update(*(env.warnings() for env in round_.env.slot_envs.values()))
    total_steps = budget.steps + [lineage.total_steps for lineage in lineages]
    memory = {stage: slots.memory[stage].cpu().numpy() for stage in slots.carried}
    after = map(
        Lineage,
        total_steps.tolist(),
        budget.fitness.tolist() if rules.fit_transfer else [0.0] * count,
        ({stage: values[slot] for stage, values in memory.items()} for slot in range(count)),
        keeper.pause(slots, count) if keeper else [None] * count,
    )
    cut = ~(budget.terminated | budget.truncated)
    records = Episodes(
        np.zeros(count, np.int64),
        env_seeds,
        budget.fitness,
        total_steps if rules.fit_transfer else budget.steps,
        budget.terminated,
        budget.truncated | cut,
        budget.capped | cut,
        np.full(count, UNKNOWN_SUCCESS, np.int8),
        first_hashes,
    )
    score = budget.last_episode if rules.env_transfer else budget.reward
    return Played(records, budget.steps, score, list(after), perf_counter() - started, slots.policy_s, slots.env_s)
