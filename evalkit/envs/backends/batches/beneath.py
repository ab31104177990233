"""Reaches the single environments within Gymnasium's SyncVectorEnv and AsyncVectorEnv."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from evalkit.envs.backends.batches.simulator import Simulator
from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, Intercept, layers_of
from evalkit.envs.backends.gymnasium.normalizers import hold, parts_of
from evalkit.envs.backends.gymnasium.single_env import WHOLE_GAMES, SlotEnv
from evalkit.settings.env import EnvSettings


def stack_of(env: Any) -> list[Any]:
    """A batch's wrappers, the outermost first, and then the batch itself."""
    if isinstance(env, VectorWrapper | gymnasium.Wrapper):
        return [env, *stack_of(env.env)]
    return [env] if getattr(env, "unwrapped", env) is env else [env, env.unwrapped]


class _RawScores(gymnasium.Wrapper):
    """Gives the rewards beneath all wrappers, over whole games."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.slot = SlotEnv(env, None, EnvSettings())
        self._plays_on = hold(parts_of(env), "terminal_on_life_loss", False, self.slot.changes)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.slot.options_of = lambda seed: options or None
        return self.slot.reset(seed), self.slot.info

    def step(self, action: Any) -> Any:
        return *self.slot.step(action), self.slot.info

    def noticed_by_evalkit(self) -> set[str]:
        return self.slot.warnings() | ({WHOLE_GAMES} if self._plays_on else set())


def _made_raw(make: Callable[[], gymnasium.Env]) -> _RawScores:
    return _RawScores(make())


def score_rows_raw(simulator: Simulator, stack: list[Any]) -> Any:
    """Have the rows give their raw rewards until the simulator closes. Gives the batch that then holds them."""
    core, undo = stack[-1], simulator.on_close
    if isinstance(core, SyncVectorEnv) and any(_is_wrapped(env) for env in core.envs):
        undo.callback(setattr, core, "envs", core.envs)
        core.envs = [_RawScores(env) for env in core.envs]
        for env in core.envs:
            undo.callback(env.slot.changes.close)  # type: ignore[attr-defined]
    elif isinstance(core, AsyncVectorEnv) and any(map(_names_a_wrapper, core.call("__str__"))):
        # Its rows are out of reach in their processes, so another like it plays in its place.
        alike = {name: getattr(core, name) for name in ("shared_memory", "context", "daemon", "autoreset_mode")}
        core = AsyncVectorEnv([partial(_made_raw, make) for make in core.env_fns], **alike)
        undo.callback(core.close)
        holder = stack[-2] if stack[1:] else simulator
        undo.callback(setattr, holder, "env", holder.env)
        holder.env = core
    else:
        return core

    def gather_warnings() -> None:
        with suppress(Exception):  # it may have failed
            simulator.warnings.update(*core.call("noticed_by_evalkit"))

    undo.callback(gather_warnings)
    return core


def _is_wrapped(env: gymnasium.Env) -> bool:
    return any(type(layer) not in PLAIN_WRAPPERS for layer in layers_of(env)[:-1])


def _names_a_wrapper(text: str) -> bool:
    """A wrapper prints as <Name<what it wraps>>, and an environment as <Name<its id>> or <Name instance>."""
    names = text.strip("<>").split("<")
    wrappers = names[: -1 if names[-1].endswith(" instance") else -2]
    return not set(wrappers) <= {each.__name__ for each in PLAIN_WRAPPERS}


def keep_fractions(core: Any) -> Intercept:
    """Gymnasium gives an entry the type that it has in the first row, so after a 0 there, a 0.5 would become 0."""

    def widening(add: Callable[..., Any], infos: dict[str, Any], own: Mapping[str, Any], row: int) -> Any:
        for key, value in own.items() if infos else ():
            so_far = infos.get(key)
            if isinstance(so_far, np.ndarray) and so_far.dtype != float and so_far.dtype.kind in "biuf":
                with suppress(TypeError, ValueError):
                    infos[key] = so_far.astype(np.promote_types(so_far.dtype, np.asarray(value).dtype), copy=False)
        return add(infos, own, row)

    return Intercept(core, "_add_info", widening)
