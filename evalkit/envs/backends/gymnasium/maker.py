"""Makes the environments that ``env.*`` describes."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from torchrl.envs import EnvBase

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, Notice, RunError, describe_exception
from evalkit._util.import_folders import importable
from evalkit._util.imports import import_object, instantiated
from evalkit.core.spaces import supported_space
from evalkit.envs.backend import describe_env
from evalkit.envs.backends.gymnasium.equivalence import TRIAL_STEPS, changes_what_passes, wander
from evalkit.envs.backends.gymnasium.gym_compat import Modernised, as_gymnasium
from evalkit.envs.backends.gymnasium.layers import PLAIN_WRAPPERS, layers_of
from evalkit.envs.backends.gymnasium.mujoco_warnings import quiet_construction
from evalkit.envs.backends.gymnasium.normalizers import hold, normalizers_in, parts_of
from evalkit.envs.backends.gymnasium.physics import scale_physics
from evalkit.envs.backends.gymnasium.return_ranges import return_range
from evalkit.envs.backends.gymnasium.several import IsBatch, holds_rows, is_batch_by_class
from evalkit.envs.backends.gymnasium.single_env import WHOLE_GAMES, SlotEnv
from evalkit.envs.backends.gymnasium.stock import known_way
from evalkit.envs.backends.gymnasium.torchrl_env import TorchRLBridge
from evalkit.envs.lineup import SeveralAgentsError, is_game
from evalkit.envs.lookup import find_env
from evalkit.envs.reset_options import ResetOptions
from evalkit.envs.wrapping import wrapped, wrapper_named
from evalkit.results.result import EnvInfo
from evalkit.settings.env import EnvSettings
from evalkit.tensors.global_rng import GeneratorStates, generators_kept, seed_generators


class EnvMaker:
    """Makes instances of one environment, which it has checked.

    Args:
        source: A caller's own factory or environment, in place of ``settings.id``.

    Attributes:
        shared: ``source`` is one live environment, so episodes must take turns on it.
        known_way: As the function of that name gives it.
        kind: The class of the innermost environment.
        is_bare: It is exactly a stock environment, with no wrapper and no frame skip.
        close_failures: A warning for each way in which ``dispose`` has failed, which spoils no episode.
    """

    def __init__(self, settings: EnvSettings, source: Any = None) -> None:
        self.settings, self.source = settings, source
        self._source = find_env(str(settings.id)) if source is None else source
        self.shared = hasattr(self._source, "step") and not isinstance(self._source, type)
        spec = self._source if isinstance(self._source, EnvSpec) else None
        self._wrappers = list(map(wrapper_named, settings.wrappers or []))
        self._options = ResetOptions(settings)
        self.warnings: list[str] = []
        if self.shared and settings.perturb.physics:
            raise InputError(
                "env.perturb.physics would change the caller's own environment", "Pass a function that makes it."
            )
        if self.shared and settings.kwargs:
            raise InputError("env.kwargs cannot reach an environment that is already made", "Pass a function instead.")
        self.close_failures: set[str] = set()
        self.known_way: str | None = None
        self._callers_generators = GeneratorStates.now() if self.shared else None
        if spec and spec.entry_point is None:  # it is registered for make_vec alone
            raise IsBatch
        first = self._make_first()
        # It is not kept for playing: forked workers would share its files and connections.
        try:
            if holds_rows(first.env):
                raise IsBatch
            self.observation_space = supported_space(first.env.observation_space)
            self.action_space = supported_space(first.env.action_space)
            self.info = self._describe(first.env, spec)
            self.known_way = known_way(self._source, first.env, self.info["kwargs"])
            self.normalizers = normalizers_in(parts_of(first.env))
            *wrappers, self.kind = map(type, layers_of(first.env))
            creator = spec.entry_point if spec else self._source
            makers = [creator, *(base for kind in (*wrappers, self.kind) for base in kind.__mro__)]
            self.modules = [str(getattr(each, "__module__", each)).partition(":")[0] for each in makers]
            if entry_point := _entry_point(creator, self.kind):
                self.info["entry_point"] = entry_point
            self.info["return_range"] = return_range(first.env.unwrapped, self.info) if self.known_way else None
        finally:
            self.dispose(first)
        is_plain = all(wrapper in PLAIN_WRAPPERS for wrapper in wrappers) and not self._wrappers
        self.is_bare = self.known_way == "reused" and is_plain and self.info["frame_skip"] == 1
        self._require_effective_physics()

    def make(self, is_for_many: bool = False) -> SlotEnv:
        """An environment that has not been played. Give it back to ``dispose``.

        One that ``is_for_many`` episodes goes on with the global generators as its constructor leaves them.
        """
        if self.known_way == "reused" or not is_for_many:
            return self._make(self.settings.perturb.physics)
        with generators_kept():
            seed_generators()
            before = GeneratorStates.now()
            env = self._make(self.settings.perturb.physics)
            env.generators = after if (after := GeneratorStates.now()) != before else None
        return env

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
        env.changes.close()
        if self.shared:
            return
        try:
            with heartbeat.inside(heartbeat.Call.CLOSE):
                env.env.close()
        except (Exception, SystemExit) as error:
            self.close_failures.add(Notice("env_close", f"Closing the environment raised {describe_exception(error)}."))

    def has_effect(self, parameter: str, factor: float) -> bool:
        """Whether multiplying this physics parameter, and no other, changes a trial with random actions."""
        with self.trial({}) as plain:
            usual = list(wander(plain, self.action_space))
        with self.trial({parameter: factor}) as changed:
            return usual != list(wander(changed, self.action_space))

    def wrappers_reach_the_policy(self) -> bool:
        """Whether ``env.wrappers`` change an observation or an action, in a few random steps."""
        with self.trial() as env:
            return changes_what_passes(env, self.action_space)

    def _require_effective_physics(self) -> None:
        for name, factor in self.settings.perturb.physics.items():
            if factor != 1 and not self.has_effect(name, factor):
                raise InputError(
                    f"multiplying {name} by {factor:g} changed nothing in {TRIAL_STEPS:,} steps of {self.info['id']}",
                    "It may be unused, zero, or read only when the environment is made. Name another parameter, or "
                    "set this one through env.kwargs.",
                )

    @heartbeat.inside(heartbeat.Call.CONSTRUCTOR)
    def _make(self, physics: Mapping[str, float]) -> SlotEnv:
        modernised: list[Modernised] = []

        def made(base: Any, is_wrapped: bool) -> gymnasium.Env:
            if is_batch_by_class(base):
                raise IsBatch(base)
            if is_game(base):
                with suppress(Exception), heartbeat.inside(heartbeat.Call.CLOSE):
                    if not self.shared:
                        base.close()
                raise SeveralAgentsError(f"{self.settings.id or 'the environment'} is a game of several agents")
            if physics:
                scale_physics(getattr(base, "unwrapped", base), physics)
            env = as_gymnasium(TorchRLBridge(base, self.settings.raw_rewards) if isinstance(base, EnvBase) else base)
            if is_wrapped and not self.known_way:
                modernised.append(Modernised(env))
            return env

        if isinstance(self._source, EnvSpec):
            env = self._registered(self._source, partial(made, is_wrapped=True))
        else:
            base = self._source if self.shared else self._source(**instantiated(copy.deepcopy(self.settings.kwargs)))
            env = made(base, bool(self._wrappers))
        slot = SlotEnv(wrapped(env, self._wrappers), next(iter(modernised), None), self.settings)
        if self._options:
            if isinstance(env.unwrapped, TorchRLBridge) and not env.unwrapped.takes_options:
                raise InputError("a TorchRL environment's reset takes no options", "Set them through env.kwargs.")
            slot.options_of = self._options
        slot.beneath_wrappers, slot.may_use_generators = env, self.known_way != "reused"
        if self._callers_generators:
            slot.start_generators = self._callers_generators.restore
        if self.shared:  # its running statistics stay as they are
            if isinstance(self._source, EnvBase):
                hold(parts_of(slot.env), "frozen", True, slot.changes)
            hold(parts_of(slot.env), "_update_running_mean", False, slot.changes)
        if self.settings.raw_rewards and hold(parts_of(slot.env), "terminal_on_life_loss", False, slot.changes):
            self.warnings += [WHOLE_GAMES] * (WHOLE_GAMES not in self.warnings)
        return slot

    def _registered(self, spec: EnvSpec, made: Callable[[Any], gymnasium.Env]) -> gymnasium.Env:
        entry_point: Any = import_object(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point

        def create(**kwargs: Any) -> gymnasium.Env:
            return made(entry_point(**kwargs))

        vars(create).update({"metadata": entry_point.metadata} if hasattr(entry_point, "metadata") else {})
        kwargs = {"disable_env_checker": True} | instantiated(copy.deepcopy(self.settings.kwargs))
        if kwargs.get("max_episode_steps", 0) is None:
            kwargs["max_episode_steps"] = -1
        with quiet_construction(spec):
            env = gymnasium.make(replace(spec, entry_point=create), **kwargs)
        env.unwrapped.spec.entry_point = spec.entry_point  # type: ignore[union-attr]
        return env

    def _make_first(self) -> SlotEnv:
        try:
            with importable(Path.cwd()):
                return self.make()
        except EvalkitError:
            raise
        except SystemExit as error:
            raise RunError(f"the environment's constructor called sys.exit({error.code!r})") from error
        except Exception as error:
            raise InputError(
                f"cannot make {self.settings.id or 'the environment'}: {describe_exception(error)}",
                "Check env.kwargs and env.wrappers against what the environment and its wrappers take.",
            ) from error

    def _describe(self, env: gymnasium.Env, spec: EnvSpec | None) -> EnvInfo:
        settings = self.settings
        known = spec or getattr(env.unwrapped, "spec", None)
        limits = [each._max_episode_steps for each in layers_of(env) if isinstance(each, gymnasium.wrappers.TimeLimit)]
        limit = min(limits, default=None)
        given = [each.get("max_episode_steps") for each in (settings.kwargs, *(settings.wrappers or []))]
        for asked in (
            each for each in (settings.max_steps, *given) if isinstance(each, int) and each > (limit or each)
        ):
            lift = (
                f" env.kwargs.max_episode_steps={asked} raises it." if spec and limit == spec.max_episode_steps else ""
            )
            text = f"A step limit of {asked} has no effect: the environment's own limit is {limit}.{lift}"
            self.warnings.append(Notice("no_effect", text))
        usual, solved = getattr(known, "max_episode_steps", None) or limit, getattr(known, "reward_threshold", None)
        name = settings.id or (
            known.id if known else getattr(self._source, "__qualname__", type(self._source).__qualname__)
        )
        own = {key: value for key, value in settings.kwargs.items() if not spec or key != "max_episode_steps"}
        info = describe_env(settings, name, {**(spec.kwargs if spec else {}), **own}, limit, usual, solved)
        info["draws"] = "rgb_array" in str(getattr(env.unwrapped, "metadata", ""))  # whatever form that has
        return info | self._options.describe()


def _entry_point(creator: Any, kind: type) -> str | None:
    """Where the class or function was defined, whatever it was imported as. A lambda or a script's has no such name."""
    if isinstance(creator, str):
        creator = kind if creator.endswith(f":{kind.__name__}") else import_object(creator)
    name = f"{getattr(creator, '__module__', '')}:{getattr(creator, '__qualname__', '<')}"
    return None if "<" in name or name.startswith("__") else name
