"""From ``env.*`` to a backend."""

from dataclasses import replace
from typing import Any

from evalkit.core.registry import BACKENDS
from evalkit.envs.backend import Backend, Camera
from evalkit.envs.perturbation import Perturbed, require_chances
from evalkit.settings.env import EnvSettings


def open_env(settings: EnvSettings, source: Any = None) -> Backend:
    """``source`` is a caller's own factory or environment, in place of ``settings.id``.

    Raises:
        InputError: The environment cannot be made, or its backend cannot honour a setting.
    """
    backend: Backend = BACKENDS[settings.backend](settings, source)
    perturb = settings.perturb
    if not perturb.active().keys() - {"physics"}:
        return backend
    require_chances(perturb, backend.observation_space, backend.action_space)

    def camera() -> Camera:
        assert backend.camera
        plain = backend.camera()
        return plain._replace(env=Perturbed(plain.env, perturb))

    return replace(
        backend,
        batch=lambda slots: Perturbed(backend.batch(slots), perturb),
        # Noise and delays are computed on the host, and have state outside the environment.
        traits=backend.traits._replace(runs_on_device=False, snapshots=None),
        camera=camera if backend.camera else None,
    )
