"""Multiplies an environment's physical parameters, and keeps the constants that are derived from them in step."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium.envs.classic_control import (
    AcrobotEnv,
    CartPoleEnv,
    Continuous_MountainCarEnv,
    MountainCarEnv,
    PendulumEnv,
)

from evalkit._util.errors import InputError, did_you_mean

Scale = Callable[[float], None]

_USUAL = {
    CartPoleEnv: ["length", "masspole", "force_mag"],
    AcrobotEnv: ["LINK_MASS_1", "LINK_MASS_2", "LINK_LENGTH_1"],
    PendulumEnv: ["m", "l", "g"],
    MountainCarEnv: ["force", "gravity"],
    Continuous_MountainCarEnv: ["power"],
}
_USUAL_ELSEWHERE = ["mass", "friction", "gravity"]
_CARTPOLE_DERIVED = ("total_mass", "polemass_length")
# The arrays of a MuJoCo model that each parameter stands for.
_MUJOCO_ARRAYS = {
    "mass": ("body_mass", "body_inertia"),
    "friction": ("geom_friction", "pair_friction"),
    "damping": ("dof_damping",),
    "gear": ("actuator_gear",),
    "gravity": ("opt.gravity",),
}


def usual_parameters(env: Any) -> list[str]:
    """The parameters worth trying when the user names none. Some may turn out to change nothing."""
    return _USUAL.get(type(env)) or [name for name in _USUAL_ELSEWHERE if name in _parameters(env)]


def scale_physics(env: Any, factors: Mapping[str, float]) -> None:
    """Multiply the named parameters of an unwrapped environment that has not been played.

    Raises:
        InputError: It has no such parameter.
    """
    known = _parameters(env)
    for name, factor in factors.items():
        if name not in known:
            choices = f"It has: {', '.join(known)}." if known else "It has no attribute that is a number."
            hint = f"{did_you_mean(name, known)} {choices}".strip()
            raise InputError(f"{type(env).__name__} has no physics parameter {name!r}", hint)
        known[name](factor)
    if isinstance(env, CartPoleEnv):
        env.total_mass = env.masspole + env.masscart
        env.polemass_length = env.masspole * env.length


def _parameters(env: Any) -> dict[str, Scale]:
    # Read from the dicts, so that no property runs, and none that can't be set is offered.
    owners = [*reversed(type(env).__mro__), env]
    attributes = {name: value for owner in owners for name, value in getattr(owner, "__dict__", {}).items()}
    derived = _CARTPOLE_DERIVED if isinstance(env, CartPoleEnv) else ()
    known: dict[str, Scale] = {
        name: partial(_scale_attribute, env, name)
        for name, value in attributes.items()
        if isinstance(value, Real) and not isinstance(value, bool) and name[0] != "_" and name not in derived
    }
    if type(attributes.get("model")).__name__ == "MjModel":
        return {name: partial(_scale_mujoco, env.model, arrays) for name, arrays in _MUJOCO_ARRAYS.items()} | known
    if type(attributes.get("world")).__name__ == "b2World":
        # LunarLander's own attribute wins, since it builds a new world from it on each reset.
        return {"gravity": partial(_scale_attribute, env.world, "gravity")} | known
    return known


def _scale_attribute(owner: Any, name: str, factor: float) -> None:
    value = getattr(owner, name)
    scaled = value * factor
    setattr(owner, name, int(scaled) if isinstance(value, int | np.integer) and scaled % 1 == 0 else scaled)


def _scale_mujoco(model: Any, arrays: tuple[str, ...], factor: float) -> None:
    import mujoco

    for name in arrays:
        attrgetter(name)(model)[:] *= factor
    # The solver's inverse weights and the subtree masses are computed once, when a model is compiled.
    mujoco.mj_setConst(model, mujoco.MjData(model))
