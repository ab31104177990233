"""Gymnasium's own code, or an array form of it where that is shown to give the same episodes."""

from dataclasses import replace
from functools import partial
from typing import Any

from evalkit.envs.backend import Backend, Traits
from evalkit.envs.backends.classic.env import DYNAMICS, ClassicEnv, matching_dynamics
from evalkit.envs.backends.gymnasium.backend import backend_of
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.envs.backends.mujoco.env import DYNAMICS as MUJOCO_DYNAMICS, LocomotionEnv, matching_locomotion
from evalkit.settings.env import EnvSettings

# With these arguments MuJoCo may have state that it does not hand out, or a trial may take longer than timeout_s.
_OTHER_SIMULATION = {"xml_file", "frame_skip"}


def open_backend(settings: EnvSettings, source: Any) -> Backend:
    maker = EnvMaker(settings, source)
    reference = backend_of(maker)
    if not maker.is_bare or settings.info_keys or maker.info["kwargs"].get("render_mode") == "human":
        return reference
    return _classic(maker, reference) or _locomotion(maker, reference) or reference


def _classic(maker: EnvMaker, reference: Backend) -> Backend | None:
    if maker.kind not in DYNAMICS:
        return None
    with maker.trial() as env:
        dynamics = matching_dynamics(env.env.unwrapped)
    if dynamics is None:
        return None
    batch = partial(ClassicEnv, dynamics, maker.info["time_limit"])
    traits = Traits(is_known_safe=True, flat_cost=True, runs_on_device=True, snapshots="arrays")
    return replace(reference, name="vectorised", batch=batch, traits=traits)


def _locomotion(maker: EnvMaker, reference: Backend) -> Backend | None:
    if (
        maker.kind.__module__ not in MUJOCO_DYNAMICS
        or maker.settings.success_key
        or maker.info["kwargs"].keys() & _OTHER_SIMULATION
    ):
        return None
    with maker.trial() as env:
        dynamics = matching_locomotion(env.env.unwrapped)
    if dynamics is None:
        return None

    def batch(slots: int) -> LocomotionEnv:
        return LocomotionEnv(dynamics(maker.make().env.unwrapped), maker.info["time_limit"], slots)

    return replace(reference, name="vectorised", batch=batch, traits=Traits(is_known_safe=True, snapshots="arrays"))
