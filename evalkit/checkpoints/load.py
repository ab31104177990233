"""From the ``policy.*`` settings to a checkpoint: finds the file, picks its reader and applies what all share."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import existing, require_exists
from evalkit.checkpoints import discovery, factory, hub, sidecar, surroundings
from evalkit.checkpoints.checkpoint import Checkpoint, Critic
from evalkit.checkpoints.formats.known import FORMATS, format_of
from evalkit.checkpoints.formats.sb3 import zoo
from evalkit.checkpoints.normalizers import choose
from evalkit.policies.policy import Policy
from evalkit.policies.random import random_policy
from evalkit.policies.task import Task
from evalkit.settings.parsing import merge
from evalkit.settings.policy import PolicySettings
from evalkit.settings.presets import PRESETS
from evalkit.tensors.default_dtype import float32_by_default

_DEMOS = PRESETS / "policy" / "demo"
_DEFAULT_DEMO = "CartPole-v1"
_BUILT_IN_WRAPPERS = (zoo.ATARI, zoo.FRAME_STACK, zoo.TIME_FEATURE)
_FACTORY = re.compile(r"([\w.]+|(?!hf://).+\.py):[\w.]+")


def load_checkpoint(settings: PolicySettings, env_id: str | None = None, model: object = None) -> Checkpoint:
    """Read the policy that ``settings`` names, or wrap a live ``model``, which is left as it is.

    ``env_id`` is the environment that the user chose, if any. Readers need not look at ``policy.normalizer``, except
    to skip their own statistics when it is set: whatever it names replaces the policy's normaliser here.

    Raises:
        InputError: The file is missing, damaged, foreign or unsafe, or a setting doesn't apply to it.
    """
    name = settings.path or ""
    is_factory = model is None and _FACTORY.fullmatch(name) is not None and not existing(name)
    if (settings.weights or settings.kwargs) and not is_factory:
        raise InputError("policy.weights and policy.kwargs only apply to policy=module:factory")
    if model is not None:
        checkpoint = factory.read_live(model, settings)
    elif is_factory:
        checkpoint = factory.read(name, settings)
    elif name == "random" and not Path(name).is_file():
        checkpoint = Checkpoint(format="random", build=random_policy)
    else:
        checkpoint, settings = _read_with_sidecar(_locate(name, env_id, settings.commit), settings)
    if model is None and not settings.trust:
        checkpoint = _without_code(checkpoint)
    return _amended(_with_chosen_normalizer(checkpoint, settings), lambda policy: choose.tune(policy, settings))


def _locate(name: str, env_id: str | None, commit: str | None) -> Path:
    if not name:
        raise InputError("no policy is given", "Set policy to a checkpoint, random, demo or module:factory.")
    if name == "demo" and not Path(name).is_file():
        return _demo(env_id or _DEFAULT_DEMO)
    if hub.is_remote(name):
        return hub.fetch(name, commit)
    return require_exists(name, ["random", "demo"])


def _demo(env_id: str) -> Path:
    demos = {path.stem: path for path in sorted(_DEMOS.glob("*.pt"))}
    if env_id not in demos:
        hint = f"There is one for {', '.join(demos)}. policy=random runs anywhere."
        raise InputError(f"there is no demo policy for {env_id}", hint)
    return demos[env_id]


def _read(path: Path, settings: PolicySettings) -> Checkpoint:
    if discovery.is_prt_rl_folder(path):
        path /= discovery.PRT_RL_POLICY
    return FORMATS[format_of(path)].read(path, settings)


def _read_with_sidecar(path: Path, typed: PolicySettings) -> tuple[Checkpoint, PolicySettings]:
    beside = sidecar.read_sidecar(path, typed)
    with float32_by_default():
        checkpoint = replace(_read(path, beside.policy), path=path)
    checkpoint = replace(checkpoint, build=float32_by_default()(checkpoint.build))

    def annotate(policy: Policy) -> None:
        policy.assumptions += beside.assumptions
        policy.warnings += surroundings.doubts(path, checkpoint, beside.policy, policy)

    env, side_files = merge(checkpoint.env, beside.env), (*checkpoint.side_files, *beside.files)
    refused = {key: error for key, error in checkpoint.refused_env.items() if key not in beside.env}
    return _amended(replace(checkpoint, env=env, refused_env=refused, side_files=side_files), annotate), beside.policy


def _without_code(checkpoint: Checkpoint) -> Checkpoint:
    """Move to ``refused_env`` each recorded setting that would have a module imported or a ``${...}`` resolved."""
    refused = {}
    for key, value in checkpoint.env.items():
        wrappers = (value or []) if key == "wrappers" else []
        targets = [wrapper.get("_target_") if isinstance(wrapper, dict) else None for wrapper in wrappers]
        named = [target for target in targets if target not in _BUILT_IN_WRAPPERS]
        text = repr(value)
        if named or (key == "id" and ":" in text) or "${" in text or text.count("_target_") > len(targets):
            refused[key] = InputError(
                f"{checkpoint.path} comes with env.{key}={text[:300]}, and a file can't choose code to run",
                "Allow that only if you trust whoever made the file.",
                [f"env={value}" if key == "id" else "policy.trust=true"],
            )
    env = {key: value for key, value in checkpoint.env.items() if key not in refused}
    return replace(checkpoint, env=env, refused_env=checkpoint.refused_env | refused)


def _with_chosen_normalizer(checkpoint: Checkpoint, settings: PolicySettings) -> Checkpoint:
    if settings.normalizer is None:
        return checkpoint
    chosen = choose.chosen_statistics(settings.normalizer, settings.trust, settings)
    side_files = tuple(dict.fromkeys((*checkpoint.side_files, *chosen.files)))
    return _amended(replace(checkpoint, normalizer=chosen.description, side_files=side_files), chosen.apply)


def _amended(checkpoint: Checkpoint, amend: Callable[[Policy], None]) -> Checkpoint:
    """The checkpoint, with ``amend`` applied to every policy that it builds."""

    def build(task: Task) -> Policy:
        policy = checkpoint.build(task)
        amend(policy)
        return policy

    def build_critic(task: Task) -> Critic:
        assert checkpoint.build_critic is not None
        critic = checkpoint.build_critic(task)
        amend(critic.values)
        return critic

    return replace(checkpoint, build=build, build_critic=checkpoint.build_critic and build_critic)
