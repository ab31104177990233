"""From the agents that a caller gives to the batches in which they play."""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.load import load_checkpoint
from evalkit.core.spaces import describe_space
from evalkit.execution.load import load
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.spec import RunSpec
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.running_moments import Welford
from evalkit.policies.task import MisfitError
from evalkit.population.architectures import (
    ROUNDING_VARIES,
    Architecture,
    find_architecture,
    module_key,
    policy_key,
)
from evalkit.population.stacking import named_tensors
from evalkit.settings.run import RunSettings


class AgentGroup(NamedTuple):
    """Agents that play side by side, by their places in the population. Slot i is the i-th of them."""

    members: list[int]
    policy: NetworkPolicy
    warnings: list[str]


class Agents:
    """Loads each generation's agents, and remembers their architectures for the next.

    Attributes:
        run: That of the first agent it ever saw, which settles the environment.
        read: The checkpoint and unprepared policy of each agent that the latest call gave by its path.
    """

    def __init__(self, settings: RunSettings, env: Any, standardize: bool) -> None:
        self._settings, self._env, self._standardize = settings, env, standardize
        self._welford: Welford | None = None
        self._first: LoadedRun | None = None
        self._by_policy: dict[Hashable, Architecture | None] = {}
        # Modules whose tensors are their network's as they stand. These need no policy built for each.
        self._by_module: dict[Hashable, Architecture] = {}
        self._recorded_envs: list[dict[str, Any]] = []
        self.read: dict[str, tuple[Checkpoint, NetworkPolicy]] = {}

    @property
    def run(self) -> LoadedRun:
        assert self._first is not None
        return self._first

    def batches(self, agents: Sequence[Any]) -> list[AgentGroup]:
        """One batch for each architecture, and one for each agent that must run alone.

        Raises:
            InputError: An agent cannot be read, or does not fit the environment.
        """
        self.read = {}
        alone: list[AgentGroup] = []
        groups: dict[Architecture, dict[int, list[Tensor]]] = defaultdict(dict)
        for position, agent in enumerate(agents):
            runner, source = self._load(agent)
            if isinstance(runner, Architecture):
                groups[runner][position] = _tensors(source)
            else:
                alone.append(AgentGroup([position], runner, runner.warnings))
        self._by_policy = {key: known for key, known in self._by_policy.items() if known is None or known in groups}
        self._by_module = {key: known for key, known in self._by_module.items() if known in groups}
        return alone + [
            _batch(architecture, list(members), [torch.stack(each) for each in zip(*members.values(), strict=True)])
            for architecture, members in groups.items()
        ]

    def batches_of_weights(self, module: nn.Module, weights: Tensor) -> list[AgentGroup]:
        """The same for agents that are ``module`` with a row of ``weights`` as its parameters."""
        self.read = {}
        parameters = list(module.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        if weights.shape[1] != sum(sizes):
            raise InputError(
                f"weights has {weights.shape[1]:,} columns, but the network has {sum(sizes):,} parameters",
                "Give a row for each agent, ordered as torch.nn.utils.parameters_to_vector orders it.",
            )
        architecture, source = self._load(module)
        if not isinstance(architecture, Architecture) or source is not module:
            return self.batches(list(_copies(module, weights)))
        count = len(weights)
        columns = {id(own): part for own, part in zip(parameters, weights.split(sizes, 1), strict=True)}
        tensors = [
            columns[id(own)].to(own.dtype).reshape(count, *own.shape)
            if id(own) in columns
            else own.expand(count, *own.shape)
            for own in _tensors(module)
        ]
        return [_batch(architecture, list(range(count)), tensors)]

    @contextmanager
    def frozen_statistics(self) -> Iterator[None]:
        """Within it, no agent updates its observation statistics."""
        if self._welford:
            self._welford.frozen = True
        try:
            yield
        finally:
            if self._welford:
                self._welford.frozen = False

    def _load(self, agent: Any) -> tuple[Architecture | NetworkPolicy, nn.Module]:
        """The agent's architecture or else its prepared policy, and the module that holds its tensors."""
        shortcut = module_key(agent) if isinstance(agent, nn.Module) else None
        if shortcut in self._by_module:
            return self._by_module[shortcut], agent
        spec = self._spec(agent)
        if self._first is None:
            self._begin(load(spec))
        checkpoint = load_checkpoint(spec.settings.policy, spec.settings.env.id, spec.model)
        self._require_same_env(spec, checkpoint)
        policy = self._build(spec, checkpoint, prepare=False)
        if spec.model is None:
            self.read[fspath(agent)] = checkpoint, policy
        key = policy_key(policy)
        if key is not None and key not in self._by_policy:
            self._by_policy[key] = find_architecture(self._build(spec, checkpoint), policy.network)
        architecture = self._by_policy.get(key)
        if architecture is None:
            return self._build(spec, checkpoint), policy.network
        if shortcut is None or not _same_tensors(agent, policy.network):
            return architecture, policy.network
        self._by_module[shortcut] = architecture
        return architecture, agent

    def _spec(self, agent: Any) -> RunSpec:
        if not isinstance(agent, str | PathLike):
            return RunSpec(self._settings, agent, self._env)
        policy = replace(self._settings.policy, path=fspath(agent))
        return RunSpec(replace(self._settings, policy=policy), None, self._env)

    def _begin(self, run: LoadedRun) -> None:
        run.backend.require_single("a population, as of evaluator=fitness,")
        if run.backend.traits.one_instance:
            raise InputError(
                "a population cannot share one live environment", "Pass its name, or a function that makes one."
            )
        if self._standardize:
            space = run.backend.observation_space
            if not isinstance(space, spaces.Box):
                raise InputError(
                    f"evaluator.standardize needs Box observations, but these are {describe_space(space)}",
                    "Add gymnasium.wrappers.FlattenObservation to env.wrappers.",
                )
            dtype = torch.float32 if run.device.type == "mps" else torch.float64  # Metal has no float64
            self._welford = Welford(spaces.flatdim(space), dtype)
        self._first = run
        self._recorded_envs.append(run.checkpoint.env)

    def _require_same_env(self, spec: RunSpec, checkpoint: Checkpoint) -> None:
        if checkpoint.env in self._recorded_envs:
            return
        backend, ours = load(spec).backend, dict(self.run.backend.info)
        if differences := [f"{key} {own} and not {ours[key]}" for key, own in backend.info.items() if own != ours[key]]:
            raise InputError(
                f"{spec.settings.policy.path or 'an agent'} records another environment than "
                f"{self.run.provenance['policy']['path']}: {', '.join(differences)}",
                "A population plays one environment. Name it with env=, env.kwargs and env.wrappers.",
            )
        self._recorded_envs.append(checkpoint.env)

    def _build(self, spec: RunSpec, checkpoint: Checkpoint, prepare: bool = True) -> NetworkPolicy:
        try:
            policy = checkpoint.build(self.run.policy.task)
            if not isinstance(policy, NetworkPolicy):
                raise InputError("a population's agents must be networks or functions", "Evaluate this one by itself.")
            if self._welford and policy.normalizer is not None:
                raise InputError(
                    f"{spec.settings.policy.path or 'an agent'} has a normaliser, and evaluator.standardize adds one",
                    "Leave out evaluator.standardize. policy.normalizer=none would drop the agent's own instead.",
                )
            policy.normalizer = self._welford or policy.normalizer
            return policy.prepare(self.run.device) if prepare else policy
        except MisfitError:
            load(spec)  # raises it again, with the agent's name and a hint
            raise


def _batch(architecture: Architecture, members: list[int], tensors: list[Tensor]) -> AgentGroup:
    return AgentGroup(
        members, architecture.policy(tensors, len(members)), [] if architecture.exact else [ROUNDING_VARIES]
    )


def _tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for _, tensor in named_tensors(module)]


def _same_tensors(module: nn.Module, network: nn.Module) -> bool:
    ours, theirs = _tensors(module), _tensors(network)
    return len(ours) == len(theirs) and all(
        one.dtype == other.dtype and torch.equal(one.cpu(), other.cpu())
        for one, other in zip(ours, theirs, strict=True)
    )


def _copies(module: nn.Module, weights: Tensor) -> Iterator[nn.Module]:
    for row in weights:
        agent = copy.deepcopy(module)
        parameters = list(agent.parameters())
        for parameter, values in zip(parameters, row.split([each.numel() for each in parameters]), strict=True):
            parameter.copy_(values.reshape(parameter.shape))
        yield agent
