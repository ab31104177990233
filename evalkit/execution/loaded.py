"""Reads the checkpoint, makes the environment, and checks that they fit."""

import re
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from evalkit._util import heartbeat
from evalkit._util.errors import InputError, Notice, describe_exception
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.load import load_checkpoint
from evalkit.envs.backend import Backend
from evalkit.envs.batched import SlotError
from evalkit.envs.opening import open_env
from evalkit.execution import inputs, teams
from evalkit.execution.spec import RunSpec
from evalkit.execution.versions import code_of_env, code_of_metrics, code_of_run, loaded_versions
from evalkit.policies.network.normalizers import Standardize
from evalkit.policies.policy import Policy
from evalkit.policies.task import MisfitError, Task
from evalkit.results.result import Provenance
from evalkit.rollout.devices import device_label, find_device
from evalkit.rollout.isolation import isolated
from evalkit.settings.env import EnvSettings, resolve_env
from evalkit.settings.parsing import parse
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings

_NO_DISTRIBUTION = Notice(
    "no_distribution", "deterministic=false changes nothing: this policy has no distribution to sample from."
)


@dataclass(frozen=True)
class LoadedRun:
    """A policy that is ready to act, and the environment that it fits. It travels as its spec, and is loaded anew."""

    spec: RunSpec
    checkpoint: Checkpoint
    backend: Backend
    policy: Policy
    device: torch.device
    provenance: Provenance
    others: dict[str, Checkpoint] = field(default_factory=dict)  # of a game's other players

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """Named as in ``settings.players``."""
        return {"policy": self.checkpoint, **self.others}

    @property
    def runs_users_code(self) -> bool:
        is_users = any(each.format in ("factory", "python") for each in self.checkpoints.values())
        settings = self.spec.settings
        adds_code = settings.metrics or any(own.trust or own.wrappers for own in settings.players.values())
        return is_users or not self.backend.traits.is_known_safe or bool(adds_code)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(build, is_copy=True), (self.spec,)


def build(spec: RunSpec, is_copy: bool = False) -> LoadedRun:
    """``is_copy``: another process has loaded the run, and found which files the policy's own code leaves alone."""
    settings = spec.settings
    before = inputs.file_hashes(settings) if spec.files is None else spec.files
    name = settings.policy.path or f"<{type(spec.model).__name__}>"
    if is_team_alone := settings.policy.path is None and spec.model is None and settings.team:
        name = " + ".join(str(own.path) for player, own in settings.others.items() if player != "opponent")
    with isolated(), heartbeat.inside(heartbeat.Call.LOADING):
        device = find_device(settings.device.name)
        checkpoint = teams.NO_POLICY if is_team_alone else load_checkpoint(settings.policy, settings.env.id, spec.model)
        env, assumptions = settings.env, list[str]()
        if spec.env is None:
            env, assumptions = _with_recorded(settings, checkpoint, name)
        elif env.frame_skip is None and (skip := checkpoint.env.get("frame_skip")):
            env, assumptions = replace(env, frame_skip=skip), [f"as the checkpoint records: env.frame_skip={skip}"]
        num_envs = None if settings.num_envs == "auto" else settings.num_envs
        backend = open_env(env, spec.env, settings.policy.wrappers, settings.metrics, num_envs)
        if backend.game:
            backend, policy, others, players = teams.seat(spec, checkpoint, backend, device)
        else:
            teams.require_one_agent(spec, backend)
            policy, others, players = _prepared(checkpoint, name, backend, settings, device), {}, {}
    warnings = [*policy.warnings, *backend.warnings, *_other_env(checkpoint, policy.task)]
    if not settings.deterministic and not policy.noise_size:
        warnings.append(_NO_DISTRIBUTION)
    described, now = checkpoint.describe(name, policy.assumptions + assumptions), inputs.file_hashes(settings)
    if players:
        described["others"] = players
    read = [
        n
        for n in {**before, **now}
        if not inputs.is_argument(n) or (is_copy and n in before and not n.startswith("env."))
    ]
    inputs.require_unchanged(*({n: hashes[n] for n in read if n in hashes} for hashes in (before, now)))
    spec = replace(spec, files={n: sha for n, sha in before.items() if now.get(n) == sha})
    versions, modules = code_of_run(settings, checkpoint.format, *(each.format for each in others.values()))
    env_versions, env_modules = code_of_env(settings.env, backend.modules)
    named = {n: sha for n, sha in before.items() if inputs.is_argument(n)}
    provenance = Provenance(
        env=backend.info,
        policy=described,
        warnings=warnings,
        device=device_label(device),
        backend=backend.name,
        versions=loaded_versions() | versions | env_versions,
        modules=modules,
        sources={
            "metrics": code_of_metrics(settings.metrics),
            "env": env_modules | {n: sha for n, sha in named.items() if n.startswith("env.")},
            "policy": {n: sha for n, sha in named.items() if not n.startswith("env.")},
        },
    )
    return LoadedRun(spec, checkpoint, backend, policy, device, provenance, others)


def _prepared(
    checkpoint: Checkpoint, name: str, backend: Backend, settings: RunSettings, device: torch.device
) -> Policy:
    task = Task(backend.info["id"], backend.observation_space, backend.action_space, settings.deterministic)
    try:
        policy = checkpoint.build(task)
        _normalise_once(policy, backend, settings.policy, name)
        policy = policy.prepare(device, backend.info.get("num_envs") or settings.planned_episodes)
    except MisfitError as error:
        raise _misfit(error, name, task, checkpoint) from error
    if policy.one_at_a_time and backend.info.get("num_envs", 1) > 1:
        raise InputError(
            f"{name} keeps a state that cannot be set aside, and the rows of {task.env_id} must play side by side",
            retry_with=["num_envs=1"],
        )
    if policy.needs_mask:
        _require_masks(backend, name)
    return policy


def _family(env_id: str) -> str:
    """The task that an id names, whatever its module, namespace, version or Atari protocol."""
    return re.sub(r"^.*[:/]|(NoFrameskip)?-v\d+$", "", env_id)


def _normalise_once(policy: Any, backend: Backend, settings: PolicySettings, name: str) -> None:
    own = getattr(policy, "normalizer", None)
    if own is None or not backend.normalizers:
        return
    theirs = backend.normalizers[0]
    if settings.normalizer not in (None, "online"):
        text = f"Observations are normalised twice: by {theirs.name}, and then by policy.normalizer."
        policy.warnings.append(Notice("normalizer", text))
    elif any(
        isinstance(own, Standardize) and each.moments and own.equals(*each.moments) for each in backend.normalizers
    ):
        policy.normalizer = None
        policy.assumptions.append(f"the environment's {theirs.name} has the same statistics, so they are applied once")
    else:
        raise InputError(
            f"{name} normalises observations, and so does {theirs.name} in the environment",
            "Name the environment without it. If the environment's statistics are those from training, "
            "policy.normalizer=none uses them alone.",
        )


def _with_recorded(settings: RunSettings, checkpoint: Checkpoint, name: str) -> tuple[EnvSettings, list[str]]:
    """The user's settings over those that the checkpoint records, and a note for each recorded one that applies."""
    env, own = settings.env, settings.policy.wrappers
    for key, refusal in checkpoint.refused_env.items():
        if getattr(env, key) in (None, {}) and not (key == "wrappers" and own):
            raise refusal
    recorded = parse(EnvSettings, checkpoint.env, "env.")
    if own:  # a recorded wrapper that is named as the policy's is not applied twice
        others = [each for each in recorded.wrappers or [] if all(each["_target_"] != one["_target_"] for one in own)]
        recorded = replace(recorded, wrappers=others or None)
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
    return [
        Notice("other_env", f"The checkpoint records {recorded} as its environment, and was played on {task.env_id}.")
    ]


def _misfit(error: MisfitError, name: str, task: Task, checkpoint: Checkpoint) -> MisfitError:
    message = f"{name} does not fit {task.env_id}\n{error.message}"
    recorded = checkpoint.env.get("id")
    if error.hint or error.retry_with:
        return MisfitError(message, error.hint, error.retry_with)
    if recorded is not None and _family(recorded) != _family(task.env_id):
        return MisfitError(message, f"The checkpoint records {recorded} as its environment.", [f"env={recorded}"])
    return MisfitError(message, "Give the env, env.kwargs and env.wrappers that the policy was trained with.")


def _require_masks(backend: Backend, name: str) -> None:
    try:
        with closing(backend.batch(1)) as env:
            env.reset_slots(*np.zeros((2, 1), np.int64))
            env.action_masks(slice(None))
    except (SlotError, NotImplementedError) as error:
        why = f" ({describe_exception(error.__cause__)})" if error.__cause__ else ""
        raise InputError(
            f"{name} was trained with action masks, and {backend.info['id']} gives none{why}",
            'Give the environment an action_masks() method or an info["action_mask"], by env.wrappers if need be.',
        ) from error
