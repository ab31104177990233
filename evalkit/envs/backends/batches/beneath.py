"""Reaches the single environments within Gymnasium's SyncVectorEnv and AsyncVectorEnv."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from evalkit.core.spaces import empty_batch, unbatch
from evalkit.envs.backends.batches.simulator import Simulator
from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, Intercept, Listener, layers_of
from evalkit.envs.backends.gymnasium.normalizers import hold, parts_of
from evalkit.envs.backends.gymnasium.single_env import WHOLE_GAMES, SlotEnv
from evalkit.settings.env import EnvSettings

_NO_SETTING = gymnasium.Env | gymnasium.Space | ModuleType | type


def stack_of(env: Any) -> list[Any]:
    """A batch's wrappers, the outermost first, and then the batch itself."""
    if isinstance(env, VectorWrapper | gymnasium.Wrapper):
        return [env, *stack_of(env.env)]
    return [env] if getattr(env, "unwrapped", env) is env else [env, env.unwrapped]


class _Calls(Listener):
    """Counts what reaches an environment."""

    steps = resets = 0

    def step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.steps += 1
        return step(*arguments, **keywords)

    def reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        self.resets += 1
        return reset(*arguments, **keywords)


class _Row(gymnasium.Wrapper):
    """Plays a wrapped row as a single environment is played. ``env`` is one that ``make`` has made, and is not ours."""

    def __init__(self, make: Callable[[], gymnasium.Env], raw_rewards: bool, env: gymnasium.Env | None = None) -> None:
        self._make, self._settings, self._skips_frames = make, EnvSettings(raw_rewards=raw_rewards), False
        super().__init__(self._adopt(env))

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        resets = self._calls.resets
        observation = self._reset(seed, options)
        if seed is not None and self._settings.raw_rewards and self._calls.resets == resets:
            # A wrapper that ends an episode at a lost life has played on, in a game that was left unfinished.
            self.close()
            self.env = self._adopt(None)
            observation = self._reset(seed, options)
        return observation, self._slot.info

    def step(self, action: Any) -> Any:
        steps, result = self._calls.steps, self._slot.step(action)
        self._skips_frames |= self._calls.steps > steps + 1
        return *result, self._slot.info

    def close(self) -> None:
        self._slot.changes.close()

    def noticed_by_evalkit(self) -> tuple[set[str], bool]:
        return self._slot.warnings() | ({WHOLE_GAMES} if self._plays_on else set()), self._skips_frames

    def _adopt(self, given: gymnasium.Env | None) -> gymnasium.Env:
        env = self._make() if given is None else given
        self._calls, self._slot = _Calls(env.unwrapped), SlotEnv(env, None, self._settings)
        undo = self._slot.changes
        undo.callback(self._calls.remove)
        undo.callback(env.close if given is None else lambda: None)
        self._plays_on = self._settings.raw_rewards and hold(parts_of(env), "terminal_on_life_loss", False, undo)
        return env

    def _reset(self, seed: Any, options: Any) -> Any:
        self._slot.options_of = lambda seed: options or None
        return self._slot.reset(seed)


def watch_rows(simulator: Simulator, stack: list[Any], raw_rewards: bool) -> Any:
    """Put each wrapped row in a ``_Row`` until the simulator closes. Gives the batch that then holds them."""
    core, undo = stack[-1], simulator.on_close
    if isinstance(core, SyncVectorEnv) and any(_is_wrapped(env) for env in core.envs):
        undo.callback(setattr, core, "envs", core.envs)
        core.envs = [_Row(make, raw_rewards, env) for make, env in zip(core.env_fns, core.envs, strict=True)]
        for env in core.envs:
            undo.callback(env.close)
    elif isinstance(core, AsyncVectorEnv) and any(map(_names_a_wrapper, core.call("__str__"))):
        # Its rows are out of reach in their processes, so another like it plays in its place.
        alike = {name: getattr(core, name) for name in ("shared_memory", "context", "daemon", "autoreset_mode")}
        core = AsyncVectorEnv([partial(_Row, make, raw_rewards) for make in core.env_fns], **alike)
        undo.callback(core.close)
        holder = stack[-2] if stack[1:] else simulator
        undo.callback(setattr, holder, "env", holder.env)
        holder.env = core
    else:
        return core

    def gather() -> None:
        with suppress(Exception):  # it may have failed
            for warnings, skips_frames in core.call("noticed_by_evalkit"):
                simulator.warnings.update(warnings)
                simulator.skips_frames |= skips_frames

    undo.callback(gather)
    return core


@contextmanager
def another_row(core: Any, make: Callable[[], gymnasium.Env]) -> Iterator[gymnasium.Env]:
    """To look at in this process. A maker may also hand out a row that is in use."""
    env = make()
    try:
        yield env
    finally:
        if all(env is not row for row in getattr(core, "envs", ())):
            env.close()


def rows_differ(core: Any) -> bool:
    """Whether they are made with other wrappers or settings, which may show only late in an episode.

    Rows of one recipe are taken to be alike. Of the others one each is made, and the first twice: what differs between
    those two, such as the time or a temporary folder, is no setting.
    """

    def settings_of(make: Callable[[], gymnasium.Env]) -> dict[str, Any]:
        with another_row(core, make) as env:
            return {
                f"{depth} {type(layer).__name__}{name}": value
                for depth, layer in enumerate(reversed(layers_of(env)))
                for name, value in _plain_data(layer)
            }

    first, *others = {_recipe(make): make for make in core.env_fns}.values()
    if not others:
        return False
    own, again = settings_of(first), settings_of(first)
    fixed = {name: value for name, value in own.items() if again.get(name) == value}
    return any(
        {name: value for name, value in settings_of(make).items() if name in fixed or name not in own} != fixed
        for make in others
    )


def _recipe(make: Any) -> object:
    try:
        return cloudpickle.dumps(make)
    except Exception:
        return id(make)


def _plain_data(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str | bytes | int | float | np.generic | np.ndarray | None):
        yield name, (value.tobytes() if isinstance(value, np.ndarray) and value.dtype != object else repr(value))
    elif depth and not (name and isinstance(value, _NO_SETTING)):
        parts = enumerate(value) if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).items()
        yield name, type(value).__name__
        for key, part in value.items() if isinstance(value, Mapping) else parts:
            yield from _plain_data(part, f"{name}.{key}", depth - 1)


def _is_wrapped(env: gymnasium.Env) -> bool:
    return any(type(layer) not in PLAIN_WRAPPERS for layer in layers_of(env)[:-1])


def _names_a_wrapper(text: str) -> bool:
    """A wrapper prints as <Name<what it wraps>>, and an environment as <Name<its id>> or <Name instance>."""
    names = text.strip("<>").split("<")
    wrappers = names[: -1 if names[-1].endswith(" instance") else -2]
    return not set(wrappers) <= {each.__name__ for each in PLAIN_WRAPPERS}


class Absent:
    """Stands in for a row of a SyncVectorEnv that nobody plays, at no cost."""

    def __init__(self, space: gymnasium.Space) -> None:
        [self._observation] = unbatch(empty_batch(space, 1))

    def reset(self) -> Any:
        return self._observation, {}

    def step(self, action: Any) -> Any:
        return self._observation, 0.0, False, False, {}

    def step_beside(self, core: SyncVectorEnv, rows: np.ndarray, action: Any) -> Any:
        """Step the batch with only these of its rows in it."""
        own, playing = core.envs, set(rows.tolist())
        core.envs = [env if row in playing else self for row, env in enumerate(own)]  # type: ignore[misc]
        try:
            return core.step(action)
        finally:
            core.envs = own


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
