"""Lets the user's code import from a folder, and keeps libraries from finding their optional modules there.

A downloaded model's folder may hold a numexpr.py, which pandas would run if the folder were simply on the path.
"""

import dis
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import machinery
from pathlib import Path
from types import FrameType
from typing import Any

_OWN_CODE = str(Path(__file__).parent.parent) + os.sep
_MACHINERY = ("importlib", "_frozen_importlib")
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
)


class _Finder(machinery.FileFinder):
    """``named`` counts the open blocks in which evalkit itself imports what the user has named."""

    named = 0

    def find_spec(self, fullname: str, target: Any = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        return spec if spec and self._is_wanted(fullname) else None

    def _is_wanted(self, name: str) -> bool:
        """Whether the user's code asks for it, itself or through a library to which it handed the name."""
        for depth, frame in enumerate(_callers()):
            code = frame.f_code
            if code.co_filename.startswith(_OWN_CODE):
                return self.named > 0
            if not is_installed(code.co_filename):
                return True
            spells_it = depth < 2 and any(str(each).partition(".")[0] == name for each in code.co_consts)
            if spells_it or code.co_name == "<module>" or code.co_code[frame.f_lasti] == _IMPORT_NAME:
                return False
        return False


def _callers() -> Iterator[FrameType]:
    """From the innermost outwards, without the machinery of importing."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals() and not str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
            yield frame
        frame = frame.f_back


@contextmanager
def importable(folder: Path, *, named: bool = False) -> Iterator[None]:
    """Let the user's code find the modules in ``folder``, after the installed ones. With ``named``, evalkit too."""
    entry = f"{folder}{os.sep}."  # not the entry that a caller may have for this folder
    finder = sys.path_importer_cache.get(entry)
    if not isinstance(finder, _Finder):
        finder = sys.path_importer_cache[entry] = _Finder(str(folder), *_LOADERS)
    finder.invalidate_caches()
    sys.path.append(entry)
    finder.named += named
    try:
        yield
    finally:
        finder.named -= named
        sys.path.remove(entry)


@contextmanager
def without_folders() -> Iterator[None]:
    """Around the spawning of a process, which would take over the path without its finders."""
    whole = list(sys.path)
    sys.path[:] = [entry for entry in whole if not isinstance(sys.path_importer_cache.get(entry), _Finder)]
    try:
        yield
    finally:
        sys.path[:] = whole


def is_installed(file: str) -> bool:
    """Whether a module's file is Python's own or an installed package's, and not the user's."""
    return file.startswith(_installed_folders(tuple(sys.path)))


@cache
def _installed_folders(path: tuple[str, ...]) -> tuple[str, ...]:
    with_packages = (folder for folder in path if folder and any(Path(folder).glob("*.dist-info")))
    return ("<frozen ", *(folder + os.sep for folder in (sysconfig.get_path("stdlib"), *with_packages)))
