"""Whole ``torch.nn`` modules, put together again from the stand-ins that the restricted unpickler leaves."""

from typing import Any

from torch import Tensor, nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.names import joined
from evalkit.checkpoints.safe_io.pickle_allowlist import StandIn

_STOCK = {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in vars(nn).values()
    if isinstance(cls, type) and issubclass(cls, nn.Module) and cls.__module__.startswith("torch.nn.modules.")
}
_DATA_PARALLEL = "torch.nn.parallel.data_parallel.DataParallel"
_MAX_MODULES = 10_000
_BOOKKEEPING = frozenset(vars(nn.Module()))

STOCK_NAMES = "|".join(name.replace(".", r"\.") for name in (*_STOCK, _DATA_PARALLEL))


def rebuilt(model: Any) -> nn.Module:
    """A real module for a stand-in, over the same tensors. No constructor runs, so nothing is allocated."""
    if isinstance(model, nn.Module):
        missing = [part for parent in _parts(model).values() for part in _children(parent).values()]
        for part in filter(lambda part: isinstance(part, StandIn), missing):
            raise _cannot_import(part)
        return model
    _parts(model)
    return _rebuild(model)


def tensors_of(model: Any) -> dict[str, Tensor]:
    """The state dict of a module or of its stand-in."""
    return {
        joined(path, name): tensor
        for path, part in _parts(model).items()
        for kind in ("_parameters", "_buffers")
        for name, tensor in _state(part)[kind].items()
        if isinstance(tensor, Tensor) and name not in _state(part).get("_non_persistent_buffers_set", ())
    }


def attributes_of(model: Any) -> dict[str, Any]:
    """The parameters and buffers of a module or of its stand-in, and whatever else was attached to its parts."""
    return {
        joined(path, name): value
        for path, part in _parts(model).items()
        for own in (_state(part), _state(part)["_parameters"], _state(part)["_buffers"])
        for name, value in own.items()
        if name not in _BOOKKEEPING
    }


def _state(model: Any) -> dict[str, Any]:
    return model.state if isinstance(model, StandIn) else vars(model)


def _children(model: Any) -> dict[str, Any]:
    return {name: part for name, part in _state(model)["_modules"].items() if part is not None}


def _parts(model: Any) -> dict[str, Any]:
    """Every module within ``model`` by name. A shared module counts each time, which bounds the cost of a call."""
    parts = [("", model)]
    for path, part in parts:
        if len(parts) > _MAX_MODULES or not all(type(name) is str for name in _children(part)):
            raise ValueError(f"it holds itself, or over {_MAX_MODULES:,} modules")
        parts += [(joined(path, name)[-1000:], child) for name, child in _children(part).items()]
    return dict(parts)


def _rebuild(model: StandIn) -> nn.Module:
    if model.name == _DATA_PARALLEL:
        return _rebuild(_children(model)["module"])
    if model.name not in _STOCK or not is_model(model):
        raise _cannot_import(model)
    cls = _STOCK[model.name]
    if any(hasattr(cls, name) and callable(getattr(cls, name)) for name in model.state):
        raise ValueError("a module's attribute hides one of its methods")
    module = cls.__new__(cls)
    children = {name: _rebuild(child) for name, child in _children(model).items()}
    module.__setstate__(model.state | {"_modules": children})
    return module


def _cannot_import(model: StandIn) -> InputError:
    return InputError(
        f"the model needs the class {model.name}, which cannot be imported",
        "Put its module beside the checkpoint or in the working directory. If a script (__main__) defined it, use "
        "policy=module:factory with policy.weights set to the checkpoint.",
    )


def is_model(value: Any) -> bool:
    """Whether this is a whole module, or stands in for one."""
    stands_in = isinstance(value, StandIn) and isinstance(value.state, dict) and "_modules" in value.state
    return stands_in or isinstance(value, nn.Module)
