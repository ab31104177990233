"""Makes the environments that ``env.*`` describes."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from torchrl.envs import EnvBase

from evalkit._util.errors import EvalkitError, InputError, Notice, describe_exception
from evalkit._util.imports import import_object, importable
from evalkit.core.spaces import supported_space
from evalkit.envs.backend import describe_env
from evalkit.envs.backends.gymnasium.equivalence import TRIAL_STEPS, behave_alike
from evalkit.envs.backends.gymnasium.mujoco_warnings import quiet_construction
from evalkit.envs.backends.gymnasium.physics import scale_physics
from evalkit.envs.backends.gymnasium.single_env import SlotEnv
from evalkit.envs.backends.gymnasium.torchrl_env import TorchRLBridge
from evalkit.envs.lookup import find_env
from evalkit.results.result import EnvInfo
from evalkit.settings.env import EnvSettings
from evalkit.settings.parsing import require

# A seeded reset of these leaves nothing of the last episode. Box2D's does, and anybody else's may.
_CLEAN_RESETS = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.", "gymnasium.envs.mujoco.", "ale_py.")
_CLEAN_WRAPPERS = "evalkit.envs.wrappers."


class EnvMaker:
    """Makes instances of one environment, which it has checked.

    Args:
        source: A caller's own factory or environment, in place of ``settings.id``.

    Attributes:
        shared: ``source`` is one live environment, so episodes must take turns on it.
        resets_cleanly: It is known to follow its seed, and to keep nothing across resets.
        reusable: One instance may play several episodes.
        kind: The class of the innermost environment.
        is_bare: It is a registered id, with no wrapper and no frame skip of ours.
        close_failures: A warning for each way in which ``dispose`` has failed, which spoils no episode.
    """

    def __init__(self, settings: EnvSettings, source: Any = None) -> None:
        self.settings, self.source = settings, source
        self._source = find_env(str(settings.id)) if source is None else source
        self.shared = hasattr(self._source, "step") and not isinstance(self._source, type)
        spec = self._source if isinstance(self._source, EnvSpec) else None
        self._kwargs = {**(spec.kwargs if spec else {}), **settings.kwargs}
        self._time_limit = self._kwargs.pop("max_episode_steps", spec.max_episode_steps) if spec else None
        self._wrappers = _wrappers(settings, spec)
        self._frame_skip = settings.frame_skip or 1
        self._frozen = ExitStack()
        self.warnings: list[str] = []
        if self.shared and settings.perturb.physics:
            raise InputError(
                "env.perturb.physics would change the caller's own environment", "Pass a function that makes it."
            )
        if self.shared and settings.kwargs:
            raise InputError("env.kwargs cannot reach an environment that is already made", "Pass a function instead.")
        self.close_failures: set[str] = set()
        self.resets_cleanly = False
        first = self._make_first()
        # It is not kept for playing: forked workers would share its files and connections.
        try:
            self.observation_space = supported_space(first.env.observation_space)
            self.action_space = supported_space(first.env.action_space)
            self.info = self._describe(first.env, spec)
            self.resets_cleanly = self._is_known_clean(first.env)
            self.kind = type(first.env.unwrapped)
        finally:
            self.dispose(first)
        self.is_bare = spec is not None and not self._wrappers and self._frame_skip == 1
        self.reusable = self.shared or self.resets_cleanly
        self._require_effective_physics()

    def make(self) -> SlotEnv:
        """An environment that has not been played. Give it back to ``dispose``."""
        return self._make(self.settings.perturb.physics)

    @contextmanager
    def trial(self, physics: Mapping[str, float] | None = None) -> Iterator[SlotEnv]:
        """An environment for the length of a block, perhaps with other physics than the settings'."""
        env = self.make() if physics is None else self._make(physics)
        try:
            yield env
        finally:
            self.dispose(env)

    def dispose(self, env: SlotEnv) -> None:
        """Close an environment, unless it is the caller's."""
        if self.shared:
            env.release()
            self._frozen.close()
            return
        try:
            env.env.close()
        except Exception as error:
            self.close_failures.add(Notice("env_close", f"Closing the environment raised {describe_exception(error)}."))

    def has_effect(self, parameter: str, factor: float) -> bool:
        """Whether multiplying this physics parameter, and no other, changes a trial with random actions."""
        with self.trial({}) as plain, self.trial({parameter: factor}) as changed:
            return not behave_alike(plain, changed, self.action_space)

    def _require_effective_physics(self) -> None:
        for name, factor in self.settings.perturb.physics.items():
            if factor != 1 and not self.has_effect(name, factor):
                raise InputError(
                    f"multiplying {name} by {factor:g} changed nothing in {TRIAL_STEPS:,} steps of {self.info['id']}",
                    "It may be unused, zero, or read only when the environment is made. Name another parameter, or "
                    "set this one through env.kwargs.",
                )

    def _make(self, physics: Mapping[str, float]) -> SlotEnv:
        base = self._source if self.shared else self._create(copy.deepcopy(self._kwargs))
        if physics:
            scale_physics(getattr(base, "unwrapped", base), physics)
        if isinstance(base, EnvBase):
            base = TorchRLBridge(base, self.settings.raw_rewards)
        env = SlotEnv(base, self._time_limit, self._wrappers, self._frame_skip, self.settings.raw_rewards)
        env.may_use_generators = not self.resets_cleanly
        if self.shared:
            self._freeze_normalizers(self._source)
        return env

    def _freeze_normalizers(self, env: Any) -> None:
        """Keep the running statistics in the caller's environment as they are until ``dispose``."""
        is_torchrl = isinstance(env, EnvBase)
        parts = env.modules() if is_torchrl else _layers(env)
        switch, frozen = ("frozen", True) if is_torchrl else ("_update_running_mean", False)
        for part in parts:
            if switch in getattr(part, "__dict__", {}):
                self._frozen.callback(setattr, part, switch, getattr(part, switch))
                setattr(part, switch, frozen)

    def _create(self, kwargs: dict[str, Any]) -> Any:
        if not isinstance(self._source, EnvSpec):
            return self._source(**kwargs)
        entry_point = self._source.entry_point
        with quiet_construction(self._source):
            env = (import_object(entry_point) if isinstance(entry_point, str) else entry_point)(**kwargs)  # type: ignore[misc]
        if isinstance(env, gymnasium.Env):
            env.unwrapped.spec = self._source
        return env

    def _make_first(self) -> SlotEnv:
        try:
            with importable(Path.cwd()):
                return self.make()
        except EvalkitError:
            raise
        except Exception as error:
            raise InputError(
                f"cannot make {self.settings.id or 'the environment'}: {describe_exception(error)}",
                "Check env.kwargs and env.wrappers against what the environment and its wrappers take.",
            ) from error

    def _describe(self, env: gymnasium.Env, spec: EnvSpec | None) -> EnvInfo:
        settings = self.settings
        known = spec or getattr(env.unwrapped, "spec", None)
        limits = [layer._max_episode_steps for layer in _layers(env) if isinstance(layer, gymnasium.wrappers.TimeLimit)]
        time_limit = min(limits, default=None)
        if settings.max_steps is not None and time_limit is not None and settings.max_steps > time_limit:
            self.warnings.append(
                Notice(
                    "no_effect",
                    f"env.max_steps={settings.max_steps} has no effect: the environment stops at {time_limit} steps by "
                    f"itself. env.kwargs.max_episode_steps={settings.max_steps} raises its limit.",
                )
            )
        usual, solved = (
            getattr(known, "max_episode_steps", None) or time_limit,
            getattr(known, "reward_threshold", None),
        )
        name = getattr(self._source, "__qualname__", type(self._source).__qualname__)
        return describe_env(
            settings, settings.id or (known.id if known else name), self._kwargs, time_limit, usual, solved
        )

    def _is_known_clean(self, env: gymnasium.Env) -> bool:
        return (
            isinstance(self._source, EnvSpec)
            and type(env.unwrapped).__module__.startswith(_CLEAN_RESETS)
            and str(self._source.entry_point).startswith(_CLEAN_RESETS)
            and all(f"{wrap.func.__module__}.".startswith(_CLEAN_WRAPPERS) for wrap in self._wrappers)
        )


def _wrappers(settings: EnvSettings, spec: EnvSpec | None) -> list[partial[gymnasium.Env]]:
    registered = [{"_target_": w.entry_point, **(w.kwargs or {})} for w in spec.additional_wrappers] if spec else []
    wrappers = []
    for arguments in map(dict, [*registered, *(settings.wrappers or [])]):
        target = import_object(name := arguments.pop("_target_"))
        require(callable(target), "a wrapper's _target_", "a class or a function", name)
        wrappers.append(partial(target, **arguments))
    return wrappers


def _layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]
