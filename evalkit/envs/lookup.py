"""Finds what an environment's name refers to, or says which names exist. Imports no torch."""

import re
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.imports import import_extra, import_object, import_user_module, missing_extra
from evalkit.core.registry import BACKENDS
from evalkit.envs.packages import unimported
from evalkit.settings.env import OWN_CODE_BACKENDS, EnvSettings
from evalkit.settings.presets import preset_names

# Packages that register their environments when imported: the ids that they own, and the extra that installs them.
_PLUGINS = {
    "ale_py": (r"ALE/.*|.*NoFrameskip-v\d", "atari"),
    "minigrid": (r"(MiniGrid|BabyAI)-.*", "minigrid"),
    "evalkit.envs.benchmarks.dmc": (r"dmc/.*", "dmc"),
    "evalkit.envs.benchmarks.metaworld": (r"metaworld/.*", "metaworld"),
}
_GAMES = r"(atari|butterfly|classic|mpe|sisl)/"  # PettingZoo's namespaces
# Gymnasium's own environments that need a further package: where they live, that package, and its extra.
_ENGINES = {"gymnasium.envs.mujoco": ("mujoco", "mujoco"), "gymnasium.envs.box2d": ("Box2D", "box2d")}


_SUCCESSORS = {
    "Ant": (
        "under mujoco-py 2, the contact forces in the observation were always 0, and these arguments keep them so",
        ("env.kwargs.use_contact_forces=true", "env.kwargs.contact_force_range=[0,0]"),
    ),
    "Pusher": ("v4 does not run on MuJoCo 3. v5 has a heavier object, and takes the reward after the step", ()),
}


def require_known(settings: EnvSettings) -> None:
    """Refuse a name that is wrong, as far as that shows without running the user's code."""
    if settings.backend not in OWN_CODE_BACKENDS:
        BACKENDS.require(settings.backend)
    elif settings.id is not None and ":" not in settings.id:
        find_env(settings.id)


def find_env(name: str) -> EnvSpec | Callable[..., Any]:
    """Gymnasium's spec that ``Id`` or ``module:Id`` names, or the factory of a PettingZoo id or a ``module:factory``.

    Raises:
        InputError: It is unknown or retired, or needs an extra. An id is never swapped for another version.
    """
    module_name, _, env_id = name.rpartition(":")
    if module_name:
        if (package := module_name.partition(".")[0]) in ("pettingzoo", "mpe2") and not find_spec(package):
            raise missing_extra("pettingzoo", name)
        module = import_user_module(module_name)
        if env_id not in gymnasium.registry and hasattr(module, env_id.partition(".")[0]):
            return import_object(name)
    if env_id not in gymnasium.registry and (game := _registered_game(env_id)):
        return game
    if module_name and env_id not in gymnasium.registry and not re.search(r"-v\d+$", env_id):
        raise InputError(
            f"{getattr(module, '__file__', module_name)} neither defines nor registers {env_id}",
            did_you_mean(env_id, [*dir(module), *gymnasium.registry]),
        )
    if env_id not in gymnasium.registry:
        _import_plugins(env_id)
    spec = gymnasium.registry.get(env_id)
    if spec is None or _is_retired(spec):
        raise _unknown_env(env_id, f"{module_name}:" if module_name else "")
    for package, (engine, extra) in _ENGINES.items():
        if str(spec.entry_point).startswith(package) and find_spec(engine) is None:
            raise missing_extra(extra, env_id)
    return spec


def _registered_game(env_id: str) -> Callable[..., Any] | None:
    """The parallel form, where PettingZoo has both."""
    if namespace := re.match(_GAMES, env_id):
        import_extra("mpe2" if namespace[1] == "mpe" else "pettingzoo", "pettingzoo", env_id)
    zoo: Any = sys.modules.get("pettingzoo")
    registries = {api: getattr(zoo, f"{api}_registry", {}) for api in ("parallel", "aec")}
    for api in (api for api, registry in registries.items() if env_id in registry):
        return partial(zoo.make, api, env_id)
    if namespace and not any(each.startswith(namespace[0]) for each in gymnasium.registry):
        known = {each for registry in registries.values() for each in registry if each.startswith(namespace[0])}
        hint = did_you_mean(env_id, known) or f"It has {', '.join(sorted(known))}."
        raise InputError(f"PettingZoo has no game {env_id}", hint)
    return None


def _import_plugins(env_id: str) -> None:
    for package, (pattern, extra) in _PLUGINS.items():
        if re.fullmatch(pattern, env_id):
            import_extra(package, extra, env_id)
    # Atari's older ids, such as Pong-v4, look like anybody's.
    if re.fullmatch(r"\w+-v[04]", env_id) and find_spec("ale_py"):
        import_module("ale_py")


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps some ids registered only to raise an error from their entry point."""
    creator = spec.entry_point
    return callable(creator) and getattr(creator, "__module__", "") == "gymnasium.envs"


def _unknown_env(env_id: str, prefix: str) -> InputError:
    family = re.sub(r"-v\d+$", "", env_id)
    usable = [spec for spec in gymnasium.registry.values() if not _is_retired(spec)]
    versions = [spec for spec in usable if re.sub(r"-v\d+$", "", spec.id) == family]
    if not versions and not prefix and (error := unimported(env_id)):
        return error
    if not versions and env_id.endswith(".py"):
        return InputError(f"{env_id} is a module, not an environment", f"Name a class in it, as in env={env_id}:MyEnv.")
    if not versions:
        names = [spec.id for spec in usable] + ([] if prefix else preset_names("env"))
        same_but_for_case = [name for name in names if name.lower() == env_id.lower()]
        close = did_you_mean(env_id, same_but_for_case or names)
        fallback = "`evalkit list` shows the presets. Name your own environment as module:Id or module:factory."
        return InputError(f"unknown environment {prefix}{env_id}", close or fallback)
    ids = [spec.id for spec in sorted(versions, key=lambda spec: spec.version or 0)]
    message = f"{env_id} is not an id that Gymnasium {gymnasium.__version__} can run; it has {', '.join(ids)}"
    if env_id.endswith(("-v2", "-v3")) and f"{family}-v4" in ids and "mujoco" in str(versions[-1].entry_point):
        usual = "the same task on the current MuJoCo. v5 changes rewards and observations", ()
        why, settings = _SUCCESSORS.get(family, usual)
        successor = f"{family}-v5" if family == "Pusher" else f"{family}-v4"
        return InputError(message, f"{successor} is the closest: {why}.", [f"env={successor}", *settings])
    return InputError(message, "Versions differ, so scores may too. Choose one yourself.", [f"env={prefix}{ids[-1]}"])
