"""Imports a module that is named by its file, as in ``envs/battery.py:Battery``."""

import hashlib
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, require_exists
from evalkit._util.import_folders import importable, is_installed


def module_name(name: str) -> str:
    """What ``sys.modules`` calls the module that a setting names, by its name or by its file."""
    return _place(_absolute(name))[1] if is_file_name(name) else name


def is_file_name(name: str) -> bool:
    """``envs.py`` could also be a module called py in a package."""
    return name.endswith(".py") and not os.path.isfile(f"{name[:-3]}/py.py")  # noqa: PTH113


def import_file(name: str) -> ModuleType:
    """As for a script, the modules beside it can be imported."""
    require_exists(name)
    folder, dotted = _place(file := _absolute(name))
    if dotted in sys.modules:
        return sys.modules[dotted]
    _require_own_neighbours(file)
    with importable(file.parent), importable(folder or Path.cwd(), named=True), importable(Path.cwd()):
        if folder:
            return import_module(dotted)
        spec = spec_from_file_location(dotted, file)
        assert spec and spec.loader
        module = sys.modules[dotted] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[dotted]
            raise
        return module


def _absolute(name: str) -> Path:
    return Path(os.path.abspath(expanded(name)))  # noqa: PTH100 - a link keeps its neighbours


def _place(file: Path) -> tuple[Path | None, str]:
    """The folder from which import finds the file, and under what name. With no folder, a name that is its alone."""
    above_packages = next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)
    for folder in (each for each in (Path.cwd(), above_packages) if file.is_relative_to(each)):
        parts = (file.parent if file.stem == "__init__" else file.with_suffix("")).relative_to(folder).parts
        if parts and all(map(str.isidentifier, parts)) and _leads_to(folder / parts[0], len(parts) > 1, file):
            return folder, ".".join(parts)
    return None, re.sub(r"\W", "_", file.stem) + "_" + hashlib.sha256(os.fsencode(file)).hexdigest()[:8]


def _leads_to(top: Path, is_package: bool, file: Path) -> bool:
    """Whether importing this top-level name gives ``top``, and not something installed, loaded or beside it."""
    meant = top if is_package or file.stem == "__init__" else file
    rivals = {folder / name for folder in (top.parent, Path.cwd()) for name in (f"{top.name}.py", top.name)} - {meant}
    if any(rival.is_file() or (rival / "__init__.py").is_file() for rival in rivals):
        return False
    with suppress(ValueError):  # one without a spec, such as __main__
        spec = find_spec(top.name)
        found = [spec.origin, *(spec.submodule_search_locations or ())] if spec else [str(meant)]
        return any(place and os.path.realpath(place) == os.path.realpath(meant) for place in found)
    return False


def _require_own_neighbours(file: Path) -> None:
    """Python keeps one module of each name, so it would be handed another folder's unseen."""
    for name in re.findall(r"(?m)^\s*(?:import|from) +(\w+)", file.read_text(errors="replace")):
        own, loaded = file.with_name(f"{name}.py"), getattr(sys.modules.get(name), "__file__", None)
        if loaded and own.is_file() and not is_installed(loaded) and os.path.realpath(loaded) != os.path.realpath(own):
            raise InputError(
                f"{file} imports {name}, and {loaded} is already loaded under that name",
                f"Run a command for each, or import it as: from . import {name}",
            )
