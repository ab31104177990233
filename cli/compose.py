"""Composes settings from presets, config files and the arguments, each laid over the one before."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple, TypeVar

from evalkit._util.errors import InputError
from evalkit._util.files import existing
from evalkit._util.imports import TARGET, with_colon
from evalkit.jobs.limits import require_few_enough
from evalkit.settings.command import is_path
from evalkit.settings.files import read_settings, replaced_sweep
from evalkit.settings.gate import GateSettings, no_bar
from evalkit.settings.parsing import dotted, parse
from evalkit.settings.presets import SHORTHANDS, assigned, preset_names
from evalkit.settings.run import RunSettings
from evalkit.settings.targets import env_of_target, spellings
from evalkit_cli import hydra_keys
from evalkit_cli.config_files import MISSING, ConfigFiles
from evalkit_cli.defaults_lists import Composition, Piece
from evalkit_cli.editing import ABSENT, readied, value_at, with_value, without
from evalkit_cli.in_force import in_force
from evalkit_cli.interpolation import Interpolator, as_typed, referred_to, without_interpolations
from evalkit_cli.overrides import Axis, key_of, read_overrides
from evalkit_cli.schema import is_text

T = TypeVar("T")


class _Base(NamedTuple):
    """What the files and presets come to, before the typed values. ``beside_target``: see ``env_of_target``."""

    data: dict[str, Any]
    choices: dict[str, Any]
    listed: set[str]
    beside_target: frozenset[str]
    dropped: list[tuple[str, Any]]


class Composer:
    """Turns one command's files and arguments into settings.

    Attributes:
        multirun: Whether the latest arguments were a sweep, by -m or by hydra.mode.
        typed: The names of the settings that were given for the latest run.
    """

    def __init__(self, files: ConfigFiles | None = None) -> None:
        self.files = files or ConfigFiles()
        self.warnings: list[str] = []
        self.typed, self.multirun = frozenset[str](), False
        self._bases: dict[str, _Base] = {}
        self._interpolator = Interpolator()
        self._added: dict[str, list[Any]] = {}
        self._referred = {"hydra"}

    def expand(
        self, cls: type[T], arguments: Sequence[str], multirun: bool = False
    ) -> Iterator[tuple[T, dict[str, Any]]]:
        """The checked settings of each run that the arguments describe, with the values that were swept for it."""
        axes = self._axes(cls, arguments, multirun)
        self._require_effect(cls, axes)
        for given in _combinations(axes):
            settings = _built(cls, data := self._data(cls, given))
            self._require_bars(cls, given)
            self.typed = frozenset(dotted(data))
            if isinstance(settings, RunSettings) and settings.gate == GateSettings():
                self._note_idle_gate(data)
            yield settings, {axis.key: given[axis.key] for axis in axes if axis.swept}

    def env_named(self, name: str) -> Any:
        """The environment that a suite's task or a pattern's {env} stands for, beneath the user's settings."""
        return parse(
            RunSettings, {"env": self._data(RunSettings, {"env": name.replace("${", "\\${")}, True)["env"]}
        ).env

    def glimpse(self, arguments: Sequence[str], multirun: bool) -> tuple[list[str], bool]:
        """Each ``out``, and whether there is a gate, however wrong the rest may be. The files must be lenient."""
        outs, gated = {}, False
        for given in _combinations(self._axes(RunSettings, arguments, multirun)):
            data, base = self._unresolved(RunSettings, given)
            gated = gated or "gate" in data
            with suppress(InputError):
                context = self._context(RunSettings, data, base, given) if "${" in str(data.get("out")) else {}
                outs[self._interpolator.resolved({"out": data.get("out")}, context)["out"]] = True
        return [str(out) for out in outs if out], gated

    def _axes(self, cls: type, arguments: Sequence[str], multirun: bool) -> list[Axis]:
        """Only the composed files can say whether commas make a sweep, so the arguments are read twice."""
        read = partial(read_overrides, presets=self.files.presets, attempt=self.files.attempt)
        axes = read(arguments, True)
        self._added = {axis.key: axis.added_to for axis in axes if axis.added_to is not None}
        fixed = {axis.key: axis.values[0] for axis in axes if axis.key.lstrip("~").startswith("hydra")}
        fixed |= {axis.key: axis.values[0] for axis in axes if self.files.chooses(axis.key.lstrip("~"), axis.values[0])}
        section = self._unresolved(cls, fixed)[0].get("hydra") or {}
        self.multirun, in_files = multirun, []
        with self.files.attempt():
            hydra_keys.check(section, {})
            self.multirun, in_files = multirun or hydra_keys.is_multirun(section), hydra_keys.sweep_arguments(section)
        typed = {key_of(argument) or "policy" for argument in arguments}
        in_files = [argument for argument in in_files if key_of(argument) not in typed]
        if in_files and not self.multirun:
            self._warn([f"{hydra_keys.PARAMS} has no effect without -m or hydra.mode=MULTIRUN."])
        axes = read([*in_files * self.multirun, *arguments], self.multirun)
        require_few_enough(math.prod(len(axis.values) for axis in axes))
        return axes

    def _data(self, cls: type, given: Mapping[str, Any], only_env: bool = False) -> dict[str, Any]:
        data, base = self._unresolved(cls, given)
        hydra_keys.check(data.get("hydra") or {}, base.choices)
        if self.multirun and value_at(data, "hydra.sweep.subdir") not in (ABSENT, None):
            self._warn(["hydra.sweep.subdir has no effect. To name each job's folder, give an out like 'o/s${seed}'."])
        path = existing(str(self._interpolator.alone(data["scenarios"], data))) if data.get("scenarios") else None
        if path and path.is_file() and "${" in repr(scenarios := read_settings(path)):
            data = data | {"scenarios": scenarios}
        context = self._context(cls, data, base, given) if "${" in repr(data) else {}
        # A key of the user's own may be there for others to refer to.
        variables = (self._referred | referred_to(data)) - _names(cls)
        data = {key: value for key, value in data.items() if (key == "env" if only_env else key not in variables)}
        for key in data.keys() - _names(cls):
            if base.choices.get(key) is not None and not preset_names(key):
                hint = "If it sets others, make its first line: # @package _global_"
                raise InputError(f"{key}={base.choices[key]} gives settings under {key}, and there are none", hint)
        for key in (key for key, value in dotted(data).items() if value == MISSING and not only_env):
            raise InputError(f"{key} is {MISSING}, so it must be given", f"Add {key}=VALUE.")
        data = self._interpolator.resolved(data, context, partial(is_text, cls))
        return data | {"env": env_of_target(data["env"], base.beside_target)} if "env" in data else data

    def _unresolved(self, cls: type, given: Mapping[str, Any]) -> tuple[dict[str, Any], _Base]:
        """Presets come first, then ids and paths in their place, then values and removals in the order typed."""
        choices, shorthands, values = dict[str, Any](), [], {}
        for key, value in given.items():
            with self.files.attempt():
                group, name = key.lstrip("~").partition("@")[0], self._interpolator.alone(value)
                value = as_typed(value, is_path(key) or key in hydra_keys.FOLDERS) if "${" in repr(value) else value
                if not self.files.chooses(key.lstrip("~"), name):
                    values[key] = value
                elif key.startswith("~") or value is None:
                    choices[key.lstrip("~")] = None
                    values |= {key: value} if key.startswith("~") or key in _names(cls) else {}
                elif self.files.is_preset(group, name) or group.startswith("hydra/"):
                    choices[key] = name
                else:
                    choices[key] = None
                    shorthands.append(self.files.shorthand(group, value))
        base = self._base(choices)
        data = base.data
        for each in shorthands:
            data = _laid_over(data, each)
        for key, value in values.items():
            with self.files.attempt():
                data = readied(data, dotted({key.lstrip("~"): value}), base.beside_target)
                if not key.startswith("~"):
                    data = self._with_item(cls, data, key, value)
                elif key[1:] not in choices or (key[1:] not in base.listed and key[1:] not in given):
                    data = without(data, key[1:], value)
        self._referred |= referred_to(given)
        for group, field in SHORTHANDS.items():  # suite=${s} may come to a preset, which shows only now
            text = (
                None if base.choices.get(group) or f"{group}.{field}" in given else value_at(data, f"{group}.{field}")
            )
            name = self._interpolator.alone(text, data) if "${" in str(text) else None
            if name != given.get(group) and self.files.is_preset(group, name):
                return self._unresolved(cls, {**given, group: name})
        out = hydra_keys.out_of(data, given, self.multirun)
        return data if out is None else data | {"out": out}, base

    def _with_item(self, cls: type, data: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
        """An item may be one of a default list, as with network.hidden.0."""
        above = next((key[: key.index(f".{part}")] for part in key.split(".")[1:] if part.isdecimal()), None)
        if (
            above
            and value_at(data, above) is ABSENT
            and isinstance(items := value_at(_defaults(cls, data), above), list)
        ):
            data = with_value(data, above, items)
        return _laid_over(data, {key: value}, skip_missing=False)

    def _base(self, choices: Mapping[str, Any]) -> _Base:
        if (name := repr(choices)) not in self._bases:
            composition = Composition(self.files, choices, self._interpolator.alone, self._added)
            data, beside = dict[str, Any](), set[str]()
            for piece in composition.pieces:
                beside |= env.keys() if isinstance(env := piece.data.get("env"), dict) and TARGET in env else set()
                self._referred |= referred_to(piece.data)
                for own in ({key: value} for key, value in piece.data.items()):
                    with self.files.attempt():
                        data = _laid_over(readied(data, dotted(own), beside), own)
            self._note_outdone(composition.pieces, choices)
            self._bases[name] = _Base(
                data, composition.choices, composition.listed, frozenset(beside), composition.dropped
            )
        return self._bases[name]

    def _require_bars(self, cls: type, given: Mapping[str, Any]) -> None:
        """A second choice in a group replaces the first, unless that would cost the gate a setting."""
        data, base = self._unresolved(cls, given)
        for group, name in [*base.dropped, *((key, name) for key in self._added for name in self._added[key])]:
            if self.files.is_preset(group.partition("@")[0], name):
                first, second = dotted(self._unresolved(cls, {**given, group: name})[0]), base.choices.get(group)
                bars = [key for key in first if key.startswith("gate.") and first[key] is not None]
                if lost := ", ".join(key for key in bars if value_at(data, key) is ABSENT):
                    raise InputError(
                        f"{group} is chosen twice, as {name} and as {second}, so {lost} would be dropped",
                        f"For both, choose [{name},{second}]. To replace it, type {group}={second} without a +, or "
                        f"write override {group}: {second} in the defaults.",
                    )

    def _note_outdone(self, pieces: Sequence[Piece], choices: Mapping[str, Any]) -> None:
        """By Hydra's order, a file's own values may go over a preset that was typed."""
        named = {path for path, _ in self.files.named}
        for position, preset in enumerate(pieces):
            for file in (each for each in pieces[position:] if each.path in named and choices.get(preset.group)):
                own, later = dotted(preset.data), dotted(file.data)
                if keys := ", ".join(key for key in own if later.get(key, MISSING) not in (own[key], MISSING)):
                    typed = f"{preset.group}={choices[preset.group]}"
                    self._warn(
                        [f"{file.path} replaces the {keys} of {typed}. With _self_ first in its defaults, it wouldn't."]
                    )

    def _context(self, cls: type, data: dict[str, Any], base: _Base, given: Mapping[str, Any]) -> dict[str, Any]:
        """All that ``${...}`` may refer to."""
        context = _laid_over(_defaults(cls, data), {key: value for key, value in data.items() if value is not None})
        if isinstance(target := value_at(data, f"env.{TARGET}"), str) and "id" not in context["env"]:
            context = with_value(context, "env.id", with_colon(target))
        if isinstance(target, str):
            for name, other in filter(None, (spellings(key, base.beside_target) for key in dotted(data))):
                if value_at(data, other) is ABSENT and isinstance(value_at(context, "env.kwargs"), dict):
                    context = with_value(context, other, f"${{{name}}}")
        section = data["hydra"] if isinstance(data.get("hydra"), dict) else {}
        return context | {"hydra": hydra_keys.context(section, base.choices, given, self.multirun, self.files.name)}

    def _require_effect(self, cls: type, axes: Sequence[Axis]) -> None:
        """Refuse a swept setting that another one, above or beneath it, makes the same in every job."""
        first = {axis.key: axis.values[0] for axis in axes}
        for position, axis in enumerate(axes):
            others = [value for value in axis.values if value != axis.values[0]]
            for later in axes[position + 1 :] if others else ():
                is_whole = later.key.startswith("~") or isinstance(later.values[0], list)
                if is_whole and f"{axis.key}.".startswith(f"{later.key.lstrip('~')}."):
                    raise replaced_sweep(axis.key, later.key)
            kin = [key for key in first if key != axis.key and _overlap(key, axis.key)]
            if kin and others and self._data(cls, first) == self._data(cls, first | {axis.key: others[0]}):
                raise replaced_sweep(axis.key, kin[-1])

    def _note_idle_gate(self, data: Mapping[str, Any]) -> None:
        """Settings that equal their defaults leave no trace for the library to warn of. --cfg prints them all."""
        names = [f"gate.{name}" for name in data.get("gate") or {}]
        if "gate" in data and len(names) < len(vars(GateSettings())) and data.get("episodes") != "auto":
            self._warn([no_bar(names or ["gate"])])

    def _warn(self, warnings: Sequence[str]) -> None:
        self.warnings += [warning for warning in warnings if warning not in self.warnings]


def _combinations(axes: Sequence[Axis]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*(axis.values for axis in axes)):
        yield {axis.key: value for axis, value in zip(axes, values, strict=True)}


def _overlap(*keys: str) -> bool:
    """Whether one of two settings may hold the other. Beside a _target_, env.k is env.kwargs.k."""
    shorter, longer = sorted((f"{key}.".replace("env.kwargs.", "env.", 1) for key in keys), key=len)
    return longer.startswith(shorter)


def _laid_over(data: dict[str, Any], own: Mapping[str, Any], skip_missing: bool = True) -> dict[str, Any]:
    """The keys of ``own`` may be dotted. As in Hydra, a file's ??? leaves a value that is there."""
    for key, value in own.items():
        if skip_missing and MISSING in repr(value):
            for name in (name for name, item in dotted({key: value}).items() if item == MISSING):
                if (found := value_at(data, name)) is not ABSENT:
                    value = with_value({"_": value}, f"_{name.removeprefix(key)}", found)["_"]
        data = with_value(data, key, value_at(assigned(key, value), key))
    return data


def _names(cls: Any) -> set[str]:
    return {each.name for each in fields(cls)} | ({"tuning"} if cls is not RunSettings else set())


def _built(cls: type[T], data: Mapping[str, Any]) -> T:
    if cls is RunSettings:
        return parse(cls, data)
    from evalkit.settings.train import tuned_settings

    return tuned_settings(data)  # type: ignore[return-value]


def _defaults(cls: type, data: Mapping[str, Any]) -> dict[str, Any]:
    """The values in force, as far as they show before anything is resolved. Those with none are left out."""
    known = {key: value for key, value in without_interpolations(data).items() if key in _names(cls)}
    try:
        values = in_force(_built(cls, known | {"env": env_of_target(known.get("env"), ())}))
    except InputError:
        values = in_force(cls())
    return _without_nulls(values)


def _without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(item) if isinstance(item, dict) else item for key, item in data.items() if item is not None
    }
