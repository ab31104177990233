"""Imports that may fail: optional extras, and modules that a user names in a setting."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from evalkit._util import heartbeat
from evalkit._util.errors import EvalkitError, InputError, describe_exception, did_you_mean
from evalkit._util.import_folders import importable
from evalkit._util.module_files import import_file, is_file_name

TARGET = "_target_"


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
    except Exception as error:
        # Gymnasium's modules turn an ImportError into an error of their own.
        if isinstance(error, ImportError) or isinstance(error.__cause__, ImportError):
            raise missing_extra(extra, purpose) from error
        raise


def on_use(target: str) -> Callable[..., Any]:
    """The function ``module:name``, imported only when it is called."""
    return lambda *arguments: import_object(target)(*arguments)


def import_user_module(name: str) -> ModuleType:
    """Import a module that a setting names, by its file or by its name, looking in the working directory too."""
    if name in sys.modules:
        return sys.modules[name]
    try:
        invalidate_caches()
        with heartbeat.inside(heartbeat.Call.LOADING):
            if is_file_name(name):
                return import_file(name)
            with importable(Path.cwd(), named=True):
                return import_module(name)
    except EvalkitError:
        raise
    except SystemExit as error:
        hint = 'Put its script part under if __name__ == "__main__":'
        raise InputError(f"importing {name} runs it as a script, which then exits", hint) from error
    except Exception as error:
        hint = "Modules are looked up among the installed packages and in the working directory."
        if "/" in name and not is_file_name(name):
            hint = f"Name it as {name.replace('/', '.')}, or by its file, as {name}.py."
        raise InputError(f"cannot import {name}: {describe_exception(error)}", hint) from error


def with_colon(target: str) -> str:
    """``module:name`` for ``module.name``, and ``module:Class.method`` for ``module.Class.method``."""
    *modules, name = target.split(".")
    if len(modules) > 1 and modules[-1][:1].isupper() and name[:1].islower() and not Path(*modules[:-1]).is_dir():
        name = f"{modules.pop()}.{name}"
    return target if ":" in target else f"{'.'.join(modules)}:{name}"


def import_object(target: str) -> Any:
    """The object that ``module:name``, ``file.py:name`` or ``module.name`` refers to."""
    module_name, _, path = with_colon(target).rpartition(":")
    if not module_name or not path or path == "py":
        raise InputError(f"{target!r} does not name an object in a module", "Write it as module:name or module.Name.")
    found: Any = import_user_module(module_name)
    for name in path.split("."):
        if not hasattr(found, name):
            raise InputError(f"{module_name} has no {path!r}", did_you_mean(name, dir(found)))
        found = getattr(found, name)
    return found


def instantiated(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With ``_recursive_: true`` among them, each mapping with a ``_target_`` becomes what calling that gives.

    The rules are then those of Hydra's ``instantiate``. Otherwise the arguments stay as they are, since the code that
    gets them may build such mappings itself.
    """
    return _all_built(arguments) if arguments.get("_recursive_") is True else dict(arguments)


def _all_built(arguments: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in arguments.items() if key not in ("_recursive_", "_convert_")}
    return {key: _built(value) for key, value in own.items()} if arguments.get("_recursive_", True) else own


def _built(value: Any) -> Any:
    if type(value) not in (dict, list) or TARGET not in repr(value):
        return value
    if isinstance(value, list):
        return list(map(_built, value))
    if TARGET not in value:
        return {key: _built(item) for key, item in value.items()}
    arguments = _all_built(value)
    target, is_partial = import_object(str(arguments.pop(TARGET))), arguments.pop("_partial_", False)
    call = partial(target, *arguments.pop("_args_", ()), **arguments)
    return call if is_partial else call()
