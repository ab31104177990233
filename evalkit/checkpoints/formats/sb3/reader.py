"""Reads a Stable-Baselines3 or sb3-contrib model, from its zip and the files beside it or from the live object."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError, Notice, one_of
from evalkit.checkpoints.checkpoint import Checkpoint, Critic
from evalkit.checkpoints.formats.sb3 import networks
from evalkit.checkpoints.formats.sb3.features import encoder
from evalkit.checkpoints.formats.sb3.fit import check_fit, other_bounds
from evalkit.checkpoints.formats.sb3.normalization import Normalization, live_normalization, zip_normalization
from evalkit.checkpoints.formats.sb3.policy_file import read_policy
from evalkit.checkpoints.formats.sb3.sampling import HeldNoisePolicy, StateDependentNoise
from evalkit.checkpoints.formats.sb3.saved import SavedModel, copy_live, read_zip
from evalkit.checkpoints.formats.sb3.side_files import find_side_files
from evalkit.checkpoints.formats.sb3.zoo import ATARI, read_zoo_run
from evalkit.checkpoints.normalizers.vecnormalize import copy_vecnormalize
from evalkit.checkpoints.questions import OPEN
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.whole_models import describe_model
from evalkit.policies.network.heads import Direct
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.recurrent import Recurrent
from evalkit.policies.task import Task, sample_observations
from evalkit.settings.policy import PolicySettings

_ONE_VALUE = spaces.Box(-np.inf, np.inf, (1,))


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Read a zip. No pickled code runs, except a custom activation or features extractor under ``policy.trust``."""
    return _with_side_files(read_zip(path, settings.trust), path, settings)


def read_policy_file(path: Path, settings: PolicySettings) -> Checkpoint:
    """Read what ``model.policy.save`` wrote, which has no discount and so no critic to judge."""
    return replace(_with_side_files(read_policy(path, settings.trust), path, settings), build_critic=None)


def _with_side_files(saved: SavedModel, path: Path, settings: PolicySettings) -> Checkpoint:
    files = find_side_files(path)
    zoo = read_zoo_run(files)
    normalization = zip_normalization(saved, path, files, zoo, settings)
    on_atari = any(wrapper["_target_"] == ATARI for wrapper in zoo.env.get("wrappers", ()))
    checkpoint = _Model(saved, normalization, settings, on_atari).checkpoint()
    side_files = tuple(file for file in (normalization.file, files.arguments, files.config) if file)
    return replace(checkpoint, env=zoo.env, refused_env=zoo.refused_env, side_files=side_files)


def read_live(model: Any, settings: PolicySettings) -> Checkpoint:
    """A snapshot of a model and of its VecNormalize. Nothing of the caller's changes, and training may go on."""
    saved, wrapper = copy_live(model), model.get_vec_normalize_env()
    statistics = None if wrapper is None else copy_vecnormalize(wrapper)
    return _Model(saved, live_normalization(saved, statistics, settings), settings).checkpoint()


@dataclass(frozen=True)
class _Model:
    saved: SavedModel
    normalization: Normalization
    settings: PolicySettings
    on_atari: bool = False

    def checkpoint(self) -> Checkpoint:
        saved, statistics = self.saved, self.normalization.statistics
        if self.settings.key is not None:
            raise InputError(f"policy.key does not apply to {saved.name}, which has one actor", "", ["policy.key=null"])
        with archives.reading(saved.name):
            weights = networks.open_weights(saved, self.settings.activation)
            actor = networks.read_actor(weights)
            network, head = networks.network_and_head(saved, actor, saved.action_space, deterministic=False)
            self._check_shapes(network, head.width)
        steps, layers = (
            saved.attributes.get("num_timesteps"),
            describe_model(nn.Sequential(*actor.trunk, *actor.output)),
        )
        return Checkpoint(
            format="sb3",
            build=self.build,
            build_critic=self.build_critic if networks.has_value_function(saved) else None,
            step=int(steps) if isinstance(steps, int | np.integer) else None,
            architecture=f"{saved.policy_class.rpartition('.')[2]}: {layers}",
            parameters=sum(saved.weights[key].numel() for key in weights.used),
            observation_space=saved.observation_space,
            action_space=saved.action_space,
            normalizer="VecNormalize, frozen" if statistics and statistics.moments else None,
            unknown={"policy.normalizer": OPEN["policy.normalizer"]} if self.normalization.missing else {},
        )

    def build(self, task: Task) -> NetworkPolicy:
        saved, chosen_squash = self.saved, self.settings.squash
        check_fit(saved, task, any_bounds=chosen_squash is not None)
        weights = networks.open_weights(saved, self.settings.activation)
        actor = networks.read_actor(weights)
        if isinstance(task.action_space, spaces.Box) and chosen_squash not in (None, actor.squash):
            raise InputError(
                f"policy.squash={chosen_squash}, but {saved.name} records that it uses {actor.squash}",
                retry_with=[f"policy.squash={actor.squash}"],
            )
        require_bounds(task, actor.squash)
        network, head = networks.network_and_head(saved, actor, task.action_space, task.deterministic)
        make = (
            partial(HeldNoisePolicy, period=self._noise_period())
            if isinstance(head, StateDependentNoise)
            else NetworkPolicy
        )
        policy = make(task, network, head, **self._inputs(task), is_user_module=weights.is_user_module)
        policy.warnings += other_bounds(saved, task, self.normalization.statistics is not None)
        policy.needs_mask = networks.is_maskable(saved)
        policy.assumptions += self.normalization.assumptions
        if not saved.attributes:
            policy.assumptions.append("the policy's class is the stock one with these layers; the file doesn't name it")
        policy.warnings += [Notice("normalizer", text) for text in self.normalization.warnings]
        return policy

    def build_critic(self, task: Task) -> Critic:
        saved, statistics = self.saved, self.normalization.statistics
        check_fit(saved, task, any_bounds=True)
        inputs = self._inputs(task)
        if statistics is None and self.normalization.rewards_scaled:
            raise InputError(
                f"{saved.name} was trained behind VecNormalize, so its values may be in units of scaled rewards",
                "Give the statistics, which hold the scale.",
                [f"policy.normalizer={one_of(['FILE'])}"],
            )
        with archives.reading(f"the critic of {saved.name}"):
            weights = networks.open_weights(saved, self.settings.activation)
            network = networks.value_network(weights)
            self._check_shapes(network, 1)
            discount = float(saved.attributes["gamma"])
        values = NetworkPolicy(task, network, Direct(_ONE_VALUE), **inputs, is_user_module=weights.is_user_module)
        if self.on_atari:
            values.warnings.append(
                "Atari training clips rewards and ends episodes at a lost life, so these values don't predict a "
                "whole game's raw return."
            )
        return (
            Critic(values, discount, statistics.reward_scale, statistics.reward_clip)
            if statistics
            else Critic(values, discount)
        )

    def _inputs(self, task: Task) -> dict[str, Any]:
        if self.normalization.missing:
            raise self.normalization.missing
        statistics, space = self.normalization.statistics, task.observation_space
        return {"encoder": encoder(self.saved, space), "normalizer": statistics and statistics.normalizer(space)}

    def _noise_period(self) -> int | None:
        """Training drew a new gSDE matrix at the start of each rollout, and every ``sde_sample_freq`` steps."""
        periods = (self.saved.attributes.get("sde_sample_freq"), self.saved.rollout_steps)
        return min((period for period in periods if isinstance(period, int) and period > 0), default=None)

    def _check_shapes(self, network: nn.Module, width: int) -> None:
        """Run the network on its own spaces, so that damage is never reported as a misfit with the environment."""
        space = self.saved.observation_space
        features = encoder(self.saved, space)(sample_observations(space, 1))
        with torch.no_grad():
            network.eval()
            is_recurrent = isinstance(network, Recurrent)
            output = network(features, network.initial_memory()[None])[0] if is_recurrent else network(features)  # type: ignore[operator]
        if output.shape != (1, width):
            raise ValueError(f"the network has {output.shape[-1]} outputs, not {width}")
