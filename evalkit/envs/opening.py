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
from evalkit.envs.backends.batches.backend import batch_of_factory, open_batch
from evalkit.envs.backends.gymnasium.normalizers import normalizers_in, parts_of
from evalkit.envs.backends.gymnasium.several import IsBatch
from evalkit.envs.backends.pettingzoo.backend import open_backend as open_game
from evalkit.envs.batched import BatchedEnv
from evalkit.envs.lineup import SeveralAgentsError
from evalkit.envs.perturbation import Perturbed, require_chances
from evalkit.envs.policy_view import Episode, PolicyView
from evalkit.envs.wrapping import wrapped, wrapper_named
from evalkit.metrics.gauge import Readers
from evalkit.settings.env import OWN_CODE_BACKENDS, EnvSettings
from evalkit.settings.metrics import read_metric


def open_env(
    settings: EnvSettings,
    source: Any = None,
    policy_wrappers: Sequence[Any] | None = None,
    metrics: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
) -> Backend:
    """``source`` is a caller's own factory or environment, in place of ``settings.id``. ``num_envs`` is for a batch.

    Raises:
        InputError: The environment cannot be made, or its backend cannot honour a setting.
    """
    asked = {"policy.wrappers": policy_wrappers, "metrics": metrics, "env.options": settings.options}
    needs_own_code = [name for name, value in (asked | {"env.starts": settings.starts}).items() if value]
    if needs_own_code and BACKENDS.addition(settings.backend):
        raise InputError(f"env.backend={settings.backend} cannot honour {needs_own_code[0]}", "Use another backend.")
    readers = Readers({name: read_metric(name, given) for name, given in metrics.items()}) if metrics else None
    try:
        backend = _backend(settings, source, num_envs, bool(needs_own_code))
    except SeveralAgentsError:
        return open_game(settings, source, readers)  # whose line-up has each player's wrappers
    if backend.traits.skips_frames:
        _require_last_steps_alone(backend, readers)
    if backend.game and readers:
        return _seating_measured(backend, readers)
    if policy_wrappers and backend.traits.is_simulator:
        raise InputError(
            f"{backend.info['id']} is a batch, and cannot honour policy.wrappers",
            "Put the preprocessing into the policy, or play a single environment.",
        )
    if readers:
        for name in readers.may_read_next_observation[:1]:
            backend.require_final_observations(f"metrics.{name}")
        backend = replace(backend, batch=partial(_measuring, backend.batch, readers))
    if settings.perturb.active().keys() - {"physics"}:
        require_chances(settings.perturb, backend.observation_space, backend.action_space)
        backend = _around(backend, lambda batch: Perturbed(batch, settings.perturb))
    return _seen_through(backend, list(map(wrapper_named, policy_wrappers))) if policy_wrappers else backend


def _backend(settings: EnvSettings, source: Any, num_envs: int | None, needs_own_code: bool) -> Backend:
    """Whether the user's code makes one environment or a batch shows only when it has been called."""
    if settings.backend not in OWN_CODE_BACKENDS:
        return BACKENDS[settings.backend](settings, source)
    try:
        if (made := batch_of_factory(settings, source, num_envs)) is None:
            return BACKENDS["gymnasium" if needs_own_code else settings.backend](settings, source)
    except IsBatch as found:
        made = found.env
    return open_batch(settings, source, num_envs, made)


def _seating_measured(backend: Backend, readers: Readers) -> Backend:
    game: Any = backend.game
    measured = game._replace(seat=lambda lineup: _seating_measured(game.seat(lineup), readers))
    return replace(backend, batch=partial(_measuring, backend.batch, readers), game=measured)


def _require_last_steps_alone(backend: Backend, readers: Readers | None) -> None:
    keys = readers.keys if readers else {}
    names = [f"metrics.{n}" for n, key in keys.items() if key != "reward" and readers and readers.reducers[n] != "last"]
    for name in names + ["env.success_rule=any"] * (backend.settings.success_rule == "any"):
        raise InputError(
            f"{name} would miss the frames that a wrapper skips within the batch {backend.info['id']}",
            "Name the factory of a single environment. Or have the wrapper add the entry up, and read it with an fn.",
        )


def _measuring(batch: Callable[..., BatchedEnv], readers: Readers, *arguments: Any) -> BatchedEnv:
    env = batch(*arguments)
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
                each._replace(restarts=True)
                for each in normalizers_in(parts_of(view))[: -len(backend.normalizers) or None]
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
