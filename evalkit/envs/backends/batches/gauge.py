"""Reads success and the metrics off a batch's steps, a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from evalkit._util.errors import Notice
from evalkit.core.episodes import LARGEST_VALUE, UNKNOWN_SUCCESS
from evalkit.envs.backends.batches.infos import Infos, SharedEntry
from evalkit.envs.backends.batches.simulator import Stepped
from evalkit.envs.backends.gymnasium.success import USUAL_KEYS, success_in
from evalkit.envs.batched import Outcomes, SlotError
from evalkit.metrics.gauge import Readers, Step, keys_in
from evalkit.metrics.reducers import MetricError, as_number
from evalkit.settings.env import EnvSettings

# Each takes what the earlier steps came to, which is NaN if there were none, and the next values.
_FOLDS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "sum": lambda so_far, values: np.where(np.isnan(so_far), values, so_far + values),
    "min": np.fmin,
    "max": np.fmax,
    "last": lambda so_far, values: values,
    "any": lambda so_far, values: np.fmax(so_far, values != 0),
}
_FOLDS["mean"] = _FOLDS["sum"]
_SHARED = "is one value for the whole batch, and says nothing of an episode"


class BatchGauge:
    """The running totals of each slot's episode. They equal those of a ``Gauge`` that is given the row's steps.

    Attributes:
        keys_seen: Those of the steps that lacked a metric's entry.
    """

    def __init__(self, slots: int, settings: EnvSettings, readers: Readers, warnings: set[str]) -> None:
        self._warnings, self._is_named = warnings, bool(settings.success_key)
        self.readers, self._by_any_step = readers, settings.success_rule == "any"
        self._success_keys = (settings.success_key,) if settings.success_key else USUAL_KEYS
        self._last, self._ever = np.full((2, slots), UNKNOWN_SUCCESS, np.int8)
        self._unusable: dict[int, MetricError] = {}
        self._totals = {name: np.full(slots, np.nan) for name in readers.reducers}
        self._counts = {name: np.zeros(slots) for name in readers.reducers}
        self._has_flags = False
        self.keys_seen: set[str] = set()
        self._latest = Infos(0, [])

    def restart(self, slots: np.ndarray) -> None:
        self._last[slots] = self._ever[slots] = UNKNOWN_SUCCESS
        for name in self._totals:
            self._totals[name][slots], self._counts[name][slots] = np.nan, 0

    def add(self, slots: np.ndarray, stepped: Stepped, steps: Sequence[Step] = ()) -> None:
        """``steps`` are what the metrics' functions get, if there are any. Raises SlotError."""
        self._latest = infos = stepped.infos
        if self._has_flags or any(key in infos for key in self._success_keys):
            with _per_row(slots, f"info[{self._success_keys[0]!r}]"):
                self._add_success(slots, infos)
        for name in self.readers.keys:
            with _per_row(slots, f"the entry of the metric {name}"):
                self._add_entries(name, slots, stepped)
        for name in self.readers.functions:
            self._add_each(name, slots, lambda at, name=name: self.readers.call(name, steps[at]))  # type: ignore[misc]

    def outcomes(self, slots: np.ndarray) -> Outcomes:
        for slot in self._unusable.keys() & set(slots.tolist()) if self._unusable else ():
            raise SlotError(slot, str(self._unusable[slot]))
        metrics = {
            name: totals[slots] / (self._counts[name][slots].clip(1) if self.readers.reducers[name] == "mean" else 1)
            for name, totals in self._totals.items()
        }
        if any(np.isnan(values).any() for values in metrics.values()):
            self.keys_seen.update(key for info in self._latest.rows() for key in keys_in(info))
        last, ever = self._last[slots], self._ever[slots]
        return Outcomes(ever, last, metrics) if self._by_any_step else Outcomes(last, ever, metrics)

    def _add_success(self, slots: np.ndarray, infos: Infos) -> None:
        self._has_flags, self._last[slots], self._unusable = True, UNKNOWN_SUCCESS, {}
        for key in reversed(self._success_keys):  # the first that a row has counts
            try:
                for at, flags in infos.column([key]):
                    if flags.dtype != object and flags.size and ((flags == 0) | (flags == 1)).all():
                        self._last[slots[at]] = flags.reshape(len(at), -1).all(axis=1)
                        continue
                    for slot, flag in zip(slots[at].tolist(), flags, strict=True):
                        self._add_flag(slot, key, flag)
            except SharedEntry:
                if self._is_named:
                    raise
                self._warnings.add(Notice("no_success_flag", f"info[{key!r}] {_SHARED}, so it was ignored."))
        self._ever[slots] = np.maximum(self._ever[slots], self._last[slots])

    def _add_flag(self, slot: int, key: str, flag: Any) -> None:
        try:
            self._last[slot] = success_in({key: flag}, [key])
        except MetricError as error:
            if self._by_any_step:  # otherwise only the last step's flag counts, and NaN may mean "not yet"
                raise SlotError(slot, str(error)) from error
            self._unusable[slot] = error

    def _add_entries(self, name: str, slots: np.ndarray, stepped: Stepped) -> None:
        readers, infos = self.readers, stepped.infos
        path = [readers.keys[name]] if readers.keys[name] in infos else readers.paths[name]
        if path == ["reward"] and "reward" not in infos:
            self._fold(name, slots, stepped.reward)
            return
        columns = list(infos.column(path))
        if all(values.dtype.kind in "biuf" and values.size == len(at) for at, values in columns):
            for at, values in columns:
                self._fold(name, slots[at], values.reshape(len(at)).astype(float))
        else:
            rows = infos.rows(path[:1])
            self._add_each(name, slots, lambda at: readers.entry(name, rows[at], stepped.reward[at]))

    def _add_each(self, name: str, slots: np.ndarray, value_at: Callable[[int], Any]) -> None:
        found = {}
        for at, slot in enumerate(slots.tolist()):
            try:
                if (value := value_at(at)) is not None:
                    found[slot] = as_number(name, value)
            except MetricError as error:
                raise SlotError(slot, str(error)) from error
        self._fold(name, np.array(list(found), int), np.array(list(found.values())))

    def _fold(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        if not (is_sound := np.abs(values) <= LARGEST_VALUE).all():
            worst = values[~is_sound][0]
            raise SlotError(
                slots[~is_sound][0], f"the metric {name} was {'NaN' if worst != worst else worst} on a step"
            )
        self._totals[name][slots] = _FOLDS[self.readers.reducers[name]](self._totals[name][slots], values)
        self._counts[name][slots] += 1


@contextmanager
def _per_row(slots: np.ndarray, what: str) -> Iterator[None]:
    try:
        yield
    except SharedEntry:
        raise SlotError(slots[0], f"{what} {_SHARED}") from None
