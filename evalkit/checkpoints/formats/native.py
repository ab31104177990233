"""evalkit's own checkpoint: plain data and tensors that describe the whole policy. ``weights_only=True`` loads it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torch import Tensor, nn

from evalkit._util.errors import InputError, Notice, describe_exception
from evalkit._util.files import atomic_path, plain
from evalkit.checkpoints.checkpoint import Checkpoint, Critic
from evalkit.checkpoints.whole_models import describe_model
from evalkit.core.spaces import describe_space, leaves
from evalkit.envs.opening import open_env
from evalkit.policies.network.features import FloatFeatures
from evalkit.policies.network.heads import Direct, Gaussian, Head, usual_head
from evalkit.policies.network.layers import build_layers, describe_layers
from evalkit.policies.network.models import require_bounds
from evalkit.policies.network.normalizers import Standardize, StandardizeKeys
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.env import EnvSettings
from evalkit.settings.marks import Mark, marked
from evalkit.settings.policy import PolicySettings, Squash
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings

FORMAT = "evalkit"
FORMAT_VERSION = 1

_RECORDED_ENV_SETTINGS = marked(EnvSettings, Mark.RECORDABLE)
_VALUE_SPACE = spaces.Box(-np.inf, np.inf, (1,))


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a file holds.

    Attributes:
        network: A chain of stock layers, or a ``RecurrentNetwork``; it gives logits, or means of Box actions.
        flat: It reads ``FlatFeatures``, and not the observation in its own shape.
        log_std: For each Box action in turn, if they can be sampled.
        critic: A network like ``network`` that gives V(observation) under ``discount``.
    """

    env: EnvSettings
    observation_space: Space
    action_space: Space
    network: nn.Module
    flat: bool = True
    squash: Squash = "clip"
    log_std: Tensor | None = None
    normalizer: Standardize | StandardizeKeys | None = None
    critic: nn.Module | None = None
    discount: float | None = None
    step: int | None = None


def save_policy(
    network: nn.Module,
    path: str | PathLike[str],
    env: str | Mapping[str, Any],
    *,
    squash: Squash | None = None,
    log_std: Any = None,
    normalizer: Mapping[str, Any] | None = None,
    step: int | None = None,
) -> None:
    """Save a policy so that ``evalkit run policy=PATH`` needs no other setting.

    Args:
        network: An ``nn.Sequential`` of stock layers, at most one of them an RNN, GRU or LSTM. It maps the
            flattened observation (an image, if it starts with a convolution) to logits, or to a Box action's mean.
        env: What ``env=`` takes, or a dict of the ``env.*`` settings.
        squash: As ``policy.squash``. Box actions need it.
        log_std: The log of each Box action's standard deviation, for ``deterministic=false``.
        normalizer: ``{"mean": ..., "std": ..., "clip": 10.0}`` ("clip" is optional) makes the network's input
            ``clip((observation - mean) / std)``.
        step: How many steps it was trained for.

    Raises:
        InputError: The network has other layers, or doesn't fit the environment.
    """
    settings = from_keywords(RunSettings, {"env": env, "policy__squash": squash})
    backend = open_env(settings.env)
    if squash is None and any(isinstance(leaf, spaces.Box) for leaf in leaves(backend.action_space)):
        raise InputError(
            "a policy with Box actions needs squash", "Pass squash='tanh', 'clip', 'clip_scale' or 'none'."
        )
    if normalizer is not None and not {"mean", "std"} <= normalizer.keys() <= {"mean", "std", "clip"}:
        raise InputError(f"normalizer has the keys {list(normalizer)}", "Give mean, std and, if you like, clip.")
    contents = Contents(
        env=settings.env,
        observation_space=backend.observation_space,
        action_space=backend.action_space,
        network=network,
        flat=not any(isinstance(layer, nn.Conv2d) for layer in network.modules()),
        squash=squash or "clip",
        log_std=None if log_std is None else torch.as_tensor(log_std),
        normalizer=None if normalizer is None else _standardize(normalizer),
        step=step,
    )
    payload = to_payload(contents)
    task = Task(backend.info["id"], backend.observation_space, backend.action_space)
    try:
        read(payload, PolicySettings()).build(task).prepare()
    except MisfitError as error:
        raise InputError(f"the network does not fit {task.env_id}\n{error.message}") from error
    write_payload(payload, Path(path))


def to_payload(contents: Contents) -> dict[str, Any]:
    """The dict that the file holds. Readers ignore keys that they don't know."""
    env = {name: getattr(contents.env, name) for name in _RECORDED_ENV_SETTINGS}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "env": plain({name: value for name, value in env.items() if value}),
        "observation_space": _space_data(contents.observation_space),
        "action_space": _space_data(contents.action_space),
        "flat": contents.flat,
        "layers": describe_layers(contents.network),
        "squash": contents.squash,
        "log_std": None if contents.log_std is None else contents.log_std.detach().cpu().float().flatten().clone(),
        "normalizer": _normalizer_data(contents.normalizer),
        "critic_layers": None if contents.critic is None else describe_layers(contents.critic),
        "discount": plain(contents.discount),
        "step": plain(contents.step),
    }


def write_payload(payload: Mapping[str, Any], path: Path) -> None:
    """Write the file atomically. Its bytes depend on the payload alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # By way of memory, since torch turns a failed write into an error that doesn't say so.
    torch.save(payload, buffer := io.BytesIO())
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def recognises(payload: object) -> bool:
    """Whether what a torch file holds is one of ours."""
    return isinstance(payload, dict) and isinstance(payload.get("format"), str) and payload["format"] == FORMAT


def read(payload: Mapping[str, Any], settings: PolicySettings) -> Checkpoint:
    """The checkpoint that a recognised payload describes."""
    contents = from_payload(payload)
    if settings.activation or settings.key:
        raise InputError("this file describes its own layers", "Leave out policy.activation and policy.key.")

    def policy_of(task: Task, layers: str, head: Head) -> NetworkPolicy:
        ours = tuple(map(describe_space, (contents.observation_space, contents.action_space)))
        if ours != tuple(map(describe_space, (task.observation_space, task.action_space))):
            raise MisfitError.between(task, *ours)
        encoder = None if contents.flat else FloatFeatures()
        normalizer = _normalizer_from(payload["normalizer"])
        return NetworkPolicy(task, build_layers(payload[layers]), head, encoder=encoder, normalizer=normalizer)

    def build(task: Task) -> NetworkPolicy:
        squash = settings.squash or contents.squash
        policy = policy_of(task, "layers", usual_head(contents.action_space, squash, contents.log_std))
        require_bounds(task, squash)
        if any(isinstance(head, Gaussian) for head in policy.modules()) and task.action_space != contents.action_space:
            policy.warnings.append(
                Notice(
                    "other_env",
                    f"The policy acts in {contents.action_space}, but {task.env_id} in {task.action_space}.",
                )
            )
        return policy

    def build_critic(task: Task) -> Critic:
        return Critic(policy_of(task, "critic_layers", Direct(_VALUE_SPACE)), contents.discount or 0.0)

    return Checkpoint(
        format=FORMAT,
        build=build,
        build_critic=None if contents.critic is None else build_critic,
        env=dict(payload["env"]),
        step=contents.step,
        architecture=describe_model(contents.network),
        parameters=sum(parameter.numel() for parameter in contents.network.parameters()),
        observation_space=contents.observation_space,
        action_space=contents.action_space,
        normalizer=None if contents.normalizer is None else "frozen statistics in the file",
    )


def from_payload(payload: Mapping[str, Any]) -> Contents:
    """The inverse of ``to_payload``."""
    version = payload.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"the policy has format version {version}, and this evalkit reads up to {FORMAT_VERSION}",
            "Upgrade evalkit.",
        )
    try:
        env = {name: payload["env"][name] for name in _RECORDED_ENV_SETTINGS if name in payload["env"]}
        settings = from_keywords(RunSettings, {"env": env, "policy__squash": payload["squash"]})
        contents = Contents(
            env=settings.env,
            observation_space=_space_from(payload["observation_space"]),
            action_space=_space_from(payload["action_space"]),
            network=build_layers(payload["layers"]),
            flat=bool(payload["flat"]),
            squash=settings.policy.squash or "clip",
            log_std=payload["log_std"],
            normalizer=_normalizer_from(payload["normalizer"]),
            critic=payload["critic_layers"] and build_layers(payload["critic_layers"]),
            discount=payload["discount"],
            step=None if payload["step"] is None else int(payload["step"]),
        )
        usual_head(contents.action_space, contents.squash, contents.log_std)
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError, AssertionError) as error:
        raise InputError(
            f"the policy is damaged ({describe_exception(error)})", "Save it again.", code="damaged"
        ) from error
    return contents


def _standardize(data: Mapping[str, Any]) -> Standardize:
    return Standardize(data["mean"], data["std"], data.get("clip", np.inf))


def _normalizer_data(normalizer: nn.Module | None) -> dict[str, Any] | None:
    if isinstance(normalizer, StandardizeKeys):
        return {"keys": {key: _normalizer_data(normalizer.parts[at]) for key, at in normalizer.positions.items()}}
    if isinstance(normalizer, Standardize):
        return {"mean": normalizer.mean.cpu().clone(), "std": normalizer.scale.cpu().clone(), "clip": normalizer.clip}
    return None


def _normalizer_from(data: Mapping[str, Any] | None) -> Standardize | StandardizeKeys | None:
    if data is not None and "keys" in data:
        return StandardizeKeys({key: _standardize(part) for key, part in data["keys"].items()})
    return None if data is None else _standardize(data)


def _space_data(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {key: _space_data(part) for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [_space_data(part) for part in space]}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": torch.tensor(space.low), "high": torch.tensor(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    return {"type": "MultiBinary", "n": plain(space.n)}


def _space_from(data: Mapping[str, Any]) -> Space:
    arguments = {name: value for name, value in data.items() if name != "type"}
    if data["type"] == "Dict":
        return spaces.Dict([(key, _space_from(part)) for key, part in data["parts"].items()])
    if data["type"] == "Tuple":
        return spaces.Tuple(map(_space_from, data["parts"]))
    if data["type"] == "Box":
        return spaces.Box(data["low"].numpy(), data["high"].numpy(), dtype=data["low"].numpy().dtype)
    kinds = {"Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete, "MultiBinary": spaces.MultiBinary}
    return kinds[data["type"]](**arguments)
