"""Composes settings from presets, config files and the arguments, each laid over the one before."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import existing, read_text, require_exists
from evalkit.core.registry import EVALUATORS
from evalkit.jobs.limits import require_few_enough
from evalkit.settings.command import is_path
from evalkit.settings.files import read_settings
from evalkit.settings.gate import GateSettings, no_bar
from evalkit.settings.parsing import dotted, merge, parse
from evalkit.settings.presets import PRESETS, SHORTHANDS, assigned, preset_folders, preset_names, shorthand
from evalkit.settings.run import RunSettings
from evalkit_cli.overrides import Axis, read_overrides, replaced_sweep

T = TypeVar("T")

_PRESET_HINT = "A preset is a UTF-8 YAML mapping."
_ROOT_GROUPS = ("env", "policy", "device", "evaluator")  # those in config.yaml's defaults list
_YAML_ERRORS = (yaml.YAMLError, OmegaConfBaseException, HydraException, ValueError, AssertionError, OSError)


class _Presets(FileConfigSource):
    """A folder of presets, which Hydra reads as all other settings are read."""

    @staticmethod
    def scheme() -> str:
        return "evalkit"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        config = OmegaConf.create(read_settings(path, _PRESET_HINT) or {})
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(read_text(path)))


SourcesRegistry.instance().register(_Presets)


class Composer:
    """Hydra over the shipped presets and the user's.

    Args:
        configs: YAML files of settings. Each chooses presets as ``env: cartpole``, or in a Hydra defaults list.
        config_dirs: Folders with further presets, as ``env/mine.yaml``. They come before the shipped ones.

    Attributes:
        typed: The names of the settings that were given for the latest run.
    """

    def __init__(self, configs: Sequence[str] = (), config_dirs: Sequence[str] = ()) -> None:
        self.folders = [require_exists(folder).resolve() for folder in config_dirs] + [PRESETS]
        for folder in self.folders:
            if not folder.is_dir():
                raise InputError(f"--config-dir takes a folder, and {folder} is a file", "Give a file with --config.")
        self._own = self.folders[:-1]
        self._composed: dict[tuple[tuple[str, str], ...], dict[str, Any]] = {}
        self._presets: dict[str, list[str]] = {}
        self._files = list(map(_read_config, configs))
        self.warnings: list[str] = []
        self.typed = frozenset[str]()

    def presets(self, group: str) -> list[str]:
        """The names in one group; none if ``group`` is an ordinary setting."""
        if group not in self._presets:
            self._presets[group] = sorted({name for folder in self.folders for name in preset_names(group, folder)})
        return self._presets[group]

    def expand(
        self, cls: type[T], arguments: Sequence[str], multirun: bool = False
    ) -> Iterator[tuple[T, dict[str, Any]]]:
        """The checked settings of each run that the arguments describe, with the values that were swept for it."""
        axes = read_overrides(arguments, multirun, self.presets)
        require_few_enough(math.prod(len(axis.values) for axis in axes))
        self._require_effect(axes)
        for values in itertools.product(*(axis.values for axis in axes)):
            given = {axis.key: value for axis, value in zip(axes, values, strict=True)}
            settings = parse(cls, data := self._data(given))
            self.typed = frozenset(dotted(data))
            if isinstance(settings, RunSettings) and settings.gate == GateSettings():
                self._note_idle_gate(data)
            yield settings, {axis.key: given[axis.key] for axis in axes if axis.swept}

    def _data(self, given: Mapping[str, Any]) -> dict[str, Any]:
        paths = {key: value for key, value in given.items() if "${" in str(value) and is_path(key)}
        # A preset that a later layer chooses replaces an earlier one's, and is not laid over it.
        layers = [
            {k: v for k, v in file.items() if isinstance(v, dict) or not any(_chooses(later, k) for later in rest)}
            for position, file in enumerate(self._files, 1)
            for rest in [[*self._files[position:], given]]
        ]
        layers.append({key: value for key, value in given.items() if key not in paths})
        return merge(_resolve(reduce(merge, map(self._layer, layers))), self._layer(paths))

    def _require_effect(self, axes: Sequence[Axis]) -> None:
        """Refuse a swept setting that another one, above or beneath it, makes the same in every job."""
        first = {axis.key: axis.values[0] for axis in axes}
        for axis in axes:
            others = [value for value in axis.values if value != axis.values[0]]
            kin = [key for key in first if key.startswith(f"{axis.key}.") or axis.key.startswith(f"{key}.")]
            if kin and others and self._data(first) == self._data(first | {axis.key: others[0]}):
                raise replaced_sweep(axis.key, kin[-1])

    def _note_idle_gate(self, data: Mapping[str, Any]) -> None:
        """Settings that equal their defaults leave no trace for the library to warn of. --cfg prints them all."""
        names = [f"gate.{name}" for name in data.get("gate") or {}]
        if "gate" in data and len(names) < len(vars(GateSettings())) and data.get("episodes") != "auto":
            self.warnings = [no_bar(names or ["gate"])]

    def _layer(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Plain nested settings from dotted keys and group choices. Within a layer, values win over presets."""
        choices, shorthands, values = [], [], []
        for key, value in given.items():
            if str(value) not in self.presets(key) and not set(folders := preset_folders(key, value)) <= set(
                self.folders
            ):
                self.folders, self._presets = self._own + folders, {}
            if not self.presets(key) or value is None or isinstance(value, Mapping | list):
                values.append(assigned(key, value))
            elif str(value) in self.presets(key) and not (is_path(key) and _is_file(str(value))):
                choices.append((key, str(value)))
            else:
                self._refuse_misspelt_preset(key, str(value))
                shorthands.append(shorthand(key, str(value), self.presets(key)))
        return reduce(merge, [self._compose(tuple(choices)), *shorthands, *values])

    def _refuse_misspelt_preset(self, group: str, value: str) -> None:
        """Only we know the user's own presets; the library suggests the shipped ones along with ids and files."""
        own = sorted({name for folder in self._own for name in preset_names(group, folder)} - set(preset_names(group)))
        looks_like_a_preset = group in SHORTHANDS and not re.search(r"[:./\\]|-v\d+$", value) and not existing(value)
        if (
            looks_like_a_preset
            and not (group == "evaluator" and value in EVALUATORS)
            and (close := did_you_mean(value, own))
        ):
            raise InputError(f"unknown {group} {value!r}", close)

    def _compose(self, choices: tuple[tuple[str, str], ...]) -> dict[str, Any]:
        if choices and choices not in self._composed:
            try:
                with initialize_config_dir(str(PRESETS), version_base="1.3"):
                    search_path = GlobalHydra.instance().config_loader().get_search_path()
                    for folder in reversed(self._own):
                        search_path.prepend("user", f"evalkit://{folder}")
                    for folder in reversed(self.folders[len(self._own) + 1 :]):
                        search_path.append("plugin", f"evalkit://{folder}", SearchPathQuery(provider="main"))
                    GlobalHydra.instance().config_loader().repository.initialize_sources(search_path)  # type: ignore[attr-defined]
                    overrides = [f"{'' if group in _ROOT_GROUPS else '+'}{group}='{name}'" for group, name in choices]
                    self._composed[choices] = OmegaConf.to_container(compose("config", overrides))  # type: ignore[assignment]
            except _YAML_ERRORS as error:
                files = [f"{group}/{name}.yaml" for group, name in choices]
                names = " or ".join([file for file in files if not (PRESETS / file).exists()] or files)
                raise InputError(f"cannot read {names}: {error}", _PRESET_HINT) from error
        return self._composed.get(choices, {})


def _chooses(layer: Mapping[str, Any], key: str) -> bool:
    return key in layer and not isinstance(layer[key], dict)


def _is_file(name: str) -> bool:
    path = existing(name)
    return path is not None and path.is_file()


def _read_config(name: str) -> dict[str, Any]:
    hint = "Write it as YAML, as `evalkit run --cfg` prints it."
    data = read_settings(require_exists(name), hint) or {}
    if not isinstance(data, dict):
        raise InputError(f"cannot read {name}: it is not a mapping of settings", hint)
    settings = {str(key): value for key, value in data.items()}
    defaults = settings.pop("defaults", None) or []
    listed = defaults if isinstance(defaults, list) else [defaults]
    entries = [entry for entry in listed if entry not in ("_self_", "config")]
    if not all(isinstance(entry, dict) for entry in entries):
        raise InputError(
            f"the defaults of {name} may only choose presets, as in [{{env: cartpole}}], but are {defaults}",
            "Put shared settings into a preset in a --config-dir folder.",
        )
    choices = {key.removeprefix("override ").lstrip("/"): value for entry in entries for key, value in entry.items()}
    # A group's own section, as in "env: {max_steps: 50}", goes over the preset that the defaults list chose.
    sections = {key: settings.pop(key) for key in choices if isinstance(settings.get(key), dict)}
    return choices | settings | {f"{key}.{name}": value for key in sections for name, value in sections[key].items()}


def _resolve(data: dict[str, Any]) -> dict[str, Any]:
    if "${" not in repr(data):
        return data
    try:
        return OmegaConf.to_container(OmegaConf.create(data), resolve=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise InputError(str(error).splitlines()[0], "${...} can only refer to settings that are given.") from error
