"""The actor-critic agent: a policy and a critic, each with its own network and optimiser."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

from evalkit.checkpoints.formats.native import Contents
from evalkit.core.spaces import Tree, map_tree
from evalkit.policies.network.features import FlatFeatures
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.recurrent import RecurrentNetwork
from evalkit.policies.task import Task
from evalkit.settings.train import LearnedSettings, PpoSettings, ReinforceSettings, TrainSettings, TrpoSettings
from evalkit.training.algorithms import Algorithm, Ppo, Reinforce
from evalkit.training.batch import Batch
from evalkit.training.critics import LearnedValue, RewardToGo
from evalkit.training.distributions import StochasticPolicy
from evalkit.training.experience import Experience
from evalkit.training.moments import NOT_NORMALIZED, ObservationMoments
from evalkit.training.networks import make_network
from evalkit.training.optimizing import Logs, finite
from evalkit.training.trpo import Trpo

EMPTY_BATCH = "An update was skipped, because its batch was empty: train.min_steps=0 gathers nothing."


class Agent:
    """Trains on ``device`` and acts on the CPU. Making one seeds torch's global generator with ``settings.seed``.

    Attributes:
        notices: What the user should hear of, and how often it happened.
    """

    def __init__(self, settings: TrainSettings, task: Task, device: torch.device) -> None:
        self.settings = settings
        self.task = replace(task, deterministic=False)
        self.device = device
        self.notices: Counter[str] = Counter()
        self.encoder = FlatFeatures(task.observation_space)
        self.moments = ObservationMoments(task.observation_space) if settings.train.normalize else None
        if self.moments is not None and self.moments.misses_boxes:
            self.notices[NOT_NORMALIZED] += 1
        torch.default_generator.manual_seed(settings.seed)
        self.policy = StochasticPolicy(settings.network, self.encoder.size, task.action_space).to(device)
        self.algorithm = self._make_algorithm()
        self.critic = self._make_critic()

    @cached_property
    def actor(self) -> NetworkPolicy:
        """The sampling policy that every stream shares until the next update. On the CPU it has the live layers."""
        network = self.policy.network if self.device.type == "cpu" else copy.deepcopy(self.policy.network).cpu()
        if isinstance(network, RecurrentNetwork):  # prepare replaces its parts
            network = RecurrentNetwork(network.before, network.rnn, network.after)
        return NetworkPolicy(self.task, network, self.policy.head(), normalizer=self._normalizer()).prepare()

    def update(self, batch: Batch | None) -> Logs:
        """Learn from a batch that ``actor`` gathered.

        Raises:
            RunError: A loss or a weight is not finite. The agent is of no use afterwards.
        """
        if batch is None:
            self.notices[EMPTY_BATCH] += 1
            return {}
        experience = self.experience(batch)
        self.__dict__.pop("actor", None)
        started = perf_counter()
        advantages = self.critic.advantages(experience)
        if self.settings.algo.normalize_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        logs = {"adv_est_time": perf_counter() - started}
        logs |= _timed("policy", lambda: self._update_policy(experience, advantages))
        logs |= _timed("critic", lambda: self.critic.update(experience))
        for network in filter(None, (self.policy, self.critic.network)):
            finite(nn.utils.parameters_to_vector(network.parameters()).abs().max().item(), "the largest weight")
        if self.moments is not None:
            self.moments.add(batch.observation)
        return logs

    def experience(self, batch: Batch) -> Experience:
        """A batch that ``actor`` gathered, as the networks saw it."""
        tensors = map_tree(torch.from_numpy, vars(batch))
        columns = (
            self._encode(tensors["observation"]),
            tuple(self.policy.draws(tensors["output"], tensors["noise"])),
            tensors["reward"].float(),
            tensors["length"],
            tensors["terminated"],
            self._encode(tensors["final_observation"]),
        )
        return Experience(*map_tree(lambda values: values.to(self.device), columns))

    def contents(self, step: int) -> Contents:
        """The checkpoint of the agent as it is."""
        return Contents(
            env=self.settings.env,
            observation_space=self.task.observation_space,
            action_space=self.task.action_space,
            network=self.policy.network,
            squash=self.policy.squash,
            log_std=self.policy.log_std,
            normalizer=self._normalizer(),
            critic=self.critic.network,
            discount=self.critic.gamma,
            step=step,
        )

    def state_dict(self) -> dict[str, Any]:
        """All that later updates depend on."""
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of ``state_dict``."""
        self.__dict__.pop("actor", None)
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def _make_algorithm(self) -> Algorithm:
        algo = self.settings.algo
        if isinstance(algo, TrpoSettings):
            return Trpo(algo, self.policy, lambda notice: self.notices.update([notice]))
        if isinstance(algo, PpoSettings):
            return Ppo(algo, self.policy)
        assert isinstance(algo, ReinforceSettings)
        return Reinforce(algo, self.policy)

    def _make_critic(self) -> RewardToGo | LearnedValue:
        settings = self.settings
        if not isinstance(settings.critic, LearnedSettings):
            return RewardToGo(settings.train.gamma)
        network = make_network(settings.network, self.encoder.size, 1).to(self.device)
        return LearnedValue(settings.critic, settings.train.gamma, network)

    def _update_policy(self, experience: Experience, advantages: Tensor) -> Logs:
        with torch.no_grad():
            old = self.policy(experience.features, experience.lengths)
        return {"entropy": old.entropy().mean().item(), **self.algorithm.update(experience, advantages, old)}

    def _normalizer(self) -> Any:
        return None if self.moments is None else self.moments.frozen()

    def _encode(self, observations: Tree) -> Tensor:
        normalizer = self._normalizer()
        return self.encoder(observations if normalizer is None else normalizer(observations))

    def _stateful(self) -> dict[str, Any]:
        parts = {
            "policy": self.policy,
            "policy_optimizer": self.algorithm.optimizer,
            "critic": self.critic.network,
            "critic_optimizer": self.critic.optimizer,
            "moments": self.moments,
        }
        return {name: part for name, part in parts.items() if part is not None}


def _timed(prefix: str, update: Callable[[], Logs]) -> Logs:
    started = perf_counter()
    logs = update() | {"update_time": perf_counter() - started}
    return {f"{prefix}/{name}": value for name, value in logs.items()}
