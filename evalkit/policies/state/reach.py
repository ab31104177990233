"""Finds every object in which a policy could keep something: through attributes, closures, classes and globals."""

import ctypes
import enum
import functools
import logging
import numbers
import os
import random
import re
import sys
import threading
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from io import IOBase
from typing import Any, cast

import numpy as np
import torch
from gymnasium import Space
from torch import nn

from evalkit._util.import_folders import is_installed
from evalkit.policies.state import watchers
from evalkit.policies.state.usage import names_in, never_read
from evalkit.policies.state.watchers import Names, Watcher

MAX_OBJECTS = 100_000
MAX_COPIED_BYTES = 128 * 2**20

_FRAMEWORKS = {"torch", "torchrl", "tensordict", "numpy", "gymnasium", "evalkit", "builtins", "functools"}
_INERT: tuple[Any, ...] = (
    *(type(None), type(...), numbers.Number, str, bytes, range, slice, re.Pattern, enum.Enum),
    *(os.PathLike, logging.Logger, threading.Thread, type(threading.Lock()), type(threading.RLock())),
    *(np.generic, np.dtype, np.ufunc, type(np.clip), torch.dtype, torch.device, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
)
_GLOBAL_GENERATORS = (np.random.mtrand._rand, random.random.__self__, torch.default_generator)  # type: ignore[attr-defined]
_PARTS = {
    (types.MethodType,): ("__func__", "__self__"),
    (types.BuiltinMethodType, types.MethodWrapperType): ("__self__",),
    (functools.partial,): ("func", "args", "keywords"),
    (staticmethod, classmethod): ("__func__",),
    (property,): ("fget", "fset"),
}
_BOOKKEEPING = frozenset(vars(nn.Module()))


class Reach:
    """Nearer objects come first, and the search ends at ``MAX_OBJECTS``.

    Attributes:
        watchers: For all that can be looked into.
        weights: Those of them for the tensors of stock layers, which hardly any policy changes.
        opaque: The objects that cannot, such as a generator or a solver written in C, each with whether it outlives
            the policy, as whatever a module or a class holds does.
        codes: The user's own code.
    """

    def __init__(self, roots: Iterable[Any], own: Any) -> None:
        """``own`` is the policy as the user gave it. Its package counts as theirs even if it is installed."""
        self._package = str(getattr(own, "__module__", None) or type(own).__module__).partition(".")[0]
        roots, self._unread = list(roots), set[str]()
        self._search(roots, watch=False)
        self._unread = never_read(self.codes)
        self._search(roots, watch=True)

    @classmethod
    def of_models(cls, changes: dict[str, Any]) -> "Reach | None":
        """Of the values, if each is a trained model: a module, or an object with ``predict``, or an ONNX session."""
        models = list(changes.values())
        is_model = (
            isinstance(each, nn.Module) or hasattr(type(each), "predict") or hasattr(type(each), "get_providers")
            for each in models
        )
        return cls(models, models[0]) if all(is_model) else None

    def _search(self, roots: list[Any], watch: bool) -> None:
        self.watchers: list[Watcher] = []
        self.weights: list[Watcher] = []
        self.opaque: list[tuple[Any, bool]] = []
        self.codes: list[types.CodeType] = []
        self._watch, self._copied = watch, 0
        self._variables: dict[int, tuple[dict[str, Any], set[str]]] = {}
        self._stock: set[int] = set()
        self._lasting: deque[Any] = deque()
        seen: dict[int, Any] = {}
        for outlives, waiting in ((False, deque(roots)), (True, self._lasting)):
            while waiting and len(seen) < MAX_OBJECTS:
                found = waiting.popleft()
                if id(found) not in seen and not isinstance(found, _INERT):
                    seen[id(found)] = found
                    waiting.extend(self._visit(found, outlives))
        self.watchers += [
            Names.of_dict(variables, self._unread, names) for variables, names in self._variables.values()
        ]

    def _visit(self, found: Any, outlives: bool) -> Iterator[Any]:
        """Watch it, and give what is in it."""
        if isinstance(found, np.ndarray | torch.Tensor):
            self._watch_numbers(found)
            yield from found.flat if isinstance(found, np.ndarray) and found.dtype == object else ()
        elif isinstance(found, ctypes.Array | ctypes.Structure | ctypes._SimpleCData):
            self._watch_numbers(np.frombuffer(found, np.uint8))  # type: ignore[call-overload]
        elif (pandas := sys.modules.get("pandas")) and isinstance(found, pandas.DataFrame | pandas.Series):
            self.watchers += [watchers.Table(found)] if self._watch else []
        elif isinstance(found, watchers.Generator.KINDS):
            if (
                self._watch
                and not isinstance(found, random.SystemRandom)
                and all(found is not g for g in _GLOBAL_GENERATORS)
            ):
                self.watchers.append(watchers.Generator(found, outlives))
        elif isinstance(found, types.FunctionType):
            yield from self._function(found)
        elif isinstance(found, type):
            if self._is_users(found.__module__):
                self.watchers.append(Names.of_object(found, self._unread))
                self._lasting.extend([*self._values(vars(found), "_abc_impl", "__annotations__"), *found.__bases__])
        elif parts := next((names for kinds, names in _PARTS.items() if isinstance(found, kinds)), None):
            yield from (getattr(found, name) for name in parts)
        elif not isinstance(found, types.ModuleType):
            yield from self._instance(found, outlives)

    def _instance(self, found: Any, outlives: bool) -> Iterator[Any]:
        is_users, attributes = self._is_users(type(found).__module__), getattr(found, "__dict__", None)
        unread = self._unread if is_users else ()
        slots = [name for cls in type(found).__mro__ for name, part in vars(cls).items() if _is_slot(part, cls)]
        yield type(found)
        if hasattr(type(found), "cache_info") and self._is_users(getattr(found, "__module__", "functools")):
            self.opaque.append((found, outlives))
        if isinstance(found, list | deque | set | bytearray | dict | tuple | frozenset):
            self.watchers += [] if isinstance(found, tuple | frozenset) else [watchers.Container(found)]
            yield from found.values() if isinstance(found, dict) else found
        elif isinstance(found, Space):
            self._lasting.append(found.np_random)  # which it would otherwise make on its first sample
            yield from self._values(vars(found), "_np_random")
            return
        elif isinstance(found, nn.Module):
            yield from self._module(found, unread)
            return
        elif (attributes is None and not slots and type(found) is not object) or isinstance(found, IOBase):
            self.opaque.append((found, outlives))
            return
        if slots:
            self.watchers.append(Names.of_object(found, unread, slots))
            yield from self._values({name: watchers.attribute(found, name) for name in slots})
        if isinstance(attributes, dict):
            self.watchers.append(Names.of_dict(attributes, unread))
            yield from self._values(attributes)

    def _module(self, module: Any, unread: Collection[str]) -> Iterator[Any]:
        if isinstance(module, torch.jit.ScriptModule):
            graphs = [str(module._c._get_method(name).inlined_graph) for name in module._c._method_names()]
            names = {name for graph in graphs for name in re.findall(r'SetAttr\[name="(\w+)"', graph)}
            read = {name for graph in graphs for name in re.findall(r'Tensor = prim::GetAttr\[name="(\w+)"', graph)}
            for part in cast(Any, module).modules():
                self.watchers += (
                    [Names.of_object(part, (), own)] if (own := list(filter(part._c.hasattr, names))) else []
                )
                yield from (getattr(part, name) for name in own)
                yield from (each for name in read if isinstance(each := getattr(part, name, None), torch.Tensor))
            self._stock.update(map(id, module.parameters()))
            yield from (*module.parameters(), *module.buffers())
            return
        tensors = [*module._parameters.values(), *module._buffers.values()]
        if type(module).__module__.partition(".")[0] in _FRAMEWORKS:
            self._stock.update(map(id, tensors))
        else:
            self._stock.update(map(id, module._parameters.values()))
            self.watchers += [Names.of_dict(each, unread) for each in (vars(module), module._buffers)]
        hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        yield from (*self._values(vars(module), *_BOOKKEEPING), *module._modules.values(), *tensors, *hooks)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        is_users = self._is_users(function.__globals__.get("__name__", ""))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells.items():
            if not (is_users and name in self._unread):
                self.watchers.append(Names.of_object(cell, (), ["cell_contents"]))
        yield from self._values({name: watchers.attribute(cell, "cell_contents") for name, cell in cells.items()})
        yield from self._values(vars(function))
        if is_users:
            self.codes.append(function.__code__)
            self.watchers.append(Names.of_dict(vars(function), self._unread))
            self._lasting.extend([function.__defaults__, function.__kwdefaults__])
            self._variables_in(function.__globals__, names_in(function.__code__))

    def _variables_in(self, variables: dict[str, Any], names: set[str]) -> None:
        known = self._variables.setdefault(id(variables), (variables, set()))[1]
        if names <= known:
            return
        known |= names
        for value in self._values({name: variables[name] for name in names if name in variables}):
            if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
                self._variables_in(vars(value), names)
            self._lasting.append(value)

    def _values(self, named: Any, *but: str) -> list[Any]:
        """Less the logs: what is appended to, and never read."""
        is_log = {name for name in self._unread if isinstance(named.get(name), list | deque)}
        return [value for name, value in named.items() if name not in but and name not in is_log]

    def _watch_numbers(self, numbers: Any) -> None:
        if isinstance(numbers, np.ndarray):
            kind, can_change = watchers.Array, numbers.flags.writeable
        else:
            is_plain = numbers.layout == torch.strided and not numbers.is_meta and not nn.parameter.is_lazy(numbers)
            kind, can_change = watchers.Tensor, is_plain  # type: ignore[assignment]
        if self._watch and can_change and self._copied + numbers.nbytes <= MAX_COPIED_BYTES:
            self._copied += numbers.nbytes
            (self.weights if id(numbers) in self._stock else self.watchers).append(kind(numbers))

    def _is_users(self, module: str) -> bool:
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package in _FRAMEWORKS or package in sys.stdlib_module_names - {"__main__"}:
            return False
        return package == self._package or file is None or not is_installed(file)


def _is_slot(part: Any, cls: type) -> bool:
    return isinstance(part, types.MemberDescriptorType) and "__slots__" in vars(cls)
