"""Puts config files and presets in the order that their defaults lists give.

The rules are Hydra's, and the tests hold them against it. Hydra's own composer refuses what must be allowed here: a
group that no list names, a choice that is an id or a path, and a file that is broken but for its ``out``.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import InputError, did_you_mean
from evalkit.settings.parsing import nested
from evalkit_cli.config_files import HINT, ConfigFiles

_FIRST_GROUPS = ("env", "policy", "device", "evaluator")  # other presets, such as an experiment, go over these
_MOST_FILES = 1000
_SELF = "_self_"

_Tree = list[Any]
"""Pieces and further such lists, last first. A group's list is emptied when the group finds an earlier place."""


class Piece(NamedTuple):
    """What one file gives, without its defaults. ``group`` is the one that it was chosen in, if any."""

    data: dict[str, Any]
    path: Path | None = None
    group: str = ""


class _Entry(NamedTuple):
    """One of a defaults list: a group with its choice, or a file, whose ``value`` is ``...``.

    Attributes:
        name: From the top of the config folders.
        usual, given: Its package by its name, and after an @.
        keywords: override and optional.
    """

    name: str
    value: Any
    usual: str
    given: str | None
    keywords: list[str]

    @classmethod
    def of(cls, text: str, value: Any, folder: str = "", package: str = "") -> "_Entry":
        """As it is written in a file that lies in ``folder``, and whose settings go under ``package``."""
        *keywords, word = text.split()
        name, at, given = word.partition("@")
        whole = name[1:] if name.startswith("/") else f"{folder}/{name}".lstrip("/")
        group = name.rpartition("/")[0] if value is ... else name
        return cls(whole, value, _package(package, group), _package(package, given) if at else None, keywords)

    @property
    def key(self) -> str:
        """What a later choice must name to replace this one."""
        package = self.usual if self.given is None else self.given
        is_usual = package == _package("", self.name) or self.name.startswith("hydra/")
        return self.name if is_usual else f"{self.name}@{package}"


class Composition:
    """The pieces that some files and some typed choices come to.

    As in Hydra, the lists are walked from the last entry to the first. So the latest choice in a group is met first and
    stands, while the preset moves to the earliest place at which a list names that group.

    Args:
        typed: A preset's name, or None to leave the group out, by group.
        resolve: For a choice such as ``${oc.env:TASK}``.
        added: The groups that were typed with a +.

    Attributes:
        choices: By group, or by ``group@package``.
        listed: The groups that files chose from.
        dropped: Each group and choice that gave way to a second one which was no override. Hydra refuses those.
    """

    def __init__(
        self, files: ConfigFiles, typed: Mapping[str, Any], resolve: Callable[[Any], Any], added: Iterable[str]
    ) -> None:
        entries = [
            _Entry.of(key, typed[key]) for key in sorted(typed, key=lambda key: (*_FIRST_GROUPS, key).index(key))
        ]
        self.choices, self.listed = {entry.key: entry.value for entry in entries}, set[str]()
        self._files, self._resolve, self._count = files, resolve, 0
        self.dropped: list[tuple[str, Any]] = []
        self._overridden = set(self.choices) - set(added)
        self._places: dict[str, _Tree] = {}
        self._open: list[Path] = []
        self._following: list[tuple[_Entry, _Tree]] = []
        tree: _Tree = []
        for entry in reversed(entries):
            with files.attempt():
                tree.append(self._place(entry))
        for path, folder in reversed(files.named):
            with files.attempt():
                tree.append(self._walk(path, folder, "", ""))
        for entry, place in self._following:
            name = re.sub(r"\$\{([\w/@.]+)\}", lambda match: str(self.choices.get(match[1]) or match[0]), entry.value)
            with files.attempt():
                place += self._list(entry._replace(value=name))
        self.pieces = list(_flattened(tree))

    def _walk(self, path: Path, folder: str, package: str, group: str) -> _Tree:
        self._count += 1
        if path.resolve() in self._open or self._count > _MOST_FILES:
            raise InputError(f"the defaults lists that lead to {path} never end", "Does one of them name its own file?")
        body, defaults, _ = self._files.read(path)
        if not package and not isinstance(body, dict):
            raise InputError(f"cannot read {path}: it is not a mapping of settings", HINT)
        data = nested(package, body) if package else {str(key): value for key, value in body.items()}
        chosen = [key for key, value in data.items() if not package and self._files.chooses(key, value)]
        entries = [_Entry.of(f"override {key}", data[key] and data.pop(key)) for key in chosen]
        for written in defaults + [_SELF] * (_SELF not in defaults):
            text, value = next(iter(written.items())) if isinstance(written, dict) else (written, ...)
            entries.append(_Entry.of(text, value, folder, package))
        self._open.append(path.resolve())
        try:
            return self._pieces(Piece(data, path, group), entries)
        finally:
            self._open.pop()

    def _pieces(self, own: Piece, entries: list[_Entry]) -> _Tree:
        """An override of a group that no list names takes its place just before the file's own values."""
        overrides = [entry for entry in entries if "override" in entry.keywords]
        shorthands = list(map(self._choose, overrides))
        tree: _Tree = []
        for entry in (entry for entry in reversed(entries) if entry not in overrides):
            with self._files.attempt():
                if entry.name.endswith(_SELF):
                    tree += [own, shorthands]
                    tree += [self._place(each) for each in reversed(overrides) if each.key not in self._places]
                elif entry.value is ...:
                    tree.append(self._include(entry, own.path))
                elif "${" in str(entry.value) and entry.key not in self.choices:  # as with tuning: ${env}
                    tree.append([])
                    self._following.append((entry._replace(value=str(entry.value)), tree[-1]))
                else:
                    tree += self._list(entry)
        return tree

    def _list(self, entry: _Entry) -> _Tree:
        is_absent = not self._files.is_preset(entry.name, self.choices.get(entry.key, entry.value))
        return [] if "optional" in entry.keywords and is_absent else [self._choose(entry), self._place(entry)]

    def _choose(self, entry: _Entry) -> _Tree:
        """Note a choice, unless a later one stands. One that is no preset gives its setting here."""
        self.listed.add(entry.key)
        if entry.key in self.choices and entry.key not in self._overridden:
            self.dropped.append((entry.key, self._resolve(entry.value)))
        self._overridden |= {entry.key} if "override" in entry.keywords else set()
        if entry.key not in self.choices:
            name = self._resolve(entry.value)
            is_preset = self._files.is_preset(entry.name, name) or entry.name.startswith("hydra/")
            self.choices[entry.key] = name if is_preset else None
            with self._files.attempt():
                return [] if is_preset else [Piece(self._files.shorthand(entry.name, entry.value))]
        return []

    def _place(self, entry: _Entry) -> _Tree:
        self._places.get(entry.key, []).clear()
        place = self._places[entry.key] = list[Any]()
        chosen = self.choices[entry.key]
        for name in reversed(chosen if isinstance(chosen, list) else [] if chosen is None else [chosen]):
            if path := self._files.find(f"{entry.name}/{name}"):
                place.append(self._walk(path, entry.name, self._package_of(entry, path, entry.name), entry.key))
        return place

    def _include(self, entry: _Entry, parent: Path | None) -> _Tree:
        path, (folder, _, name) = self._files.find(entry.name), entry.name.rpartition("/")
        if entry.name == "config" and (path is None or path.resolve() in self._open):  # evalkit's own defaults
            return []
        if path is None:
            close = did_you_mean(name, self._files.presets(folder))
            hint = close or "It is looked for beside the config file and in each --config-dir."
            raise InputError(f"the defaults of {parent} name {entry.name}, and there is no such file", hint)
        return self._walk(path, folder, self._package_of(entry, path, folder), "")

    def _package_of(self, entry: _Entry, path: Path, folder: str) -> str:
        header = self._files.read(path).package
        if entry.given is None and header is not None:
            return _package("", header.replace("_group_", folder).replace("_name_", path.stem))
        return entry.usual if entry.given is None else entry.given


def _package(parent: str, relative: str) -> str:
    whole = relative if relative.startswith("_global_") else f"{parent}.{relative}"
    return ".".join(part for part in re.split("[./]", whole) if part not in ("", "_global_", "_here_"))


def _flattened(tree: _Tree) -> Iterator[Piece]:
    for item in reversed(tree):
        yield from [item] if isinstance(item, Piece) else _flattened(item)
