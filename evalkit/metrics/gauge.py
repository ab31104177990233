"""Reads the metrics off one environment's steps."""

import copy
import inspect
import math
import re
import struct
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.imports import import_object
from evalkit.metrics.reducers import VALUES_KEPT, MetricError, Tally
from evalkit.settings.metrics import Metric

_PARTS = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "info", "env")
_ALIASES = {"obs": "observation", "state": "observation", "next_obs": "next_observation"}
_ALIASES |= {"next_state": "next_observation", "rew": "reward", "act": "action"}
_DEEPEST_KEY = 3


class Step(dict[str, Any]):
    """What a metric's function gets: each of ``_PARTS``, as an attribute or by name."""

    @classmethod
    def of(cls, *parts: Any) -> "Step":
        return cls(zip(_PARTS, parts, strict=True))

    def __getattr__(self, name: str) -> Any:
        if _ALIASES.get(name, name) not in self:
            raise AttributeError(f"a step has no {name}; it has {', '.join(self)}")
        return self[_ALIASES.get(name, name)]


class Readers:
    """How each metric gets its value. Raises InputError for a function that can't be had or called."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self.reducers = {name: metric.reduce for name, metric in metrics.items()}
        self.keys = {name: metric.key for name, metric in metrics.items() if metric.key}
        self.paths = {name: re.findall(r"[^.\[\]]+", key) for name, key in self.keys.items()}
        callers = {name: _caller(name, metric.fn) for name, metric in metrics.items() if metric.fn}
        self.functions = {name: function for name, (function, _) in callers.items()}
        self.may_read_next_observation = [name for name, (_, parts) in callers.items() if "next_observation" in parts]
        self.reads_reward_parts = any(path[:1] == ["reward"] and path[1:] for path in self.paths.values())
        # The usual step has each plain key, with a plain number. It then takes two calls for all of them.
        self.plain = [name for name, key in self.keys.items() if self.paths[name] == [key]]
        self.nested = [name for name in self.keys if name not in self.plain]
        keys = [self.keys[name] for name in self.plain]
        self.pick = itemgetter(*keys) if len(keys) > 1 else lambda info: [info[key] for key in keys]
        self.pack = struct.Struct(f"{len(keys)}d").pack

    def call(self, name: str, step: Step) -> Any:
        """What a metric's function gives."""
        try:
            return self.functions[name](step)
        except (Exception, SystemExit) as error:
            raise MetricError(f"the function of the metric {name} raised {describe_exception(error)}") from error

    def entry(self, name: str, info: Mapping[str, Any], reward: Any) -> Any:
        """None where the step has none."""
        if (value := info.get(self.keys[name])) is not None:
            return value
        first, *rest = self.paths[name] or [""]
        found: Any = reward if first == "reward" and first not in info else info.get(first)
        for part in rest:
            if isinstance(found, Mapping):
                found = found.get(part, found.get(int(part)) if part.isdigit() else None)
            elif part.removeprefix("-").isdigit():
                length = len(found) if isinstance(found, list | tuple) or getattr(found, "ndim", False) else 0
                found = found[int(part)] if -length <= int(part) < length else None
            else:
                found = getattr(found, part, None) if not part.startswith("_") else None
        return found


class _Entries:
    """The metrics that have keys, over one layer's steps of one episode."""

    def __init__(self, readers: Readers) -> None:
        self._readers, self._packed, self.top_keys = readers, bytearray(), set[Any]()
        self._tallies = {name: Tally(name, readers.reducers[name]) for name in readers.keys}

    def add(self, info: Mapping[str, Any], reward: Any) -> None:
        readers, one_by_one = self._readers, self._readers.nested
        try:
            if type(info) is not dict:  # another mapping might make up what it lacks
                raise KeyError
            self._packed += readers.pack(*readers.pick(info))
        except (KeyError, TypeError, ValueError, struct.error):
            one_by_one = list(readers.keys)
            self.top_keys.update(info)
            self._unpack()
        if len(self._packed) > 8 * VALUES_KEPT:
            self._unpack()
        for name in one_by_one:
            if (value := readers.entry(name, info, reward)) is not None:
                self._tallies[name].add(value)

    def totals(self) -> dict[str, float]:
        self._unpack()
        return {name: tally.total() for name, tally in self._tallies.items()}

    def _unpack(self) -> None:
        if self._packed:
            values, plain, self._packed = array("d", self._packed), self._readers.plain, bytearray()
            for position, name in enumerate(plain):
                self._tallies[name].extend(values[position :: len(plain)])


class Gauge:
    """The metrics of one episode.

    A wrapper that skips frames hands on only the last one's info. So each entry is counted in the highest layer that
    adds or changes it, on every step of that layer. Layers are numbered from the lowest up to ``depth``.

    Attributes:
        add: ``add(info, reward)`` takes a step of the outermost layer.
    """

    def __init__(self, readers: Readers, observation: Any, depth: int = 0) -> None:
        self._readers, self._layers = readers, [_Entries(readers) for _ in range(depth + 1)]
        self._outer, self._steps = self._layers[-1], [0] * (depth + 1)
        self._latest: list[dict[str, Any]] = [{}] * depth
        self._source = dict.fromkeys(readers.keys, 0)
        self._own = {name: Tally(name, readers.reducers[name]) for name in readers.functions}
        self._observation = copy.deepcopy(observation) if self._own else None
        self.add, self.has_functions = self._outer.add, bool(self._own)

    def add_beneath(self, layer: int, info: Mapping[str, Any], reward: Any) -> None:
        """A step of a lower layer, before the wrappers above can change its info in place."""
        self._layers[layer].add(info, reward)
        self.compare(layer, info)
        self._latest[layer] = {name: copy.copy(self._readers.entry(name, info, reward)) for name in self._readers.keys}

    def compare(self, layer: int, info: Mapping[str, Any]) -> None:
        """Note which entries this layer does not hand on as it got them."""
        self._steps[layer] += 1
        for name, beneath in next(filter(None, reversed(self._latest[:layer])), {}).items():
            above = self._readers.entry(name, info, None)
            if above is not None and above is not beneath and not np.array_equal(above, beneath):
                self._source[name] = max(self._source[name], layer)

    def call_functions(self, action: Any, result: tuple[Any, ...], env: Any) -> None:
        observation, reward, terminated, truncated, info = result
        step = Step.of(self._observation, action, reward, observation, terminated, truncated, info, env)
        for name in self._readers.functions:
            if (value := self._readers.call(name, step)) is not None:
                self._own[name].add(value)
        self._observation = copy.deepcopy(observation)  # the environment may write the next one into it

    def totals(self) -> dict[str, float]:
        """NaN for a metric that no step had."""
        totals, by_layer = {name: tally.total() for name, tally in self._own.items()}, self._by_layer()
        for name, source in self._source.items():
            totals[name] = next((each[name] for each in by_layer[source:] if not math.isnan(each[name])), math.nan)
        return {name: totals[name] for name in self._readers.reducers}

    def lost_frames(self) -> list[str]:
        """The metrics whose entries were changed above a frame skip, other than by reducing the frames' own."""
        by_layer = self._by_layer()
        return [
            name
            for name, source in self._source.items()
            for frames in [next((at for at in range(source) if self._steps[at] > self._steps[source]), source)]
            if abs(by_layer[frames][name] - by_layer[source][name]) > 1e-6 * abs(by_layer[source][name])
        ]

    def _by_layer(self) -> list[dict[str, float]]:
        return [layer.totals() for layer in self._layers]

    def keys_seen(self, last_info: Mapping[str, Any]) -> set[str]:
        """The keys that would have reached something."""
        return {*keys_in(last_info), *(str(key) for key in self._outer.top_keys if key not in last_info)}


def keys_in(info: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """The keys that would reach something in an info."""
    for key, value in info.items():
        if isinstance(value, Mapping) and prefix.count(".") < _DEEPEST_KEY:
            yield from keys_in(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def _caller(name: str, given: Any) -> tuple[Callable[[Step], Any], Collection[str]]:
    """How to call a function, and the parts of a step that it gets: those that it names, or else the whole."""
    function = import_object(given) if isinstance(given, str) else given
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError) as error:
        raise InputError(f"metrics.{name}.fn must be a Python function, but {given} is not") from error
    named = {each.name: part for each in parameters if (part := _ALIASES.get(each.name, each.name)) in _PARTS}
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        named |= {part: part for part in _PARTS if part not in named.values()}
    others = [
        p.name for p in parameters if p.name not in named and p.default is p.empty and p.kind is not p.VAR_KEYWORD
    ]
    if len(others) == 1 and not named:
        return function, _PARTS
    if others or not named:
        raise InputError(
            f"the function of metrics.{name} takes {', '.join(others) or 'nothing'}, which a step does not have",
            f"Let it take one argument, the step, or any of these by name: {', '.join(_PARTS)}.",
        )
    return lambda step: function(**{argument: step[part] for argument, part in named.items()}), named.values()
