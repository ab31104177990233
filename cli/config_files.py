"""Finds and reads the config files that a command names, and the presets within its reach."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import existing, read_text, require_exists
from evalkit.core.registry import EVALUATORS
from evalkit.settings.command import is_path
from evalkit.settings.files import UNREADABLE, read_settings, salvaged
from evalkit.settings.parsing import dotted
from evalkit.settings.presets import PRESETS, SHORTHANDS, preset_folders, preset_names, shorthand
from evalkit.settings.run import RunSettings
from evalkit_cli.hydra_keys import FOLDERS

MISSING = "???"

HINT = "Write it as a YAML mapping, as `evalkit run --cfg` prints it."
_PLAIN_SETTINGS = {each.name for each in fields(RunSettings) if not is_dataclass(each.default_factory)}


class _File(NamedTuple):
    body: Any
    defaults: list[Any]
    package: str | None


class ConfigFiles:
    """The files that a command's options name, and the presets within its reach.

    Args:
        configs: Files of settings, each laid over the one before.
        config_dirs: Folders with further presets, as ``env/mine.yaml``. They come before the shipped ones.
        config_path: Such a folder, whose config.yaml is read if there is no ``config_name``.
        config_name: A file in one of these folders, or else in the working directory. It comes before ``configs``.
        lenient: Pass over whatever is wrong, read no pipe and import no plugin.
    """

    def __init__(
        self,
        configs: Sequence[str] = (),
        config_dirs: Sequence[str] = (),
        config_path: str | None = None,
        config_name: str | None = None,
        *,
        lenient: bool = False,
    ) -> None:
        self.lenient, self.name = lenient, config_name
        self.attempt: Callable[[], AbstractContextManager[None]] = lambda: (
            suppress(InputError, OSError) if lenient else nullcontext()
        )
        self._read: dict[Path, _File] = {}
        self._presets: dict[str, list[str]] = {}
        self._own: list[Path] = []
        self._others = [PRESETS]
        self.named: list[tuple[Path, str]] = []
        for folder in [*filter(None, [config_path]), *config_dirs]:
            with self.attempt():
                if not require_exists(folder).is_dir():
                    raise InputError(f"{folder} is a file, and not a folder of presets", "Give a file with --config.")
                self._own.append(require_exists(folder))
        if config_path and not config_name and self._own and (self._own[0] / "config.yaml").is_file():
            self.name = "config"
        with self.attempt():
            self.named += [(self._primary(self.name), self.name.rpartition("/")[0])] if self.name else []
        for name in configs:
            with self.attempt():
                self.named.append((path := require_exists(name), ""))
                self._own += [path.parent] if self.read(path).defaults else []

    def presets(self, group: str) -> list[str]:
        """The names in one group; none if ``group`` is an ordinary setting."""
        if group not in self._presets:
            folders = self._own + self._others
            self._presets[group] = sorted({name for folder in folders for name in preset_names(group, folder)})
        return self._presets[group]

    def groups(self) -> list[str]:
        return sorted({path.parent.name for folder in self._own + self._others for path in folder.glob("*/*.yaml")})

    def primary_names(self) -> list[str]:
        """What --config-name may be."""
        return sorted({path.stem for folder in self._own or [Path()] for path in folder.glob("*.yaml")})

    def find(self, name: str) -> Path | None:
        paths = (folder / f"{name.removesuffix('.yaml')}.yaml" for folder in self._own + self._others)
        return next(filter(os.path.isfile, paths), None)

    def is_preset(self, group: str, value: Any) -> bool:
        """Whether ``group=value`` names a preset, or a list of them. A file that exists is itself."""
        if isinstance(value, list):
            can_merge = bool(value) and group not in SHORTHANDS  # of env=[a,b], only b would be played
            return can_merge and all(isinstance(item, str) and self.is_preset(group, item) for item in value)
        if (
            value is None
            or isinstance(value, Mapping)
            or ".." in str(value)
            or group == "out"
            or not self.presets(group)
        ):
            return False
        if is_path(group) and (path := existing(str(value))) and path.is_file():
            return False
        if not self.find(f"{group}/{value}") and not self.lenient and len(folders := preset_folders(group, value)) > 1:
            self._others, self._presets = folders, {}
        return self.find(f"{group}/{value}") is not None

    def chooses(self, key: str, value: Any) -> bool:
        """Whether ``key=value`` takes the place of an earlier choice, as opposed to setting a value."""
        group = key.partition("@")[0]
        is_group = group.startswith("hydra/") or (bool(self.presets(group)) and group not in _PLAIN_SETTINGS)
        return self.is_preset(group, value) or (is_group and not isinstance(value, Mapping | list))

    def shorthand(self, group: str, value: Any) -> dict[str, Any]:
        """What a choice that is no preset stands for."""
        if value is None or group.startswith("hydra/"):
            return {}
        if value == MISSING:
            raise InputError(f"{group} is {MISSING}, so it must be chosen", f"Try {', '.join(self.presets(group))}.")
        # Only we know the user's own presets; the library suggests the shipped ones along with ids and files.
        value, own = str(value), {name for folder in self._own for name in preset_names(group, folder)}
        is_bare = not re.search(r"[:./\\]|-v\d+$", value) and not existing(value)
        close = did_you_mean(value, sorted(own - set(preset_names(group))))
        if is_bare and close and not (group == "evaluator" and value in EVALUATORS):
            raise InputError(f"unknown {group} {value!r}", close)
        if not self.presets(group):
            raise InputError(f"there is no group of presets called {group}", "Name its parent with --config-dir.")
        return shorthand(group, value, self.presets(group))

    def read(self, path: Path) -> _File:
        if path not in self._read:
            self._read[path] = self._glimpsed(path) if self.lenient else _file(path, read_settings(path, HINT))
        return self._read[path]

    def _glimpsed(self, path: Path) -> _File:
        if not path.is_file():  # a pipe can be read only once
            return _File({}, [], None)
        with suppress(InputError):
            return _file(path, read_settings(path))
        body = salvaged(path, read_text(path, 2**20))
        flat, gate = dotted(body), dict[str, Any](gate={}) if "gate" in body else {}
        if not any(UNREADABLE in str(flat[key]) for key in flat if key.startswith(("defaults", "hydra"))):
            with suppress(InputError):
                return _file(path, body | gate)
        # Any setting might have been another, so a folder that is named after one might be somebody else's.
        plain = {key: flat[key] for key in ("out", "hydra.mode", *FOLDERS) if key in flat}
        return _file(path, {key: None if "${" in str(text) else text for key, text in plain.items()} | gate)

    def _primary(self, name: str) -> Path:
        self._own = self._own or [Path()]
        if path := self.find(name):
            return path
        elsewhere = [
            folder for folder in ("conf", "config", "configs") if Path(folder, f"{Path(name).stem}.yaml").exists()
        ]
        hint = f"Add --config-path {elsewhere[0]}." if elsewhere else did_you_mean(name, self.primary_names())
        places = " or ".join(str(folder) if folder != Path() else "the working directory" for folder in self._own)
        raise InputError(
            f"there is no {name.removesuffix('.yaml')}.yaml in {places}", hint or "Name its folder with --config-path."
        )


def _file(path: Path, body: Any) -> _File:
    body = {} if body is None else body
    defaults = (body.pop("defaults", None) or []) if isinstance(body, dict) else []
    defaults = defaults if isinstance(defaults, list) else [defaults]
    # Hydra wants an entry for each group.
    entries = [
        each
        for entry in defaults
        for each in ([{k: v} for k, v in entry.items()] if isinstance(entry, dict) else [entry])
    ]
    for entry in entries:
        name, value = next(iter(entry.items())) if isinstance(entry, dict) else (entry, None)
        if not isinstance(name, str) or not name.strip() or isinstance(value, dict):
            raise InputError(
                f"the defaults of {path} cannot hold {entry}", "List files and choices: [base, env: cartpole]"
            )
    return _File(body, entries, _header(path))


def _header(path: Path) -> str | None:
    found = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)", read_text(path)) if path.is_file() else None
    return found[1] if found else None
