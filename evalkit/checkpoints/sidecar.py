"""``<checkpoint's file name>.yaml``: settings that are typed once. It is data, so it can't choose code to run."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, did_you_mean
from evalkit.checkpoints.formats.signs import sidecar_path
from evalkit.settings.env import EnvSettings
from evalkit.settings.files import read_settings
from evalkit.settings.marks import Mark, marked
from evalkit.settings.parsing import parse
from evalkit.settings.policy import PolicySettings

_KEYS = {"policy": marked(PolicySettings, Mark.RECORDABLE), "env": marked(EnvSettings, Mark.RECORDABLE)}
_EXAMPLE = "Write it like: policy: {activation: relu}"


@dataclass(frozen=True)
class Sidecar:
    """The policy settings with the file's filled in, the env settings that it holds, and how to report both."""

    policy: PolicySettings
    env: dict[str, Any] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    assumptions: tuple[str, ...] = ()


def read_sidecar(checkpoint: Path, typed: PolicySettings) -> Sidecar:
    """Read the settings beside a checkpoint, if there are any. What the user typed wins."""
    path = sidecar_path(checkpoint)
    if not path.is_file():
        return Sidecar(typed)
    data = read_settings(path, _EXAMPLE) or {}
    try:
        policy, env = _sections(data, typed.trust)
        policy = {key: value for key, value in policy.items() if value is not None and getattr(typed, key) is None}
        for key in (key for key, value in policy.items() if "${" in str(value)):
            raise InputError("a file cannot use ${...}", "Give the setting yourself:", [f"policy.{key}={policy[key]}"])
        kept = parse(PolicySettings, policy, "policy.")
        parsed_env = parse(EnvSettings, env, "env.")
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint, error.retry_with) from error
    used = {key: getattr(kept, key) for key in policy}
    shown = " ".join(f"policy.{key}={value}" for key, value in used.items())
    if used.get("normalizer", "none") not in ("none", "online"):
        used["normalizer"] = str(path.parent / used["normalizer"])
    assumptions = (f"{shown}, from {path.name}",) if used else ()
    return Sidecar(replace(typed, **used), {key: getattr(parsed_env, key) for key in env}, (path,), assumptions)


def _sections(data: Any, trust: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    if not isinstance(data, dict):
        raise InputError("it holds no settings", _EXAMPLE)
    given: dict[str, Any] = {}
    for name, value in data.items():
        if isinstance(value, dict) and name in _KEYS:
            given |= {f"{name}.{key}": item for key, item in value.items()}
        elif value is not None:
            given["env.id" if name == "env" else str(name)] = value
    if given.pop("policy.trust", False) and not trust:
        hint = "Only you can, and only do so if you trust whoever made the checkpoint."
        raise InputError("a file cannot grant trust", hint, ["policy.trust=true"])
    allowed = [f"{section}.{key}" for section, keys in _KEYS.items() for key in keys]
    for name in given.keys() - allowed:
        hint = did_you_mean(name, allowed) or f"It may set {', '.join(allowed)}."
        raise InputError(f"{name} cannot be set here", hint)
    policy, env = ({key: given[f"{part}.{key}"] for key in _KEYS[part] if f"{part}.{key}" in given} for part in _KEYS)
    return policy, env
