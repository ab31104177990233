"""Imports that may fail: optional extras, and modules that a user names in a setting."""

import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, describe_exception, did_you_mean
from evalkit._util.import_folders import importable


def missing_extra(extra: str, purpose: str) -> InputError:
    """The error for an extra that isn't installed; ``purpose`` is what needed it, such as "reading ONNX files"."""
    from importlib.metadata import requires

    # Naming the packages, not "evalkit[extra]", keeps pip away from the unrelated evalkit on PyPI.
    marker = f'extra == "{extra}"'
    packages = [line.split(";")[0].strip() for line in requires("evalkit") or [] if line.endswith(marker)]
    return InputError(
        f"{purpose} needs the '{extra}' extra, which is not installed",
        "Install it with: pip install " + " ".join(f'"{package}"' for package in packages),
        code="missing_extra",
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that belongs to an optional extra, or raise an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error


def on_use(target: str) -> Callable[..., Any]:
    """The function ``module:name``, imported only when it is called."""
    return lambda *arguments: import_object(target)(*arguments)


def import_user_module(name: str) -> ModuleType:
    """Import a module that a setting names, looking in the working directory too."""
    if name in sys.modules:
        return sys.modules[name]
    try:
        invalidate_caches()
        with importable(Path.cwd(), named=True), heartbeat.inside(heartbeat.Call.LOADING):
            return import_module(name)
    except EvalkitError:
        raise
    except SystemExit as error:
        hint = 'Put its script part under if __name__ == "__main__":'
        raise InputError(f"importing {name} runs it as a script, which then exits", hint) from error
    except Exception as error:
        hint = "Modules are looked up among the installed packages and in the working directory."
        if name.endswith(".py") or "/" in name:
            hint = f"Name a module as import does: {name.removesuffix('.py').replace('/', '.')}."
        raise InputError(f"cannot import {name}: {describe_exception(error)}", hint) from error


def import_object(target: str) -> Any:
    """The object that ``module:name`` or ``module.name`` refers to."""
    module_name, _, path = target.partition(":") if ":" in target else target.rpartition(".")
    if not module_name or not path:
        raise InputError(f"{target!r} does not name an object in a module", "Write it as module:name or module.Name.")
    found: Any = import_user_module(module_name)
    for name in path.split("."):
        if not hasattr(found, name):
            raise InputError(f"{module_name} has no {path!r}", did_you_mean(name, dir(found)))
        found = getattr(found, name)
    return found
