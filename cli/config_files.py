"""Finds config files and presets, and puts them in the order that their defaults lists give.

The rules are Hydra's, and the tests hold them against it. Hydra's own composer refuses what must be allowed here: a
group that no list names, a choice that is an id or a path, and a file that is broken but for its ``out``.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import existing, read_text, require_exists
from evalkit.core.registry import EVALUATORS
from evalkit.settings.command import is_path
from evalkit.settings.files import read_settings
from evalkit.settings.parsing import nested
from evalkit.settings.presets import PRESETS, preset_folders, preset_names, shorthand
from evalkit.settings.run import RunSettings

MISSING = "???"

_HINT = "Write it as a YAML mapping, as `evalkit run --cfg` prints it."
_FIRST_GROUPS = ("env", "policy", "device", "evaluator")  # other presets, such as an experiment, go over these
_PLAIN_SETTINGS = {each.name for each in fields(RunSettings) if not is_dataclass(each.default_factory)}
_MOST_FILES = 1000


class Piece(NamedTuple):
    """What one file gives, without its defaults. ``group`` is the one that it was chosen in, if any."""

    data: dict[str, Any]
    path: Path | None = None
    group: str = ""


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
            return bool(value) and all(isinstance(item, str) and self.is_preset(group, item) for item in value)
        if value is None or isinstance(value, Mapping) or ".." in str(value) or not self.presets(group):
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
            self._read[path] = self._glimpsed(path) if self.lenient else _read(path)
        return self._read[path]

    def _glimpsed(self, path: Path) -> _File:
        if not path.is_file():  # a pipe can be read only once
            return _File({}, [], None)
        with suppress(InputError):
            return _read(path)
        text = read_text(path, 2**20)
        found = [
            re.search(rf"^{start}: *(['\"]?)(.+?)\1\s*( #.*)?$", text, re.MULTILINE)
            for start in ("out", r"(?:hydra\.run\.| +run:\s+)dir", r"(?:hydra\.sweep\.| +sweep:\s+)dir")
        ]
        body = {key: line[2] for key, line in zip(("out", "hydra.run.dir", "hydra.sweep.dir"), found) if line}  # noqa: B905
        return _File(body | ({"gate": {}} if re.search(r"^gate\b", text, re.MULTILINE) else {}), [], _header(path))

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


class Composition:
    """The pieces that some files and some typed choices come to.

    As in Hydra, the lists are walked from the last entry to the first. So the latest choice in a group is met first and
    stands, while the preset moves to the earliest place at which a list names that group.

    Args:
        typed: A preset's name, or None to leave the group out, by group.

    Attributes:
        choices: By group, or by ``group@package``.
        listed: The groups that files chose from.
    """

    def __init__(self, files: ConfigFiles, typed: Mapping[str, Any], resolve: Callable[[Any], Any]) -> None:
        self._files, self._resolve, self.choices = files, resolve, dict(typed)
        self.listed: dict[str, Any] = {}
        self._places: dict[str, list[Any]] = {}
        self._open: list[Path] = []
        self._count, self._later = 0, list[Callable[[], None]]()
        tree: list[Any] = []
        for key in sorted(typed, key=lambda key: (*_FIRST_GROUPS, key).index(key))[::-1]:
            group, at, package = key.partition("@")
            with files.attempt():
                tree.append(self._place(group, _package("", package) if at else None, "", typed[key]))
        self.listed.clear()
        for path, folder in reversed(files.named):
            with files.attempt():
                tree.append(self._walk(path, folder, "", ""))
        for step in self._later:
            with files.attempt():
                step()
        self.pieces = list(_flattened(tree))

    def _walk(self, path: Path, folder: str, package: str, group: str) -> list[Any]:
        """The pieces of one file, last first. ``folder`` and ``package`` are what its entries are relative to."""
        self._count += 1
        if path.resolve() in self._open or self._count > _MOST_FILES:
            raise InputError(f"the defaults lists that lead to {path} never end", "Does one of them name its own file?")
        self._open.append(path.resolve())
        try:
            return self._entries(path, folder, package, group)
        finally:
            self._open.pop()

    def _entries(self, path: Path, folder: str, package: str, group: str) -> list[Any]:
        body, defaults, _ = self._files.read(path)
        if not package and not isinstance(body, dict):
            raise InputError(f"cannot read {path}: it is not a mapping of settings", _HINT)
        own = (
            {} if package else {str(key): value for key, value in body.items() if self._files.chooses(str(key), value)}
        )
        kept = (
            {str(key): value for key, value in body.items() if key not in own} if not package else nested(package, body)
        )
        # A choice in the body, or an override, yields its place to any list that names the group.
        weak = [(key, None, "", value) for key, value in own.items()]
        entries = []
        for entry in defaults + ["_self_"] * ("_self_" not in defaults):
            key, value = next(iter(entry.items())) if isinstance(entry, dict) else (entry, ...)
            *words, name = str(key).split()
            name, at, given = name.partition("@")
            whole = name[1:] if name.startswith("/") else f"{folder}/{name}".lstrip("/")
            relative = name.lstrip("/") if value is not ... else name.lstrip("/").rpartition("/")[0]
            where = _package(package, given) if at else None, _package(package, relative.replace("/", "."))
            (weak if "override" in words else entries).append(
                (whole, *where, value, *words[-1:] * ("override" not in words))
            )
        tree = [self._choose(*each) for each in weak]
        shorthands, tree = tree, []
        for name, given, usual, value, *words in reversed(entries):
            with self._files.attempt():
                if name.rpartition("/")[2] == "_self_":
                    tree += [Piece(kept, path, group), shorthands]
                    tree += [self._place(*each) for each in reversed(weak) if _key(*each[:3]) not in self._places]
                elif value is ...:
                    tree.append(self._include(path, name, given, usual))
                elif "${" in str(value) and _key(name, given, usual) not in self.choices:
                    tree.append(self._deferred(name, given, usual, value, bool(words)))
                elif not words or self._files.is_preset(name, self.choices.get(_key(name, given, usual), value)):
                    tree += [self._choose(name, given, usual, value), self._place(name, given, usual, value)]
        return tree

    def _choose(self, group: str, given: str | None, usual: str, value: Any) -> list[Piece]:
        """Note a choice, unless a later one stands. One that is no preset gives its setting here."""
        if (key := _key(group, given, usual)) in self.choices:
            self.listed.setdefault(key, value)
            return []
        name = self._resolve(value)
        is_preset = self._files.is_preset(group, name)
        self.choices[key] = self.listed[key] = name if is_preset or group.startswith("hydra/") else None
        with self._files.attempt():
            return [] if is_preset else [Piece(self._files.shorthand(group, value))]
        return []

    def _place(self, group: str, given: str | None, usual: str, value: Any) -> list[Any]:
        key = _key(group, given, usual)
        self._places.get(key, []).clear()
        place = self._places[key] = list[Any]()
        chosen = self.choices[key]
        for name in reversed(chosen if isinstance(chosen, list) else [] if chosen is None else [chosen]):
            if path := self._files.find(f"{group}/{name}"):
                package = self._package_of(path, group, given, usual or group.replace("/", "."))
                place.append(self._walk(path, group, package, key))
        return place

    def _deferred(self, group: str, given: str | None, usual: str, value: str, is_optional: bool) -> list[Any]:
        """For ``tuning: ${env}``, which follows another group's choice."""
        place: list[Any] = []

        def fill() -> None:
            name = re.sub(r"\$\{([\w/@.]+)\}", lambda match: str(self.choices.get(match[1]) or match[0]), value)
            if not is_optional or self._files.is_preset(group, name):
                place.extend([self._choose(group, given, usual, name), self._place(group, given, usual, name)])

        self._later.append(fill)
        return place

    def _include(self, parent: Path, name: str, given: str | None, usual: str) -> list[Any]:
        path, folder = self._files.find(name), name.rpartition("/")[0]
        if name == "config" and (path is None or path.resolve() in self._open):  # it stands for evalkit's defaults
            return []
        if path is None:
            close = did_you_mean(PurePosixPath(name).name, self._files.presets(folder))
            hint = close or "It is looked for beside the config file and in each --config-dir."
            raise InputError(f"the defaults of {parent} name {name}, and there is no such file", hint)
        return self._walk(path, folder, self._package_of(path, folder, given, usual), "")

    def _package_of(self, path: Path, group: str, given: str | None, usual: str) -> str:
        header = self._files.read(path).package
        if given is None and header is not None:
            return _package("", header.replace("_group_", group.replace("/", ".")).replace("_name_", path.stem))
        return usual if given is None else given


def _key(group: str, given: str | None, usual: str) -> str:
    package = given if given is not None else usual or group.replace("/", ".")
    return group if package == group.replace("/", ".") or group.startswith("hydra/") else f"{group}@{package}"


def _package(parent: str, relative: str) -> str:
    whole = relative if relative.startswith("_global_") else f"{parent}.{relative}"
    return ".".join(part for part in whole.split(".") if part not in ("", "_global_", "_here_"))


def _flattened(tree: list[Any]) -> Iterator[Piece]:
    for item in reversed(tree):
        yield from [item] if isinstance(item, Piece) else _flattened(item)


def _read(path: Path) -> _File:
    body = read_settings(path, _HINT)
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
