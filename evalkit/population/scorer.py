"""Scores generation after generation, and holds what the agents carry between them."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn

from evalkit._util.errors import InputError
from evalkit.core.counter_rng import stream_keys
from evalkit.core.episodes import Episodes
from evalkit.envs.batched import BatchedEnv
from evalkit.execution.trial import Trial
from evalkit.population import inheritance
from evalkit.population.agents import AgentGroup, Agents
from evalkit.population.budget import Played, Round, play
from evalkit.population.env_snapshots import Keeper, keeper_for
from evalkit.population.settings import FitnessSettings
from evalkit.population.state import Lineage, Snapshot, State
from evalkit.results.result import env_conditions
from evalkit.rollout.isolation import isolated
from evalkit.rollout.plan import SEEDS_PER_RUN
from evalkit.settings.run import SEED_LIMIT, RunSettings


@dataclass(frozen=True, eq=False)
class Generation:
    """How a population did. Each array has an entry for each agent, in the order given.

    Attributes:
        steps: Taken in this call; ``total_steps`` is the lineage's.
        score: The logged score, or NaN for an agent that has none.
        log: The generation in a few numbers. It has no "score" if no agent has.
    """

    names: list[str]
    fitness: np.ndarray
    steps: np.ndarray
    total_steps: np.ndarray
    score: np.ndarray
    log: dict[str, float]
    warnings: list[str]

    @property
    def ranking(self) -> np.ndarray:
        """The agents' positions, from the worst to the best. Equally fit ones keep their order."""
        return np.argsort(self.fitness, kind="stable")


class Scorer:
    """What ``Population`` and the command line share. ``settings.evaluator`` is a ``FitnessSettings``."""

    def __init__(self, settings: RunSettings, env: Any = None) -> None:
        assert isinstance(settings.evaluator, FitnessSettings)
        self.rules = settings.evaluator
        self.agents = Agents(settings, env, self.rules.standardize)
        self.state = State()
        self._seed, self._device = settings.seed or 0, settings.device.name
        self._env: BatchedEnv | None = None
        self._keeper: Keeper | None = None
        self._has_passed_trial = False

    @torch.no_grad()
    def evaluate(self, agents: Any, generation: int, weights: Any, parents: Any) -> tuple[Generation, Played]:
        """See ``Population.evaluate``."""
        started = perf_counter()
        before = inheritance.start_of(generation, self.state, self.rules)
        with isolated(self._device):
            names, batches = self._load(agents, weights)
            lineages, warnings = inheritance.inherit(before, names, inheritance.parent_names(parents, names))
            env_seed = (self._seed * SEEDS_PER_RUN + generation) % SEED_LIMIT
            played = self._play(self.rules, env_seed, names, batches, lineages)
        after = Snapshot(before.env_steps + int(played.steps.sum()), dict(zip(names, played.lineages, strict=True)))
        self.state = State(generation, self._conditions(), before, after)
        if self._keeper:
            self._keeper.release([lineage.episode for lineage in played.lineages])

        fitness, scores = played.records.returns, played.score[~np.isnan(played.score)]
        total_steps = np.array([lineage.total_steps for lineage in played.lineages])
        log = {
            "gen": generation,
            **({"score": float(scores.mean())} if len(scores) else {}),
            "num_steps": float(total_steps.mean()),
            "fitnesses_mean": float(fitness.mean()),
            "fitnesses_max": float(fitness.max()),
            "elapsed_time": perf_counter() - started,
            "total_num_env_steps": after.env_steps,
        }
        assert self._env is not None
        warnings += [*self.agents.run.provenance["warnings"], *sorted(self._env.warnings)]
        warnings += [warning for batch in batches for warning in batch.warnings]
        warnings += [warning for _, policy in self.agents.read.values() for warning in policy.warnings]
        distinct = list(dict.fromkeys(warnings))
        return Generation(names, fitness, played.steps, total_steps, played.score, log, distinct), played

    @torch.no_grad()
    def test(self, agents: Any, num_tests: int, weights: Any = None) -> np.ndarray:
        """See ``Population.test``."""
        rules, state = FitnessSettings(mem_transfer=self.rules.mem_transfer), self.state
        with isolated(self._device):
            names, batches = self._load(agents, weights)
            lineages = inheritance.lineages_of(state.after, names) if state.generation else [Lineage()] * len(names)
            with self.agents.frozen_statistics():
                tests = [self._play(rules, SEED_LIMIT - 1 - j, names, batches, lineages) for j in range(num_tests)]
        return np.stack([played.score for played in tests], 1)

    def close(self) -> None:
        """Close the environments. The carried state stays."""
        if self._keeper:
            self._keeper.release([])
        if self._env is not None:
            self._env.close()
        self._env = None

    def _load(self, agents: Any, weights: Any) -> tuple[list[str], list[AgentGroup]]:
        if weights is None:
            named = _by_name(agents)
            names, batches = list(named), self.agents.batches(list(named.values()))
        else:
            matrix = weights if isinstance(weights, torch.Tensor) else torch.tensor(np.asarray(weights))
            if not isinstance(agents, nn.Module) or matrix.dim() != 2 or not len(matrix):
                raise InputError("weights must be an [agents, parameters] array, and agents then one nn.Module")
            names, batches = list(map(str, range(len(matrix)))), self.agents.batches_of_weights(agents, matrix)
        if self.rules.env_transfer and self._keeper is None:
            self._keeper = keeper_for(self.agents.run.backend)
        inheritance.require_same_conditions(self.state, self._conditions())
        return names, batches

    def _conditions(self) -> dict[str, Any]:
        env = self.agents.run.backend.info
        return {
            **{f"evaluator.{name}": is_on for name, is_on in self.rules.switches.items()},
            **{f"env.{name}": value for name, value in env_conditions(env).items()},
            "the form of paused episodes": self._keeper and self._keeper.method,
        }

    def _require_instances_apart(self) -> None:
        run = self.agents.run
        instances = run.spec.settings.env.instances
        is_open = instances == "auto" and not run.backend.traits.is_known_safe and not self._has_passed_trial
        if instances == "alone" or (is_open and Trial(run, (), 1, 1).interferes()):
            raise InputError(
                f"agents play side by side, and instances of {run.backend.info['id']} disturb each other",
                "Give each instance a simulator of its own, or score the agents with evaluator=reward.",
            )
        self._has_passed_trial = True

    def _play(
        self,
        rules: FitnessSettings,
        env_seed: int,
        names: list[str],
        batches: list[AgentGroup],
        lineages: list[Lineage],
    ) -> Played:
        backend, slots = self.agents.run.backend, max(len(batch.members) for batch in batches)
        if slots > 1 or (rules.env_transfer and len(names) > 1):
            self._require_instances_apart()
        if self._env is None or self._env.slots < slots:
            if self._env is not None:
                self._env.close()
            self._env = backend.batch(slots)
        keeper = self._keeper if rules.env_transfer else None
        round_ = Round(rules, self._env, backend.info["max_steps"], keeper, env_seed)
        keys = stream_keys("agent", self._seed, env_seed, [zlib.crc32(ascii(name).encode()) for name in names])
        parts = [
            play(round_, policy, [names[i] for i in members], [lineages[i] for i in members], keys[members])
            for members, policy, _ in batches
        ]
        order = np.argsort(np.concatenate([batch.members for batch in batches]))
        records, steps, scores, after, *times = zip(*parts, strict=True)
        lineages = [lineage for part in after for lineage in part]
        return Played(
            Episodes.concatenate(records).select(order),
            np.concatenate(steps)[order],
            np.concatenate(scores)[order],
            [lineages[i] for i in order],
            *map(sum, times),
        )


def _by_name(agents: Any) -> dict[str, Any]:
    if not isinstance(agents, Mapping | Sequence | nn.ModuleList) or isinstance(agents, str) or not len(agents):
        raise InputError("agents must be a list or a dict of one or more policies, or one nn.Module with weights")
    return {str(name): agent for name, agent in (agents.items() if isinstance(agents, Mapping) else enumerate(agents))}
