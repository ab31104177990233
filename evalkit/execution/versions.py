"""Which code produced a result: the versions of packages, and the hashes of the user's own modules."""

import platform
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from evalkit._util import VERSION
from evalkit._util.files import sha256_of
from evalkit._util.imports import is_installed
from evalkit.core import plugins
from evalkit.core.registry import BACKENDS, EVALUATORS
from evalkit.settings.marks import Mark, texts_in, walk
from evalkit.settings.run import RunSettings

_ALWAYS = ("torch", "torchrl", "tensordict", "gymnasium", "numpy", "scipy")
# These count only when a run has imported them: module -> distribution.
_ON_USE = {
    "mujoco": "mujoco",
    "Box2D": "Box2D",
    "ale_py": "ale-py",
    "minigrid": "minigrid",
    "onnxruntime": "onnxruntime",
}
_NOT_THE_USERS = {"evalkit", "evalkit_cli", "evalkit_configs", "__main__", "__mp_main__", *_ALWAYS, *_ON_USE}


@cache
def version_of(package: str) -> str:
    """A package's installed version, found without importing it."""
    if package in ("python", "evalkit"):
        return platform.python_version() if package == "python" else VERSION
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def loaded_versions() -> dict[str, str]:
    """The versions of the packages that can change a number."""
    used = [package for module, package in _ON_USE.items() if module in sys.modules]
    return {package: version_of(package) for package in ("evalkit", "python", *_ALWAYS, *used)}


def code_of_run(settings: RunSettings, format: str = "") -> tuple[dict[str, str], dict[str, str]]:
    """The versions of the plugins that a run uses, and its ``user_modules``, with theirs."""
    asked = (BACKENDS.addition(settings.env.backend), EVALUATORS.addition(settings.evaluator.name))
    used = [each for each in (*asked, plugins.addition("format", format)) if each]
    versions = {each.plugin.package: each.plugin.version for each in used if each.plugin}
    return versions, user_modules(settings, {each.module.partition(".")[0] for each in used})


def user_modules(settings: RunSettings, packages: Iterable[str] = ()) -> dict[str, str]:
    """The hash of each loaded module of the user's own, by its path, which is relative if in the working directory.

    That is any in ``packages`` or in one that the settings name, and any that is neither Python's nor
    installed.
    """
    named = _named_packages(settings) | set(packages)
    if not named and not settings.policy.trust:
        return {}
    hashes = {}
    for name, module in list(sys.modules.items()):
        package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and package not in _NOT_THE_USERS and (package in named or not is_installed(file)):
            path = Path(file)
            if path.is_file():
                hashes[str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)] = sha256_of(path)
    return hashes


def _named_packages(settings: RunSettings) -> set[str]:
    texts = (pair for name, value, marks in walk(settings) if marks & Mark.CODE for pair in texts_in(name, value))
    references = [text for name, text in texts if ":" in text or name.endswith("._target_")]
    return {re.split(r"[.:]", reference)[0] for reference in references} - _NOT_THE_USERS
