"""From ``env.*`` to a backend."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from evalkit._util.errors import EvalkitError, InputError, describe_exception
from evalkit.core.registry import BACKENDS
from evalkit.core.spaces import supported_space
from evalkit.envs.backend import Backend, Camera
from evalkit.envs.backends.gymnasium.normalizers import normalizers_in
from evalkit.envs.backends.pettingzoo.backend import open_backend as open_game
from evalkit.envs.batched import BatchedEnv
from evalkit.envs.lineup import SeveralAgentsError
from evalkit.envs.perturbation import Perturbed, require_chances
from evalkit.envs.policy_view import Episode, PolicyView
from evalkit.envs.wrapping import wrapped, wrapper_named
from evalkit.metrics.gauge import Readers
from evalkit.settings.env import EnvSettings
from evalkit.settings.metrics import read_metric


def open_env(
    settings: EnvSettings,
    source: Any = None,
    policy_wrappers: Sequence[Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
) -> Backend:
    """``source`` is a caller's own factory or environment, in place of ``settings.id``.

    Raises:
        InputError: The environment cannot be made, or its backend cannot honour a setting.
    """
    asked = {"policy.wrappers": policy_wrappers, "metrics": metrics, "env.options": settings.options}
    needs_own_code = [name for name, value in (asked | {"env.starts": settings.starts}).items() if value]
    if needs_own_code and settings.backend not in BACKENDS.built_in:
        raise InputError(f"env.backend={settings.backend} cannot honour {needs_own_code[0]}", "Use another backend.")
    readers = Readers({name: read_metric(name, given) for name, given in metrics.items()}) if metrics else None
    try:
        backend: Backend = BACKENDS["gymnasium" if needs_own_code else settings.backend](settings, source)
    except SeveralAgentsError:
        return open_game(settings, source, readers)  # whose line-up has each player's wrappers
    if readers:
        backend = replace(backend, batch=partial(_measuring, backend.batch, readers))
    if settings.perturb.active().keys() - {"physics"}:
        require_chances(settings.perturb, backend.observation_space, backend.action_space)
        backend = _around(backend, lambda batch: Perturbed(batch, settings.perturb))
    return _seen_through(backend, list(map(wrapper_named, policy_wrappers))) if policy_wrappers else backend


def _measuring(batch: Callable[[int], BatchedEnv], readers: Readers, slots: int) -> BatchedEnv:
    env = batch(slots)
    env.measure(readers)
    return env


def _around(backend: Backend, wrap: Callable[[BatchedEnv], BatchedEnv]) -> Backend:
    def camera() -> Camera:
        assert backend.camera
        plain = backend.camera()
        return plain._replace(env=wrap(plain.env))

    return replace(
        backend,
        batch=lambda slots: wrap(backend.batch(slots)),
        # A wrapper works on the host, and has state outside the environment.
        traits=backend.traits._replace(runs_on_device=False, snapshots=None),
        camera=camera if backend.camera else None,
    )


def _seen_through(backend: Backend, wrappers: list[Any]) -> Backend:
    try:
        with closing(backend.batch(1)) as batch:
            view = wrapped(Episode(batch, 0, None, None), wrappers)
            spaces = supported_space(view.observation_space), supported_space(view.action_space)
            normalizers = [
                each._replace(restarts=True) for each in normalizers_in(view)[: -len(backend.normalizers) or None]
            ]
    except EvalkitError:
        raise
    except Exception as error:
        hint = "Check them against what the environment gives, and their arguments against what they take."
        raise InputError(f"cannot apply policy.wrappers: {describe_exception(error)}", hint) from error
    seen = _around(backend, lambda batch: PolicyView(batch, wrappers, spaces, backend.info["max_steps"]))
    return replace(
        seen, observation_space=spaces[0], action_space=spaces[1], normalizers=[*normalizers, *seen.normalizers]
    )
