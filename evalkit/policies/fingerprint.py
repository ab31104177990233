"""A hash of a live policy: its code, its weights and all that they refer to."""

import hashlib
import sys
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from evalkit._util.import_folders import is_installed
from evalkit.policies.state.reach import MAX_OBJECTS
from evalkit.policies.state.watchers import attribute

_PLAIN = (type(None), type(...), bool, int, float, complex, str, range)
_HOLDERS = (staticmethod, classmethod, property, GetSetDescriptorType, MemberDescriptorType)
# What Python notes about a module or a class, some of it only once that has been used.
_NOTES = {"_abc_impl", "__slotnames__", "__annotations__", "__dataclass_fields__", "__firstlineno__", "__doc__"}
_NOTES |= {"__builtins__", "__spec__", "__loader__", "__file__", "__cached__", "__path__", "__warningregistry__"}


def fingerprint(policy: Any) -> str | None:
    """The same in any process. None if a part cannot be looked into. Installed code counts by its name alone."""
    digest, waiting = hashlib.sha256(), [policy]
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being used again
    try:
        while waiting and len(seen) < MAX_OBJECTS:
            if type(each := waiting.pop()) in _PLAIN:
                digest.update(f"{each!r},".encode())
            elif type(each) is bytes:
                digest.update(hashlib.sha256(each).digest())
            elif id(each) in seen:
                digest.update(f"@{seen[id(each)][0]},".encode())
            else:
                if type(each) not in (tuple, frozenset):  # whether equal ones are one object is an accident
                    seen[id(each)] = len(seen), each
                waiting += (parts := _parts(each))
                digest.update(f"{type(each).__name__}({len(parts)},".encode())
    except Exception:
        return None
    return None if waiting else digest.hexdigest()


def _parts(value: Any) -> list[Any]:
    if type(value) in (list, tuple, dict):
        return list(value.items() if isinstance(value, dict) else value)
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if isinstance(value, torch.Tensor):
        numbers = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return [str(value.dtype), *value.shape, numbers.tobytes()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), *value.shape, value.tobytes()]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        cells = [attribute(cell, "cell_contents") for cell in value.__closure__ or ()]
        held = [value.__defaults__, value.__kwdefaults__, vars(value), *cells]
        if is_installed(value.__code__.co_filename):
            return [value.__module__, value.__qualname__, *held]
        read = [(name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__]
        return [value.__code__, *held, *read]
    if isinstance(value, ModuleType | type):
        module = value.__module__ if isinstance(value, type) else value.__name__
        own = [pair for pair in vars(value).items() if pair[0] not in _NOTES] if _is_users(module) else []
        return [module, value.__name__, *own, *(getattr(value, "__bases__", ()) if own else ())]
    if isinstance(value, _HOLDERS):
        return [getattr(value, name, None) for name in ("__func__", "fget", "__name__")]
    if isinstance(value, Space):  # without its generator
        return [type(value), {name: part for name, part in vars(value).items() if name != "_np_random"}]
    if hasattr(type(value), "get_vec_normalize_env") and not _is_users(type(value).__module__):
        return _sb3_parts(value)
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [getattr(value, "__module__", None), recipe, getattr(value, "__wrapped__", None)]
    # What a class of the user's leaves out of its pickle may be just what acts.
    kept = getattr(value, "__dict__", None) if _is_users(type(value).__module__) else None
    return [*recipe[:3], *(list(items or ()) for items in recipe[3:5]), kept]


def _sb3_parts(model: Any) -> list[Any]:
    """Without what only training uses, which changes while the model plays no differently."""
    policy, wrapper = model.policy, model.get_vec_normalize_env()
    scaling = [getattr(wrapper, name, None) for name in ("obs_rms", "norm_obs", "norm_obs_keys", "clip_obs", "epsilon")]
    layers = [repr(policy), *map(type, policy.modules()), model.policy_kwargs, model.action_space]
    return [type(model), *layers, dict(policy.state_dict()), *scaling, getattr(model, "exploration_rate", None)]


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return sorted({*code.co_names, *inner})


def _is_users(module: str) -> bool:
    if (package := module.partition(".")[0]) == "evalkit" or package in sys.stdlib_module_names:
        return False
    return not any(is_installed(getattr(sys.modules.get(name), "__file__", None) or "") for name in (module, package))
