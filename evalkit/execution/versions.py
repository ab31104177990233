"""Which code produced a result: the versions of packages, and the hashes of the user's own modules."""

import ast
import platform
import sys
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from evalkit._util import VERSION
from evalkit._util.files import sha256_of
from evalkit._util.import_folders import is_installed
from evalkit._util.imports import with_colon
from evalkit._util.module_files import module_name
from evalkit.core import plugins
from evalkit.core.registry import BACKENDS, EVALUATORS
from evalkit.settings.env import EnvSettings
from evalkit.settings.marks import Mark, texts_in, walk
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings

_ALWAYS = ("torch", "torchrl", "tensordict", "gymnasium", "numpy", "scipy")
# These count only when a run has imported them: module -> distribution.
_ON_USE = {
    "mujoco": "mujoco",
    "Box2D": "Box2D",
    "ale_py": "ale-py",
    "envpool": "envpool",
    "minigrid": "minigrid",
    "dm_control": "dm-control",
    "onnxruntime": "onnxruntime",
}
_NOT_THE_USERS = {"evalkit", "evalkit_cli", "evalkit_configs", "__main__", "__mp_main__", *_ALWAYS, *_ON_USE}
_NOT_INSTALLED = "not installed"

_first_seen: dict[Path, tuple[object, str]] = {}


@cache
def version_of(package: str) -> str:
    """A package's installed version, found without importing it."""
    if package in ("python", "evalkit"):
        return platform.python_version() if package == "python" else VERSION
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return _NOT_INSTALLED


def loaded_versions() -> dict[str, str]:
    """The versions of the packages that can change a number."""
    used = [package for module, package in _ON_USE.items() if module in sys.modules]
    return {package: version_of(package) for package in ("evalkit", "python", *_ALWAYS, *used)}


def code_of_run(settings: RunSettings, *formats: str) -> tuple[dict[str, str], dict[str, str]]:
    """The versions of the plugins that a run uses, and its ``user_modules``, with theirs."""
    asked = (BACKENDS.addition(settings.env.backend), EVALUATORS.addition(settings.evaluator.name))
    used = [each for each in (*asked, *(plugins.addition("format", name) for name in formats)) if each]
    versions = {each.plugin.package: each.plugin.version for each in used if each.plugin}
    return versions, user_modules(settings, {each.module.partition(".")[0] for each in used})


def user_modules(settings: RunSettings, packages: Iterable[str] = ()) -> dict[str, str]:
    """The hash of each loaded module of the user's own, by its path, which is relative if in the working directory.

    That is any in ``packages`` or in one that the settings name, and any that is neither Python's nor
    installed.
    """
    named = {name.partition(".")[0] for name in _named_modules(settings)} - _NOT_THE_USERS | set(packages)
    if not named and not any(own.trust for own in settings.players.values()):
        return {}
    hashes = {}
    for name, module in list(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and package not in _NOT_THE_USERS and (package in named or not is_installed(file)):
            path = Path(file)
            if path.is_file():
                shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
                hashes[str(shown)] = _as_imported(path, module)
    return hashes


def code_of_env(
    settings: EnvSettings | PolicySettings, defining: Iterable[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The versions of the packages behind an environment or a player, and the hashes of the user's modules among them.

    These are the modules that the settings name or that are ``defining``, and all that the user's own import.
    """
    waiting, seen, hashes, versions = [*defining, *_named_modules(settings)], set(), {}, dict[str, str]()
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in _NOT_THE_USERS or package in sys.stdlib_module_names:
            continue
        seen.add(name)
        module, stem = sys.modules.get(name), name.replace(".", "/")
        # One that is imported in the middle of an episode is not loaded yet.
        path = Path(getattr(module, "__dict__", {}).get("__file__") or f"{stem}.py").absolute()
        if path.is_file():
            versions |= {each: version_of(each) for each in _distributions(package, is_installed(str(path)))}
        if path.is_file() and not is_installed(str(path)):
            is_package = path.stem == "__init__"
            hashes[f"{stem}/{path.name}" if is_package else stem + path.suffix] = sha = _as_imported(path, module)
            waiting += _imports(path, name if is_package else name.rpartition(".")[0], sha)
    return versions, dict(sorted(hashes.items()))


def code_of_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    """The hashes of the user's modules that the metrics' functions are made of."""
    named = [given for name, given in texts_in("", metrics) if name.endswith(".fn")]
    return code_of_env(EnvSettings(), map(_module_of, named))[1]


def _as_imported(path: Path, module: object) -> str:
    """The file's hash when this import of it was first seen, since an edit after that changes nothing that plays."""
    spec = getattr(module, "__dict__", {}).get("__spec__")  # a reload makes a new one
    if spec is None or path not in _first_seen or _first_seen[path][0] is not spec:
        _first_seen[path] = spec, sha256_of(path)
    return _first_seen[path][1]


@cache
def _distributions(package: str, is_installed: bool) -> list[str]:
    if version_of(package) != _NOT_INSTALLED:  # most are named alike, and asking for the others takes long
        return [metadata.distribution(package).name]
    return list(metadata.packages_distributions().get(package, [])) if is_installed else []


@cache
def _imports(path: Path, package: str, sha: str) -> list[str]:
    """Whatever in a module's import statements could be a module."""
    names = []
    with suppress(SyntaxError, ValueError, ImportError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _named_modules(settings: RunSettings | EnvSettings | PolicySettings) -> set[str]:
    texts = (
        (marks, *pair)
        for name, value, marks in walk(settings)
        if marks & (Mark.CODE | Mark.ARGUMENTS)
        for pair in texts_in(name, value)
    )
    return {
        _module_of(text)
        for marks, name, text in texts
        if name.endswith("._target_") or (marks & Mark.CODE and (":" in text or name.endswith(".fn")))
    }


def _module_of(reference: str) -> str:
    return module_name(with_colon(reference).partition(":")[0])
