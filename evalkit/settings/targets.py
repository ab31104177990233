"""An environment that is written as Hydra's ``instantiate`` takes it: ``_target_``, and its arguments beside it."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.imports import TARGET, with_colon
from evalkit.settings.env import EnvSettings
from evalkit.settings.parsing import require

_MAKERS = ("gymnasium.make", "gym.make", "gymnasium.envs.make", "gymnasium.envs.registration.make")
_SETTINGS = {each.name for each in fields(EnvSettings)}
# Settings whose names a constructor may well have too.
_COMMON_NAMES = {"id", "max_steps", "frame_skip", "options", "backend", "starts", "instances"}


def spellings(key: str, beside: Collection[str]) -> tuple[str, str] | None:
    """For a key that reaches an argument of a ``_target_``: that argument's name as in the key, and its other name."""
    group, *names = key.split(".")
    is_within = names[:1] == ["kwargs"]
    if group != "env" or not names[is_within:] or (name := names[is_within]) in {*_own(beside), TARGET, "id"}:
        return None
    return (f"env.kwargs.{name}", f"env.{name}") if is_within else (f"env.{name}", f"env.kwargs.{name}")


def _own(beside: Collection[str]) -> set[str]:
    return _SETTINGS - (_COMMON_NAMES & set(beside))


def env_of_target(env: Any, beside: Collection[str]) -> Any:
    """The same with an ``id`` and ``kwargs``, if it has a ``_target_``.

    Args:
        beside: The keys that were written along with ``_target_``. Such a ``max_steps`` is the constructor's.
    """
    if not isinstance(env, Mapping) or TARGET not in env:
        return env
    target, makes = env[TARGET], env[TARGET] in _MAKERS
    require(isinstance(target, str) and {".", ":"} & set(target), "env._target_", "like envs.battery.Battery", target)
    require("_args_" not in env, "each argument of env._target_", "given by name", env.get("_args_"))
    own = _own(beside) | ({"id"} if makes else set())
    settings = {key: value for key, value in env.items() if key in own}
    if not makes and settings.get("id") is not None:
        raise InputError(f"env has both the id {env['id']} and the _target_ {target}", "Drop one: '~env._target_'.")
    arguments = {key: value for key, value in env.items() if key not in {*own, TARGET, "_partial_", "_convert_"}}
    require(isinstance(kwargs := settings.get("kwargs") or {}, Mapping), "env.kwargs", "a mapping", kwargs)
    arguments |= kwargs
    if arguments.pop("_recursive_", True) and TARGET in repr(arguments):
        arguments["_recursive_"] = True
    return settings | {"id": env.get("id") if makes else with_colon(target), "kwargs": arguments}
