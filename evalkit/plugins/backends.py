"""A plugin's batch as a backend."""

import copy
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, describe_exception
from evalkit._util.imports import instantiated
from evalkit.core.spaces import Tree, empty_batch, map_tree, supported_space
from evalkit.envs.backend import Backend, Traits, describe_env, refuse_unmet
from evalkit.envs.batched import BatchedEnv, Rows, SlotError, Step
from evalkit.settings.env import EnvSettings


class _PluginEnv(BatchedEnv):
    def __init__(self, make: Callable[[int], Any], slots: int) -> None:
        with heartbeat.inside(heartbeat.Call.CONSTRUCTOR):
            batch = make(slots)
        super().__init__(supported_space(batch.observation_space), supported_space(batch.action_space), slots)
        self.own = (batch,)  # in a tuple, so that torch does not adopt it
        self._seeds, self._steps = np.zeros((2, slots), np.int64)
        limit, solved = (getattr(batch, name, None) for name in ("max_episode_steps", "reward_threshold"))
        self.limit, self.solved = None if limit is None else int(limit), None if solved is None else float(solved)

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        self._seeds[rows], self._steps[rows] = seeds, 0
        return self._call("reset", rows, seeds.copy(), lambda given: self._observations(given, len(rows)))

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        slots = np.arange(self.slots)[rows]

        def step(given: Any) -> Step:
            observations, *columns = given
            typed = (np.array(each, dtype) for each, dtype in zip(columns, (float, bool, bool), strict=True))
            return Step(self._observations(observations, len(slots)), *(each.reshape(len(slots)) for each in typed))

        stepped = self._call("step", slots, map_tree(np.copy, action), step)
        self._steps[slots] += 1
        return stepped._replace(truncated=stepped.truncated | (self._steps[slots] >= (self.limit or np.inf)))

    def close(self, *, raise_if_closed: bool = True) -> None:
        with heartbeat.inside(heartbeat.Call.CLOSE):
            getattr(self.own[0], "close", lambda: None)()
        super().close()

    def _call(self, method: str, slots: np.ndarray, argument: Tree, read: Callable[[Any], Any]) -> Any:
        heartbeat.beat(int(self._seeds[slots[0]]))
        try:
            outcome = read(getattr(self.own[0], method)(slots.copy(), argument))
        except (Exception, SystemExit) as error:
            raise SlotError(slots[0], f"the {method} of its batch failed with {describe_exception(error)}") from error
        heartbeat.beat(None)
        return outcome

    def _observations(self, given: Tree, rows: int) -> Tree:
        def checked(blank: np.ndarray, values: Any) -> np.ndarray:
            if np.shape(values) != blank.shape:
                raise ValueError(f"observations of shape {np.shape(values)}, where the space asks for {blank.shape}")
            return np.asarray(values).astype(blank.dtype, casting="same_kind")

        return map_tree(checked, empty_batch(self.observation_space, rows), given)


def open_backend(name: str, make: Callable[..., Any], settings: EnvSettings, source: Any) -> Backend:
    if source is not None:
        raise InputError(f"env.backend={name} makes its own environments", "Name one, in place of passing it.")
    unmet = {f"env.{key}": getattr(settings, key) for key in ("wrappers", "info_keys", "success_key")}
    refuse_unmet(f"env.backend={name}", settings, unmet, "Leave it out, or use another backend.")
    batch = partial(_PluginEnv, lambda slots: make(settings.id, slots, **instantiated(copy.deepcopy(settings.kwargs))))
    try:
        with closing(batch(1)) as first:
            limit, threshold = first.limit, first.solved
    except EvalkitError:
        raise
    except Exception as error:
        raise InputError(f"env.backend={name} cannot make {settings.id}: {describe_exception(error)}") from error
    info = describe_env(settings, str(settings.id), settings.kwargs, limit, limit, threshold)
    info["backend"] = name
    spaces = first.observation_space, first.action_space
    return Backend(name, settings, info, *spaces, batch, Traits())
