"""Builds a recipe: loads the checkpoint, makes the environment, and checks that they fit."""

import re
from dataclasses import dataclass, replace

import torch

from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.load import load_checkpoint
from evalkit.envs.maker import EnvMaker
from evalkit.errors import InputError, describe_exception
from evalkit.files import sha256_of
from evalkit.policies.policy import Policy
from evalkit.policies.task import MisfitError, Task
from evalkit.results.result import PolicyInfo, Provenance
from evalkit.rollout.devices import device_label, find_device
from evalkit.rollout.isolation import isolated
from evalkit.rollout.recipe import Recipe
from evalkit.settings.env import EnvSettings, resolve_env
from evalkit.settings.parsing import parse
from evalkit.settings.run import DEFAULT_EPISODES, RunSettings
from evalkit.versions import loaded_versions, user_modules

_NO_DISTRIBUTION = "deterministic=false changes nothing: this policy has no distribution to sample from."


@dataclass(frozen=True)
class Setup:
    """A policy that is ready to act, and the maker of the environments that it fits."""

    checkpoint: Checkpoint
    maker: EnvMaker
    policy: Policy
    device: torch.device
    provenance: Provenance


def build_setup(recipe: Recipe) -> Setup:
    """See ``Recipe.setup``."""
    settings = recipe.settings
    name = settings.policy.path or f"<{type(recipe.model).__name__}>"
    with isolated():
        device = find_device(settings.device.name)
        checkpoint = load_checkpoint(settings.policy, settings.env.id, recipe.model)
        env, assumptions = settings.env, list[str]()
        if recipe.env is None:
            env, assumptions = _with_recorded(settings.env, checkpoint, name)
        maker = EnvMaker(env, recipe.env)
        task = Task(maker.info["id"], maker.observation_space, maker.action_space, settings.deterministic)
        try:
            policy = checkpoint.build(task).prepare(device, _most_episodes(settings))
        except MisfitError as error:
            raise _misfit(error, name, task, checkpoint) from error
        if policy.needs_mask:
            _require_masks(maker, name)
    warnings = [*policy.warnings, *maker.warnings, *_other_env(checkpoint, task)]
    if not settings.deterministic and not policy.noise_size:
        warnings.append(_NO_DISTRIBUTION)
    provenance = Provenance(
        env=maker.info,
        policy=PolicyInfo(
            path=name,
            sha256=sha256_of(checkpoint.path) if checkpoint.path else "",
            format=checkpoint.format,
            assumptions=policy.assumptions + assumptions,
            side_files={str(path): sha256_of(path) for path in checkpoint.side_files},
            step=checkpoint.step,
        ),
        warnings=warnings,
        device=device_label(device),
        backend=maker.backend,
        versions=loaded_versions(),
        modules=user_modules(settings),
    )
    return Setup(checkpoint, maker, policy, device, provenance)


def _most_episodes(settings: RunSettings) -> int:
    if settings.episodes == "auto":
        return settings.gate.max_episodes
    return len(settings.env_seeds or ()) or settings.episodes or DEFAULT_EPISODES


def _family(env_id: str) -> str:
    """The task that an id names, whatever its module, namespace, version or Atari protocol."""
    return re.sub(r"^.*[:/]|(NoFrameskip)?-v\d+$", "", env_id)


def _with_recorded(env: EnvSettings, checkpoint: Checkpoint, name: str) -> tuple[EnvSettings, list[str]]:
    """The user's settings over those that the checkpoint records, and a note for each recorded one that applies."""
    for key, refusal in checkpoint.refused_env.items():
        if getattr(env, key) in (None, {}):
            raise refusal
    recorded = parse(EnvSettings, checkpoint.env, "env.")
    if env.id is None and recorded.id is None:
        raise InputError(
            f"{name} does not say which environment it plays", "Name it with env=, such as:", ["env=cartpole"]
        )
    if env.id and recorded.id and _family(env.id) != _family(recorded.id):
        recorded = replace(recorded, kwargs={})
    merged = resolve_env(env, recorded)
    applied = [
        *(f"env.kwargs.{key}={value}" for key, value in recorded.kwargs.items() if key not in env.kwargs),
        *(f"wrapper {each['_target_'].rpartition('.')[2]}" for each in merged.wrappers or [] if env.wrappers is None),
        *([f"env.frame_skip={merged.frame_skip}"] if merged.frame_skip != env.frame_skip else []),
    ]
    return merged, [f"as the checkpoint records: {', '.join(applied)}"] if applied else []


def _other_env(checkpoint: Checkpoint, task: Task) -> list[str]:
    recorded = checkpoint.env.get("id")
    if recorded is None or recorded.rpartition(":")[2] == task.env_id.rpartition(":")[2]:
        return []
    return [f"The checkpoint records {recorded} as its environment, and was played on {task.env_id}."]


def _misfit(error: MisfitError, name: str, task: Task, checkpoint: Checkpoint) -> MisfitError:
    message = f"{name} does not fit {task.env_id}\n{error.message}"
    recorded = checkpoint.env.get("id")
    if error.hint or error.retry_with:
        return MisfitError(message, error.hint, error.retry_with)
    if recorded is not None and _family(recorded) != _family(task.env_id):
        return MisfitError(message, f"The checkpoint records {recorded} as its environment.", [f"env={recorded}"])
    return MisfitError(message, "Give the env, env.kwargs and env.wrappers that the policy was trained with.")


def _require_masks(maker: EnvMaker, name: str) -> None:
    env = maker.make()
    try:
        env.reset(0)
        env.action_mask()
    except Exception as error:
        raise InputError(
            f"{name} was trained with action masks, and {maker.info['id']} gives none ({describe_exception(error)})",
            'Give the environment an action_masks() method or an info["action_mask"], by env.wrappers if need be.',
        ) from error
    finally:
        maker.dispose(env)
