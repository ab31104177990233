"""Commands that play a result's episodes again, built from its config alone."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from evalkit.results.result import Result
from evalkit.settings.presets import SHORTHANDS
from evalkit.settings.run import RunSettings

# What makes an episode what it is, and then which episodes were played and how they were judged.
_OF_AN_EPISODE = ("env", "policy", "deterministic", "device")
_OF_A_RUN = (*_OF_AN_EPISODE, "evaluator", "episodes", "seed", "env_seeds", "baseline", "gate")
_PATHS = ("policy", "policy.weights", "policy.normalizer", "baseline")  # the command line takes these as typed
_BARE = re.compile(r"(?!(null|true|false)$)[a-z_][\w.:/-]*|[\d.]+%", re.IGNORECASE | re.ASCII)


def can_be_repeated(result: Result) -> bool:
    """Not so if the policy was a Python object, or an agent whose episode depended on its lineage."""
    return result.config["policy"]["path"] is not None and result.evaluator != "fitness"


def repeat_command(result: Result) -> str:
    """The whole run again, into a new folder."""
    return _command(result, _OF_A_RUN)


def replay_command(result: Result, env_seed: int) -> str:
    """One episode again, with a video."""
    return _command(result, _OF_AN_EPISODE, f"env_seeds=[{env_seed}]", "record.video=all")


def _command(result: Result, keys: tuple[str, ...], *more: str) -> str:
    given = {key: result.config[key] for key in keys}
    return shlex.join(["evalkit", "run", *_arguments(given, asdict(RunSettings())), *more])


def _arguments(given: Mapping[str, Any], defaults: Mapping[str, Any], group: str = "") -> Iterator[str]:
    """``key=value`` for each setting that is not at its default."""
    for name, value in given.items():
        key = group if SHORTHANDS.get(group) == name else f"{group}.{name}" if group else name
        if value == defaults.get(name):
            continue
        if isinstance(value, dict) and defaults.get(name):
            yield from _arguments(value, defaults[name], key)
        else:
            yield f"{key}={value if key in _PATHS else _typed(value)}"


def _typed(value: Any) -> str:
    """``value`` in Hydra's override grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _BARE.fullmatch(value):
        return value
    # Backslashes are doubled only where they would escape something: an interpolation, a quote or the closing quote.
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + (match[2] and '\\"'), literal) + '"'
