"""The backend that steps the environment's own code. Every other is measured against it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from evalkit.envs.backend import Backend, Traits
from evalkit.envs.backends.gymnasium.adapter import GymAdapter, MujocoAdapter
from evalkit.envs.backends.gymnasium.camera import camera_for
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.envs.backends.gymnasium.physics import usual_parameters
from evalkit.settings.env import EnvSettings


def open_backend(settings: EnvSettings, source: Any) -> Backend:
    return backend_of(EnvMaker(settings, source))


def backend_of(maker: EnvMaker) -> Backend:
    can_save = (
        maker.known_way == "reused"
        and not maker.info["wrappers"]
        and maker.kind.__module__.startswith("gymnasium.envs.mujoco.")
    )
    return Backend(
        "gymnasium",
        maker.settings,
        maker.info,
        maker.observation_space,
        maker.action_space,
        batch=partial(MujocoAdapter if can_save else GymAdapter, maker),
        traits=Traits(maker.shared, is_known_safe=bool(maker.known_way), snapshots="mujoco" if can_save else None),
        warnings=maker.warnings,
        normalizers=maker.normalizers,
        wrappers_reach_the_policy=maker.wrappers_reach_the_policy,
        camera=partial(camera_for, maker),
        modules=maker.modules,
        physics=partial(_effective_physics, maker),
    )


def _effective_physics(maker: EnvMaker, factors: Sequence[float]) -> list[str]:
    with maker.trial() as env:
        usual = usual_parameters(env.env.unwrapped)
    return [name for name in usual if all(maker.has_effect(name, factor) for factor in factors)]
