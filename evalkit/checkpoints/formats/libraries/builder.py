"""The one builder: from a blueprint and a file's tensors to a checkpoint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from evalkit._util.errors import InputError, Notice, one_of
from evalkit._util.wording import counted
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats.libraries.blueprint import OPEN_ACTIVATION, Actions, Blueprint, Stage
from evalkit.checkpoints.formats.libraries.stages import Assembly, Tensors
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT, cannot_sample
from evalkit.checkpoints.questions import OPEN, question, unused_weights
from evalkit.core.spaces import Tree, describe_space, leaves
from evalkit.policies.network.features import FlatFeatures
from evalkit.policies.network.heads import BETA_MEANING, Beta, Gaussian, Head, usual_head
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.normalizers import Standardize
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import PolicySettings


def checkpoint_of(blueprint: Blueprint, tensors: Tensors, settings: PolicySettings) -> Checkpoint:
    """Raises InputError unless every tensor is used or known to play no part, or ``policy.key`` names the actor."""
    plan = Assembly(tensors, settings.activation, blueprint.config)
    network = plan.network(blueprint.stages)
    if not settings.key:
        tensors.refuse_leftovers(blueprint.idle)
    builder = _Builder(blueprint, tensors, settings, plan)
    names_the_actor = any((settings.key or "") in name for name in tensors.taken)
    if needless := "head" if settings.head else None if names_the_actor else "key":
        problem = f"policy.{needless} does not apply to {tensors.source}, whose library settles what acts and how"
        raise InputError(problem, "Leave it out:", [f"policy.{needless}=null"])
    if builder.overruled() and not blueprint.config:
        problem = f"policy.activation={settings.activation}, but {tensors.source} records {builder.overruled()}"
        raise InputError(problem, "Leave it out:", ["policy.activation=null"])
    step = blueprint.step
    return Checkpoint(
        format=blueprint.format,
        build=builder.build,
        env=blueprint.env,
        refused_env=blueprint.refused_env,
        side_files=(blueprint.config,) if blueprint.config else (),
        step=int(step) if isinstance(step, int | float | np.integer) and 0 <= step < 2**63 else None,
        architecture=" > ".join(plan.description).replace("( > ", "(").replace(" > joined", ", joined"),
        parameters=sum(part.numel() for part in network.parameters()),
        observation_space=blueprint.observation_space,
        action_space=blueprint.action_space,
        reads=f"shape ({plan.inputs},)",
        gives=counted(plan.outputs, "outputs"),
        normalizer=blueprint.scaling.name if blueprint.scaling else None,
        unknown=builder.unknown(is_box=plan.outputs == 1, has_halves=False),
    )


class _Within(Gaussian):
    """Clips the actions of a head that was made for other bounds."""

    def __init__(self, inner: Gaussian, space: spaces.Box, limit: float) -> None:
        super().__init__(space, "clip")
        self.inner, self.limit, self.width, self.noise_size = inner, limit, inner.width, inner.noise_size

    def draw(self, output: Tensor, noise: Tensor | None) -> Tensor:
        return self.inner.forward(output, noise, None).flatten(1).clamp(-self.limit, self.limit)


class _Parts(nn.Module):
    """Some parts of a Dict observation, one after another."""

    def __init__(self, space: spaces.Dict, keys: Sequence[str]) -> None:
        super().__init__()
        self.keys = keys
        self.flat = FlatFeatures(spaces.Tuple([space[key] for key in keys]))
        self.size = self.flat.size

    def forward(self, observation: Tree) -> Tensor:
        return self.flat.forward(tuple(observation[key] for key in self.keys))


@dataclass(frozen=True)
class _Builder:
    blueprint: Blueprint
    tensors: Tensors
    settings: PolicySettings
    plan: Assembly

    def overruled(self) -> str:
        """The recorded activations, if the user has chosen another."""
        recorded = dict.fromkeys(name for name in self.plan.recorded if name != OPEN_ACTIVATION)
        return "" if self.settings.activation in (None, *recorded) else " and ".join(recorded)

    def unknown(self, is_box: bool, has_halves: bool) -> dict[str, str]:
        actions, unknown = self.blueprint.actions, {}
        if OPEN_ACTIVATION in self.plan.recorded and not self.settings.activation:
            unknown["policy.activation"] = OPEN["policy.activation"]
        if is_box and not self.settings.squash and not actions.squash:
            unknown["policy.squash"] = OPEN["policy.squash"]
        if has_halves and not self.settings.squash and actions.squashes_if_halves:
            unknown["policy.squash"] = one_of(actions.squashes_if_halves)
        return unknown

    def build(self, task: Task) -> NetworkPolicy:
        blueprint, settings, space = self.blueprint, self.settings, task.action_space
        is_box, features = isinstance(space, spaces.Box), self.features(task)
        has_halves = self.require_fit(task, features.size)
        if unknown := self.unknown(is_box, has_halves):
            raise question(self.tensors.source, unknown)
        ending, head = self.box_ending(task, has_halves) if is_box else ([], usual_head(space))
        if not task.deterministic and not (head.noise_size and (is_box or blueprint.actions.are_logits)):
            raise cannot_sample(self.tensors.source)
        chosen = settings.activation if self.overruled() or OPEN_ACTIVATION in self.plan.recorded else None
        network = Assembly(self.tensors, chosen, blueprint.config).network([*blueprint.stages, *ending])
        policy = NetworkPolicy(task, network, head, encoder=features)
        self.normalise(policy)
        policy.assumptions += blueprint.assumptions
        if is_box:
            own = f"policy.squash={settings.squash} makes the action, whatever {blueprint.format} would do"
            policy.assumptions += [own] if settings.squash else blueprint.box_assumptions
            policy.assumptions += [BETA_MEANING] * (settings.squash == "beta" != blueprint.actions.squash)
        if blueprint.config:
            policy.assumptions.append(f"{blueprint.config} is the config that it was trained with")
        if not isinstance(task.observation_space, spaces.Box | spaces.Dict):
            policy.assumptions.append("the observation is flattened in the space's order, discrete parts one-hot")
        if left := self.tensors.leftovers(blueprint.idle):
            policy.warnings.append(unused_weights(left))
        if self.overruled():
            text = f"policy.activation={chosen} is used, though {blueprint.config} records {self.overruled()}."
            policy.warnings.append(Notice("doubtful_reading", text))
        return policy

    def features(self, task: Task) -> FlatFeatures | _Parts:
        space, keys = task.observation_space, self.blueprint.keys
        if not isinstance(space, spaces.Dict) or len(space) == 1:
            return FlatFeatures(space)
        if not keys or not set(keys) <= set(space):
            raise MisfitError.between(task, f"the keys {', '.join(keys)}" if keys else "one vector", "the same")
        return _Parts(space, keys)

    def require_fit(self, task: Task, features: int) -> bool:
        """Whether the output has a second half, for the spreads."""
        space, plan, halves = task.action_space, self.plan, self.blueprint.actions.halves
        is_box = isinstance(space, spaces.Box)
        if not is_box and (
            isinstance(space, spaces.Dict) or any(isinstance(leaf, spaces.Box) for leaf in leaves(space))
        ):
            raise InputError(
                f"evalkit cannot give {self.blueprint.format}'s actions as {describe_space(space)}", OWN_CODE_HINT
            )
        width, own = usual_head(space).width, self.blueprint.action_space
        if halves is None:
            halves = plan.outputs == 2 * width and self.blueprint.actions.std is None
        halves = is_box and halves
        was_box = isinstance(own, spaces.Box) if own is not None else is_box or self.blueprint.actions.std is not None
        if features != plan.inputs or plan.outputs != width * (1 + halves) or is_box != was_box:
            gives = counted(plan.outputs, "outputs") if own is None else describe_space(own)
            raise MisfitError.between(task, f"shape ({plan.inputs},)", gives + " for a Box" * (was_box and not is_box))
        return halves

    def box_ending(self, task: Task, has_halves: bool) -> tuple[list[Stage], Head]:
        actions, chosen, space = self.blueprint.actions, self.settings.squash, task.action_space
        assert isinstance(space, spaces.Box)
        if not task.deterministic and actions.sampled_squash:
            actions = replace(actions, squash=actions.sampled_squash)
        if chosen and chosen != actions.squash:
            actions = replace(actions, squash=chosen, bounds=None)
        own = space if actions.bounds is None else self.saved_bounds(actions, space)
        require_bounds(replace(task, action_space=own), actions.squash)
        assert actions.squash
        size, to_std = spaces.flatdim(space), actions.to_std
        ending: list[Stage] = []
        if has_halves and actions.squash == "beta":
            head: Gaussian = Beta(own)
        elif has_halves and to_std and not task.deterministic:
            ending = [lambda output: torch.cat([output[:, :size], to_std(output[:, size:].contiguous())], 1)]
            head = Gaussian(own, actions.squash, std_in_output=True)
        else:
            ending = [lambda output: output[:, :size]] if has_halves else []
            std = actions.std if actions.std is not None and actions.std.numel() in (1, size) else None
            head = Gaussian(own, actions.squash, None if std is None else std.abs().log().flatten())
        return ending, head if own is space and actions.limit == math.inf else _Within(head, space, actions.limit)

    def saved_bounds(self, actions: Actions, space: spaces.Box) -> spaces.Box:
        try:
            ends = (np.asarray(end, np.float32).ravel() for end in actions.bounds or ())
            low, high = (np.broadcast_to(end, spaces.flatdim(space)).copy() for end in ends)
            return spaces.Box(low, high)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the action range of {self.tensors.source} is damaged, or is for other actions"
            ) from error

    def normalise(self, policy: NetworkPolicy) -> None:
        """The statistics are for the flat features, which for a Box are the observation."""
        blueprint, space, chosen = self.blueprint, policy.task.observation_space, self.settings.normalizer
        scaling = None if chosen else blueprint.scaling
        steps: list[nn.Module] = []
        if blueprint.input_clip < math.inf:
            steps.append(nn.Hardtanh(-blueprint.input_clip, blueprint.input_clip))
            policy.assumptions.append(f"observations are first clipped to +-{blueprint.input_clip:g}, as in training")
        if blueprint.byte_scale != 1 and space.dtype == np.uint8:
            steps.append(Standardize(0, blueprint.byte_scale))
        if steps and chosen and chosen.lower() != "none":
            problem = f"policy.normalizer cannot be combined with how {self.tensors.source} first treats observations"
            raise InputError(problem, OWN_CODE_HINT)
        is_plain = isinstance(space, spaces.Box) and not steps
        if scaling:
            parts: list[Any] = [torch.as_tensor(part, dtype=torch.float64) for part in (scaling.mean, scaling.scale)]
            if not {part.numel() for part in parts} <= {1, self.plan.inputs}:
                raise InputError(f"{scaling.name} in {self.tensors.source} is not of the size that its network reads")
            shape = space.shape if is_plain else (-1,)
            mean, scale = (part.reshape(shape if part.numel() > 1 else ()) for part in parts)
            steps.append(Standardize(mean, scale, scaling.clip))
            policy.assumptions.append(f"observations are normalised with {scaling.name}, frozen")
        if scaling and is_plain:
            policy.normalizer = steps[0]
        elif scaling:
            policy.normalizer, policy.encoder = nn.Sequential(policy.encoder, *steps), nn.Identity()
        elif steps:
            policy.encoder = nn.Sequential(policy.encoder, *steps)
