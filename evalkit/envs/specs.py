"""Converts between Gymnasium's spaces and TorchRL's specs."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, OneHot, TensorSpec, Unbounded

from evalkit._util.errors import InputError


def spec_of(space: Space) -> TensorSpec:
    """The spec of a leaf space. Discrete values stay indices, as the environment has them."""
    dtype = torch.from_numpy(np.zeros(0, space.dtype)).dtype
    shape = torch.Size(space.shape or ())
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape=shape, dtype=dtype)
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Categorical(int(space.n), dtype=dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if len(shape) == 1 and not np.any(space.start):
            return MultiCategorical(counts.tolist(), dtype=dtype)
        return Bounded(torch.tensor(space.start), torch.tensor(space.start + counts - 1), shape, dtype=dtype)
    assert isinstance(space, spaces.Box)
    if not space.bounded_below.any() and not space.bounded_above.any():
        return Unbounded(shape, dtype=dtype)
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    if dtype.is_floating_point:  # a Bounded spec samples NaN unless its width is finite
        far = torch.finfo(dtype).max / 2
        low, high = low.clamp(min=-far), high.clamp(max=far)
    return Bounded(low, high, shape, dtype=dtype)


def space_of(spec: TensorSpec) -> Space:
    """The space of an unbatched spec. A one-hot spec becomes Discrete."""
    if isinstance(spec, Composite):
        return spaces.Dict([(key, space_of(part)) for key, part in spec.items()])
    if isinstance(spec, Binary):
        return spaces.MultiBinary(tuple(spec.shape))
    if isinstance(spec, MultiCategorical):
        return spaces.MultiDiscrete(spec.nvec.cpu().numpy())
    if type(spec) is OneHot or (isinstance(spec, Categorical) and spec.shape.numel() == 1):
        return spaces.Discrete(spec.space.n)
    if isinstance(spec, Bounded | Unbounded):
        dtype = torch.zeros(0, dtype=spec.dtype).numpy().dtype
        if isinstance(spec, Unbounded) and spec.dtype.is_floating_point:
            return spaces.Box(-np.inf, np.inf, tuple(spec.shape), dtype.type)
        return spaces.Box(spec.space.low.cpu().numpy(), spec.space.high.cpu().numpy(), dtype=dtype.type)
    raise InputError(
        f"the TorchRL environment has a {type(spec).__name__} spec, which evalkit cannot batch",
        "Convert or drop that entry with a transform.",
    )
