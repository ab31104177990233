"""What a pickle may name without trust, and the checked functions that run in those names' place."""

import collections
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

# A tensor may repeat its storage's elements, as ``expand`` does, but not into something huge.
_MAX_REPEATED_ELEMENTS = 2**20
_STORAGE_TYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
}


@dataclass(eq=False, repr=False)
class StandIn:
    """Takes the place of a class, a function or an object that a pickle names. It only remembers.

    Attributes:
        name: The dotted name in the pickle. What a stand-in returns when called has the same name.
        args: The arguments that it was called with; None for the class or function itself.
        state: What ``__setstate__`` would have received, usually the object's attributes as a dict.
        items: What was put into it, if it stands for a dict or a list.
    """

    name: str
    args: tuple[Any, ...] | None = None
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)

    def __call__(self, *args: Any) -> "StandIn":
        return StandIn(self.name, args)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    def __repr__(self) -> str:
        return f"<{self.name}>"


class Storage(NamedTuple):
    """The bytes behind one or more tensors."""

    data: Tensor
    dtype: torch.dtype


def strided_tensor(storage: Storage, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    """A view of ``storage``, which must lie within it."""
    flat = storage.data.view(storage.dtype) if len(storage.data) else torch.empty(0, dtype=storage.dtype)
    if not all(type(length) is int for length in size) or math.prod(size) > max(len(flat), _MAX_REPEATED_ELEMENTS):
        raise ValueError("a tensor is larger than its data")
    return flat.as_strided(size, stride, flat.storage_offset() + offset)


def set_state(target: Any, state: Any) -> None:
    """Pickle's BUILD. NumPy believes whatever state it is handed, so it only gets what has been checked."""
    if isinstance(target, StandIn):
        target.state = state
    elif isinstance(target, collections.OrderedDict):
        target._metadata = state.get("_metadata")  # type: ignore[attr-defined]
    elif isinstance(target, np.dtype):
        if state[1] == ">" and target.kind in "iufc":
            target.__setstate__((3, ">", None, None, None, -1, -1, 0))  # type: ignore[attr-defined]
    elif isinstance(target, np.ndarray) and target.shape == (0,) and target.base is None:
        shape, dtype, fortran, data = state[-4:]
        data = data.encode("latin-1") if isinstance(data, str) else data
        if not all(type(length) is int for length in shape):
            raise ValueError("an array has no shape")
        if len(data) != math.prod(shape) * (1 if dtype.hasobject else dtype.itemsize):
            raise ValueError("an array's data does not fill its shape")
        target.__setstate__((1, shape, dtype, bool(fortran), data))  # type: ignore[arg-type]
    else:
        raise ValueError(f"a {type(target).__name__} takes no state")


def _dtype(code: str, *_: Any) -> np.dtype:
    if not re.fullmatch(r"[biufcOSUVMm][1-9]\d{0,5}", code):
        raise ValueError("unknown NumPy type")
    return np.dtype("O" if code[0] == "O" else code, copy=True)


def _scalar(dtype: np.dtype, data: bytes | str) -> Any:
    return _from_buffer(data.encode("latin-1") if isinstance(data, str) else data, dtype, (), "C")[()]


def _from_buffer(data: bytes, dtype: np.dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has no type")
    flat = np.frombuffer(bytearray(_bytes(data)), dtype)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _jax_array(_: Any, __: Any, state: Any, *___: Any) -> np.ndarray:
    set_state(array := np.empty(0, np.int8), state)
    return array


def _bytes(data: bytes | str = b"", *_: Any) -> bytes:
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


def _ordered_dict(pairs: Any = ()) -> collections.OrderedDict:
    return collections.OrderedDict(_listed(pairs))


def _listed(items: Any = (), *_: Any) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise ValueError(f"a {type(items).__name__} is no list")
    return list(items)


def _typed_tensor(storage: Storage, offset: int, size: Any, stride: Any, _: Any, __: Any, *rest: Any) -> Tensor:
    return strided_tensor(Storage(storage.data, rest[0]), offset, size, stride)


def _parameter(data: Tensor, *_: Any) -> Tensor:
    return nn.Parameter(data, requires_grad=False)


def _number_of(kind: type) -> Callable[..., Any]:
    return lambda *args: kind(*(arg for arg in args if isinstance(arg, int | float)))


_NUMPY = {
    "multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _from_buffer,
}

CONSTRUCTORS: dict[str, Any] = {
    "builtins.set": lambda items=(): set(_listed(items)),
    "builtins.frozenset": lambda items=(): frozenset(_listed(items)),
    "builtins.list": _listed,
    "builtins.dict": _ordered_dict,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    **{f"builtins.{kind.__name__}": _number_of(kind) for kind in (int, float, complex, bool)},
    "builtins.long": _number_of(int),  # protocol 2 keeps Python 2's names
    "_codecs.encode": _bytes,
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": lambda *_: {},
    "collections.deque": _listed,
    "copyreg._reconstructor": lambda cls, *_: cls(),
    "numpy.dtype": _dtype,
    **{f"numpy.{core}.{name}": function for core in ("core", "_core") for name, function in _NUMPY.items()},
    **dict.fromkeys(
        ("jax._src.array._reconstruct_array", "jax._src.device_array.reconstruct_device_array"), _jax_array
    ),
    "flax.core.frozen_dict.FrozenDict": lambda items: {**items},
    "torch.Size": lambda lengths: tuple(_listed(lengths)),
    "torch._utils._rebuild_tensor": strided_tensor,
    "torch._utils._rebuild_tensor_v2": strided_tensor,
    "torch._utils._rebuild_tensor_v3": _typed_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, __: rebuild(*args),
    "torch.storage.UntypedStorage": torch.uint8,
    **{
        f"{module}.{name}Storage": dtype for module in ("torch", "torch.cuda") for name, dtype in _STORAGE_TYPES.items()
    },
    **{f"torch.{name}": value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
}

# Harmless values that people save beside their weights. Every reader gets stand-ins for them.
BYSTANDERS = (
    r"builtins\.(object|x?range|slice|str|unicode|tuple)",
    r"(argparse\.Namespace|types\.SimpleNamespace|collections\.Counter)",
    r"datetime\.(date|datetime|time|timedelta|timezone)",
    r"pathlib\.(_local\.)?(Pure)?(Posix|Windows)?Path",
    r"numpy\.(ndarray|bool_?|u?int\d+|float\d+)",
    r"numpy\.random\.(_pickle\.__\w+_ctor|bit_generator\.\w*SeedSequence|_(mt19937\.MT19937|pcg64\.PCG64))",
    r"torch\.(Tensor|device|torch_version\.TorchVersion|nn\.parameter\.Parameter)",
)
