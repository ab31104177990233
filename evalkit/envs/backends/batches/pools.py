"""Simulators that evalkit builds itself, out of pools of rows that step in threads of their own."""

import multiprocessing
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium.spaces import Space

from evalkit._util.errors import EvalkitError, InputError, describe_exception
from evalkit._util.processes import cpu_count
from evalkit.core.spaces import Tree, empty_batch, put_rows, take_rows
from evalkit.envs.backend import Backend, Traits, describe_env, refuse_unmet
from evalkit.envs.backends.batches.env import SimulatorEnv
from evalkit.envs.backends.batches.infos import Infos, Part
from evalkit.envs.backends.batches.probe import seeds_rows
from evalkit.envs.backends.batches.simulator import Simulator, Stepped
from evalkit.settings.env import EnvSettings
from evalkit.settings.run import SEED_LIMIT

# Loading a game takes a tenth of a second each time, so a sweep probes it once.
_probed: set[str] = set()


class Pool(Protocol):
    """EnvPool's interface. ``recv`` answers for the rows that ``send`` named, in that order."""

    def reset(self) -> tuple[Tree, Any]: ...

    def send(self, action: Tree, env_id: np.ndarray) -> None: ...

    def recv(self) -> tuple[Any, ...]: ...


@dataclass(frozen=True)
class PoolMaker:
    """``make(seeds, old)`` gives a pool with a row for each seed, of which it takes at most ``most_rows``.

    ``old`` is the pool that the first of these rows was in, if any.
    """

    make: Callable[[list[int], Any], Pool]
    observation_space: Space
    action_space: Space
    most_rows: int = 2**31


def threads_for(rows: int) -> int:
    """A worker has one core."""
    return 1 if multiprocessing.parent_process() else min(rows, cpu_count())


class Pools(Simulator):
    """A pool takes its seeds when it is made, so new episodes get a new one. It goes when its last row has ended."""

    leaves_rows_out = True

    def __init__(self, maker: PoolMaker, size: int) -> None:
        super().__init__(size, maker.observation_space, maker.action_space)
        self._maker, self._pools, self._made = maker, dict[int, Pool](), 0
        self._pool_of, self._place = np.full(size, -1), np.zeros(size, np.int32)
        self._groups: tuple[np.ndarray, list[tuple[Pool, np.ndarray, np.ndarray]]] = self.all_rows[:0], []
        self.on_close.callback(self._let_go, ())

    def start(self, rows: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Infos]:
        if seeds.max() >= SEED_LIMIT:
            raise InputError(f"a seed of {seeds.max()}, as it takes none past 2**31 - 1")
        observation, parts = empty_batch(self.observation_space, len(rows)), []
        for first in range(0, len(rows), self._maker.most_rows):
            at = np.arange(first, min(len(rows), first + self._maker.most_rows))
            self._pools[self._made] = pool = self._maker.make(
                seeds[at].tolist(), self._pools.get(self._pool_of[rows[first]])
            )
            self._pool_of[rows[at]], self._place[rows[at]], self._made = self._made, at - first, self._made + 1
            given, info = pool.reset()
            put_rows(observation, at, given)
            parts.append(Part(info, len(at), at - first, at))
        self._let_go(self._pool_of.tolist())
        return observation, Infos(len(rows), parts)

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        groups = self._grouped(rows)
        for pool, at, places in groups:
            pool.send(take_rows(action, at), places)
        observation, reward = empty_batch(self.observation_space, len(rows)), np.empty(len(rows))
        terminated, truncated = np.empty((2, len(rows)), bool)
        parts = []
        for pool, at, _ in groups:
            given, reward[at], terminated[at], truncated[at], info = pool.recv()
            put_rows(observation, at, given)
            parts.append(Part(info, len(at), self.all_rows[: len(at)], at))
        return Stepped(observation, reward, terminated, truncated, Infos(len(rows), parts))

    def _grouped(self, rows: np.ndarray) -> list[tuple[Pool, np.ndarray, np.ndarray]]:
        """Each pool that has some of these rows, their positions among them, and their places in it."""
        if not np.array_equal(rows, self._groups[0]):
            numbers = self._pool_of[rows]
            found = ((pool, np.flatnonzero(numbers == number)) for number, pool in self._pools.items())
            self._groups = rows, [(pool, at, self._place[rows[at]]) for pool, at in found if len(at)]
        return self._groups[1]

    def _let_go(self, kept: Any) -> None:
        """A pool's threads end when nothing refers to it."""
        self._pools = {number: self._pools[number] for number in self._pools.keys() & set(kept)}
        self._groups = self.all_rows[:0], []


def require_named(settings: EnvSettings, source: Any) -> None:
    backend = f"env.backend={settings.backend}"
    if source is not None:
        raise InputError(f"{backend} makes its own environments", "Name one, in place of passing it.")
    refuse_unmet(backend, settings, {"env.options": settings.options}, "Leave it out, or use another backend.")


def backend_over(
    name: str, settings: EnvSettings, make: Callable[[int], Simulator], kwargs: dict[str, Any], best_slots: int
) -> Backend:
    """``make`` gives a simulator of so many rows, and ``kwargs`` are what it is made with."""
    try:
        with closing(make(2)) as first:
            is_sound = (key := repr((name, settings.id, kwargs))) in _probed or seeds_rows(first)
    except EvalkitError:
        raise
    except Exception as error:
        raise InputError(f"env.backend={name} cannot play {settings.id}: {describe_exception(error)}") from error
    if not is_sound:
        raise InputError(
            f"under env.backend={name}, an episode of {settings.id} depends on more than its seed",
            "Use another backend.",
        )
    _probed.add(key)
    limit = first.time_limit
    info = describe_env(settings, str(settings.id), kwargs, limit, limit, first.reward_threshold)
    info["backend"] = name
    traits = Traits(is_known_safe=True, best_slots=best_slots, is_simulator=True)
    spaces = first.observation_space, first.action_space
    return Backend(name, settings, info, *spaces, partial(SimulatorEnv, make, settings, None), traits)
