"""The backend of a batch that the user's own code makes."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv
from torchrl.envs import EnvBase, ParallelEnv

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, Notice, describe_exception
from evalkit._util.files import plain
from evalkit._util.import_folders import importable
from evalkit._util.imports import instantiated
from evalkit._util.processes import cpu_count
from evalkit.envs.backend import DEFAULT_MAX_STEPS, Backend, Traits, describe_env, refuse_unmet
from evalkit.envs.backends.batches.agents import AgentsSimulator, as_game, groups_in
from evalkit.envs.backends.batches.env import SimulatorEnv
from evalkit.envs.backends.batches.probe import Findings, gives_final_observations, probe
from evalkit.envs.backends.batches.simulator import Simulator
from evalkit.envs.backends.batches.torchrl_batch import TorchRLSimulator
from evalkit.envs.backends.batches.vector import VectorSimulator
from evalkit.envs.backends.gymnasium.normalizers import hold, normalizers_in
from evalkit.envs.backends.gymnasium.several import holds_rows, is_batch_by_class
from evalkit.envs.lookup import find_env
from evalkit.envs.wrapping import wrapper_named
from evalkit.settings.env import EnvSettings

# Under num_envs=auto. A wave's size is part of what an episode is, so it follows neither the machine nor ``episodes``.
_PROBED_ROWS, _WAVE, _WAVE_OF_PROCESSES = 3, 100, 4


class BatchMaker:
    """Makes the batches that ``env.*`` describes. ``source`` is a caller's own factory or batch.

    Attributes:
        is_live: ``source`` is a batch, which stays open and keeps its running statistics.
        takes_size: Its factory has a parameter ``num_envs``, and env.kwargs leave that to evalkit.
        needs_size: That parameter has no default.
    """

    def __init__(self, settings: EnvSettings, source: Any) -> None:
        self.settings, self.source = settings, find_env(str(settings.id)) if source is None else source
        self.is_live = hasattr(self.source, "step") and not isinstance(self.source, type)
        self._factory: Any = self.source
        if isinstance(spec := self.source, EnvSpec):
            plainly = partial(gymnasium.make, spec, disable_env_checker=True)
            self._factory = plainly if spec.entry_point else partial(gymnasium.make_vec, spec)
        self.takes_size = self.needs_size = False
        with suppress(TypeError, ValueError, KeyError):
            if not self.is_live and "num_envs" not in settings.kwargs:
                # TorchRL's metaclass hides the signature of a class.
                called = self._factory.__init__ if inspect.isclass(self._factory) else self._factory
                size = inspect.signature(called).parameters["num_envs"]
                self.takes_size, self.needs_size = True, size.default is size.empty

    def make(self, size: int) -> Any:
        if self.is_live:
            return self.source
        with heartbeat.inside(heartbeat.Call.CONSTRUCTOR):
            return self._factory(
                **instantiated(copy.deepcopy(self.settings.kwargs)) | ({"num_envs": size} if self.takes_size else {})
            )

    def simulator(self, size: int, made: Any = None) -> Simulator:
        env = made = self.make(size) if made is None else made
        try:
            for wrap in map(wrapper_named, self.settings.wrappers or []):
                env = wrap.func(env, **instantiated(copy.deepcopy(wrap.keywords)))
            kind = AgentsSimulator if groups_in(env) else TorchRLSimulator
            simulator = (kind if isinstance(env, EnvBase) else VectorSimulator)(env, self.settings)
        except BaseException:
            self._close(made)
            raise
        undo = simulator.on_close.pop_all()
        simulator.on_close.callback(self._close, env)
        simulator.on_close.push(undo)
        if self.is_live:
            hold(simulator.parts(), "frozen", True, undo)
            hold(simulator.parts(), "_update_running_mean", False, undo)
        return simulator

    def _close(self, env: Any) -> None:
        if not self.is_live:
            env.close(**({"raise_if_closed": False} if isinstance(env, EnvBase) else {}))


def batch_of_factory(settings: EnvSettings, source: Any, num_envs: int | None) -> Any:
    """What a factory that takes ``num_envs`` makes with it, if that is a batch. It may be a single one's factory."""
    maker = BatchMaker(settings, source)
    if not maker.takes_size:
        return None
    with nullcontext() if maker.needs_size else suppress(InputError), _blamed(settings):
        made = maker.make(_rows_to_probe(num_envs))
        if is_batch_by_class(made) or holds_rows(made):
            return made
        getattr(made, "close", lambda: None)()
    return None


def open_batch(settings: EnvSettings, source: Any, num_envs: int | None, made: Any = None) -> Backend:
    """``made`` is an instance to probe, if there is one already."""
    maker = BatchMaker(settings, source)
    if maker.is_live and settings.kwargs:
        raise InputError("env.kwargs cannot reach an environment that is already made", "Pass a function instead.")
    with _blamed(settings):
        first = maker.simulator(_rows_to_probe(num_envs), made)
        size, parts = first.size, first.parts()
        normalizers = normalizers_in(parts)
        found = probe(first, partial(maker.simulator, size))
    name = settings.id or getattr(maker.source, "__qualname__", type(maker.source).__qualname__)
    unmet = {"env.options": settings.options and first.name == "torchrl"}
    refuse_unmet(f"{name} is a batch, and", settings, unmet, "Name the factory of a single environment.")
    has_processes = any(isinstance(part, AsyncVectorEnv | ParallelEnv) for part in parts)
    can_resize = maker.takes_size and size == _rows_to_probe(num_envs)
    wave = None
    if found.seeding == "batch":
        usual = 1 if found.has_one_start else _WAVE_OF_PROCESSES if has_processes else _WAVE
        wave = (num_envs or usual) if can_resize else size
        _require_size(name, wave, num_envs)
        if found.has_one_start and wave > 1:
            raise InputError(
                f"all rows of {name} get the same start from a seed, so a wave of them is one sample and not {wave:,}",
                "Give each row numbers of its own, as with seed + row, or play one row.",
                ["num_envs=1"] * can_resize,
            )
    info = describe_env(settings, name, settings.kwargs, first.time_limit, first.time_limit, first.reward_threshold)
    # The limit was read off an attribute, which nothing need heed.
    info["seeding"], info["max_steps"] = (
        found.seeding,
        settings.max_steps or max(first.time_limit or 0, DEFAULT_MAX_STEPS),
    )
    if settings.options:
        info["options"] = plain(settings.options)
    if wave:
        info["num_envs"] = wave
    if found.has_fixed_starts:
        info["fixed_starts"] = True
    is_on_host = first.device is None or first.device.type == "cpu"
    survives_a_fork = is_on_host and "jax" not in sys.modules
    traits = Traits(
        one_instance=maker.is_live,
        runs_on_device=bool(wave) and not is_on_host,
        size=wave or (None if can_resize else size),
        best_slots=2 * cpu_count() if has_processes else None,
        has_own_parallelism=has_processes or not (first.is_plain_python and survives_a_fork),
        survives_a_fork=survives_a_fork,
        is_simulator=True,
        skips_frames=first.skips_frames,
    )
    make = partial(_as_probed, maker, name, size, wave)
    makers = [maker.source, *(base for part in parts for base in type(part).__mro__)]
    backend = Backend(
        first.name,
        settings,
        info,
        first.observation_space,
        first.action_space,
        partial(SimulatorEnv, make, settings, wave),
        traits,
        warnings=list(_warnings(found, wave)),
        normalizers=normalizers,
        wrappers_reach_the_policy=lambda: True,
        modules=list({str(getattr(each, "__module__", "")) for each in makers} - {""}),
        diagnosis=found.diagnosis,
        require_final_observations=partial(_require_final_observations, maker, first.final_observations, info),
    )
    return as_game(backend, first, make) if isinstance(first, AgentsSimulator) else backend


def _as_probed(maker: BatchMaker, name: str, probed: int, wave: int | None, size: int) -> Simulator:
    """A factory may do otherwise for more rows than it did for those that were probed."""
    simulator = maker.simulator(size)
    if simulator.size != wave if wave else simulator.size > probed and simulator.rows_differ():
        simulator.close()
        problem = f"made {simulator.size:,}" if wave else f"they are not all like the first {probed:,}"
        raise InputError(
            f"{name} was asked for {size:,} rows, and {problem}", "Set num_envs to the number that it is for."
        )
    return simulator


def _rows_to_probe(num_envs: int | None) -> int:
    """One row would not show whether rows disturb each other."""
    return num_envs if num_envs and num_envs > 1 else _PROBED_ROWS


@contextmanager
def _blamed(settings: EnvSettings) -> Iterator[None]:
    try:
        with importable(Path.cwd()):
            yield
    except EvalkitError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"cannot make and reset {settings.id or 'the batch'}: {describe_exception(error)}",
            "Check env.kwargs against what it takes. Around a batch, env.wrappers must be wrappers of batches.",
        ) from error


def _require_size(name: str, wave: int, num_envs: int | None) -> None:
    if num_envs not in (None, wave):
        raise InputError(
            f"num_envs is {num_envs:,}, but {name} has {wave:,} rows, whose episodes depend on that number",
            "Give its factory a parameter num_envs and leave that out of env.kwargs, or leave num_envs out.",
        )


def _warnings(found: Findings, wave: int | None) -> Iterator[str]:
    if found.has_fixed_starts:
        yield Notice(
            "fixed_starts",
            f"Each of the simulator's {wave:,} rows gets its first start again, whatever the seed. So a row is counted "
            f"once, at most {wave:,} episodes are played, and no seed gives fresh ones. More rows give more.",
        )


def _require_final_observations(maker: BatchMaker, is_known: bool | None, info: Any, purpose: str) -> None:
    if is_known:
        return
    make: Callable[[], Simulator] = partial(maker.simulator, info.get("num_envs", _PROBED_ROWS))
    with _blamed(maker.settings), closing(make()) as simulator:
        if gives_final_observations(simulator, info["max_steps"]):
            return
    raise InputError(
        f"{purpose} needs each episode's final observation, and {info['id']} resets a row without giving it",
        'Have it put them in info["final_obs"], as Isaac Lab does with cfg.compute_final_obs = True. If it does not '
        'reset a row on the step that ends it, say so in metadata["autoreset_mode"].',
    )
