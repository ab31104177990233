"""Writes settings as the command line reads them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from evalkit.core.registry import EVALUATORS
from evalkit.settings.files import value_meant
from evalkit.settings.marks import CHANGES_RECORDS, Mark, marked
from evalkit.settings.presets import SHORTHANDS, is_like_policy
from evalkit.settings.run import RunSettings

_DEFAULTS = RunSettings()
_BARE = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_][\w.:/-]*|[\d.]+%", re.IGNORECASE | re.ASCII)


def is_path(key: str) -> bool:
    """Whether the command line takes this setting's value as typed.

    Hydra's grammar would reject or misread many a real file name: "epoch=3.ckpt", "model (1).zip", "a,b.pt", "1e5".
    """
    if is_like_policy(key):
        return True
    group, _, name = (f"{key}.{SHORTHANDS[key]}" if key in SHORTHANDS else key).rpartition(".")
    if group == "evaluator" and name != "name":
        return any(name in marked(EVALUATORS[each].settings, Mark.PATH) for each in EVALUATORS.built_in)
    owner = type(getattr(_DEFAULTS, "policy" if is_like_policy(group) else group, None) if group else _DEFAULTS)
    return is_dataclass(owner) and name in marked(owner, Mark.PATH)


def assignment(key: str, value: Any) -> str:
    """``key=value``, not yet quoted for a shell."""
    return f"{key}={escaped_text(value) if isinstance(value, str) and is_path(key) else _typed(key, value)}"


def escaped_text(text: str) -> str:
    """What an interpolation resolves to ``text``. Backslashes are doubled only where they would escape a ``${``."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def command_for(config: Mapping[str, Any], effects: Mark, *more: str) -> str:
    """The command that gives those settings of a result's ``config`` that have these effects, and ``more``."""
    # On a GPU, and on a simulator with one seed for all its rows, the episodes depend on num_envs.
    given = {key: config[key] for key in (*marked(RunSettings, effects), "num_envs") if key in config}
    defaults = asdict(_DEFAULTS)
    defaults |= {key: defaults["policy"] for key in ("baseline", "opponent") if given.get(key)}
    defaults["team"] = dict.fromkeys(given.get("team", ()), defaults["policy"])
    if given.get("gate", {}).get("statistic") == "interval" and config["episodes"] != "auto":
        defaults["gate"]["statistic"] = "interval"  # which is what a fixed count does anyway
    return shlex.join(["evalkit", "run", *_arguments(given, defaults), *more])


def names_everything(config: Mapping[str, Any]) -> bool:
    """Whether a command can give these settings. A Python object is written down in angle brackets, or as no path."""
    policy, team = config.get("policy", {}).get("path"), config.get("team", {})
    players = (policy, config["baseline"], config.get("opponent"), *team.values())
    named = [each["path"] if isinstance(each, dict) else each for each in players]
    named += [metric["fn"] for metric in config.get("metrics", {}).values() if "fn" in metric]
    return bool(policy or team) and not any(str(name).startswith("<") for name in named)


def replay_of(config: Mapping[str, Any], env_seed: int | None, *more: str) -> str | None:
    """The command that plays one episode of a run again."""
    can = names_everything({**config, "baseline": None})
    return command_for(config, CHANGES_RECORDS, f"env_seeds=[{env_seed}]", *more) if can else None


def _arguments(given: Mapping[str, Any], defaults: Mapping[str, Any], group: str = "") -> Iterator[str]:
    """An assignment for each setting that is not at its default."""
    for name, value in given.items():
        is_short = SHORTHANDS.get("policy" if is_like_policy(group) and group != "baseline" else group) == name
        key = group if is_short else f"{group}.{name}" if group else name
        if isinstance(value, dict) and defaults.get(name):
            yield from _arguments(value, defaults[name], key)
        elif value != defaults.get(name):
            yield assignment(key, value)


def _typed(key: str, value: Any) -> str:
    """``value`` in Hydra's override grammar."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_typed(f'{key}.{name}', item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(_typed(key + '.0', item) for item in value)}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _BARE.fullmatch(value) and not value_meant(key, value):
        return value
    # Backslashes are doubled only where they would escape something: an interpolation, a quote or the closing quote.
    literal = escaped_text(value)
    return '"' + re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + (match[2] and '\\"'), literal) + '"'
