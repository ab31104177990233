"""``env.backend=envpool``: EnvPool's C++ versions of many tasks."""

import re
from dataclasses import asdict
from typing import Any

from gymnasium import spaces

from evalkit._util.errors import InputError, describe_exception, did_you_mean
from evalkit._util.imports import import_extra
from evalkit.core.spaces import supported_space
from evalkit.envs.backend import Backend
from evalkit.envs.backends.batches.games import Games, game_of, protocol_of
from evalkit.envs.backends.batches.pools import PoolMaker, Pools, backend_over, require_named, threads_for
from evalkit.settings.env import EnvSettings
from evalkit.settings.parsing import require

# A row of the light families takes kilobytes, and one of MuJoCo's megabytes.
_LIGHT, _LIGHT_SLOTS, _SLOTS = ("envpool.box2d", "envpool.classic_control", "envpool.toy_text"), 1024, 32
_IMAGE_SLOTS, _IMAGE_SIZE = 16, 4096
_NO_LIMIT = 2**31 - 1
_OURS = ("num_envs", "batch_size", "num_threads", "seed", "env_seed")


def open_backend(settings: EnvSettings, source: Any) -> Backend:
    require_named(settings, source)
    envpool, task = import_extra("envpool", "envpool", "env.backend=envpool"), str(settings.id)
    if task not in envpool.list_all_envs() or "use_fire_reset" in envpool.make_spec(task).config._fields:
        return _open_game(envpool, settings)
    for name in (name for name in _OURS if name in settings.kwargs):
        raise InputError(f"env.kwargs.{name} is evalkit's to set", "Use num_envs, workers and seed.")
    if settings.wrappers:
        raise InputError("env.backend=envpool cannot honour env.wrappers", "Leave them out, or use another backend.")
    usual = (spec := envpool.make_spec(task)).config
    limit = settings.kwargs.get("max_episode_steps", usual.max_episode_steps)
    limit = _NO_LIMIT if limit in (None, -1) else limit  # as in Gymnasium
    require(isinstance(limit, int) and limit > 0, "env.kwargs.max_episode_steps", "at least 1, or -1", limit)
    maker = _maker(envpool, task, settings.kwargs | {"max_episode_steps": limit})

    def make(size: int) -> Pools:
        pools = Pools(maker, size)
        pools.time_limit = limit if limit < _NO_LIMIT else None
        pools.reward_threshold = getattr(usual, "reward_threshold", None) if limit >= usual.max_episode_steps else None
        return pools

    is_light = any(base.__module__.startswith(_LIGHT) for base in type(spec).__mro__)
    is_image = spaces.flatdim(maker.observation_space) > _IMAGE_SIZE
    slots = _IMAGE_SLOTS if is_image else _LIGHT_SLOTS if is_light else _SLOTS
    return backend_over("envpool", settings, make, settings.kwargs, slots)


def _maker(envpool: Any, task: str, kwargs: dict[str, Any]) -> PoolMaker:
    try:
        spec = envpool.make_spec(task, **kwargs)
    except Exception as error:
        known = ", ".join(name for name in envpool.make_spec(task).config._fields if name not in _OURS)
        message = f"EnvPool cannot make {task}: {describe_exception(error)}"
        raise InputError(message, f"Its env.kwargs are EnvPool's own: {known}.") from error
    if spec.config.max_num_players > 1:
        raise InputError(f"{task} has several players in EnvPool", "Name a PettingZoo game, with another backend.")

    def make(seeds: list[int], old: Any) -> Any:
        count = len(seeds)
        return envpool.make_gymnasium(task, **kwargs, num_envs=count, seed=seeds, num_threads=threads_for(count))

    own = spec.gymnasium_observation_space, spec.gymnasium_action_space
    return PoolMaker(make, *map(supported_space, own))  # type: ignore[arg-type]


def _open_game(envpool: Any, settings: EnvSettings) -> Backend:
    """By one of Gymnasium's ids, or by EnvPool's own, which has no sticky actions."""
    name, known = str(settings.id), envpool.list_all_envs()
    gymnasiums = name.replace("-v5", "NoFrameskip-v4") if name in known else name
    is_like_a_game = name in known or re.fullmatch(r"(ale_py:)?(ALE/.*|\w+-v[04])", name)
    spec = is_like_a_game and (game_of(gymnasiums) or game_of(f"ALE/{name}"))
    if not spec:
        raise InputError(
            f"EnvPool has no task {name}", did_you_mean(name, known) or "envpool.list_all_envs() has its ids."
        )
    registered = spec.kwargs | ({"repeat_action_probability": 0.0, "frameskip": 1} if name in known else {})
    protocol = protocol_of(settings, registered)
    task = f"{protocol.game.title().replace('_', '')}-v5"
    own = {name: getattr(protocol, name) for name in ("frame_skip", "repeat_action_probability", "full_action_space")}
    own |= {"img_height": protocol.screen_size, "img_width": protocol.screen_size, "stack_num": 1}
    own |= {"max_episode_steps": -(-protocol.max_num_frames_per_episode // protocol.frame_skip)}
    own |= {
        "noop_max": max(1, protocol.noop_max),
        "use_fire_reset": False,
        "reward_clip": False,
        "episodic_life": False,
    }
    maker = _maker(envpool, task, own)
    has_fire = "FIRE" in spec.make().get_wrapper_attr("get_action_meanings")() if protocol.press_fire else False
    return backend_over(
        "envpool", settings, lambda size: Games(Pools(maker, size), protocol, has_fire), asdict(protocol), _IMAGE_SLOTS
    )
