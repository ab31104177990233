"""Gymnasium's spaces, which describe observations and actions throughout evalkit, and batches of their values.

A batch is a *tree*: an array whose first axis is the slot, or a dict or tuple of trees, mirroring the space.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError

Tree = Any
Array = Any
"""A NumPy array, or a torch tensor when the environment runs on a torch device."""

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_KEYED = (dict, spaces.Dict)
_ORDERED = (tuple, spaces.Tuple)
# Gymnasium's Dict and Tuple are abstract base classes, and slow to test for. This quick test keeps arrays from that.
_BRANCHES = (dict, tuple, Space)


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply ``function`` leaf by leaf. ``tree`` may be a space; it decides the structure and the order of keys."""
    if isinstance(tree, _BRANCHES):
        if isinstance(tree, _KEYED):
            return {key: map_tree(function, part, *(other[key] for other in others)) for key, part in tree.items()}
        if isinstance(tree, _ORDERED):
            return tuple(map_tree(function, part, *(other[i] for other in others)) for i, part in enumerate(tree))
    return function(tree, *others)


def take_rows(batch: Tree, rows: Any) -> Tree:
    """Some rows of a batch."""
    return map_tree(lambda values: values[rows], batch)


def put_rows(batch: Tree, rows: Any, new: Tree) -> None:
    """Overwrite some rows of a batch."""
    map_tree(lambda values, new_values: values.__setitem__(rows, new_values), batch, new)


def unbatch(batch: Tree) -> Iterable[Any]:
    """Each row. They are copies, since an environment or a policy may change what it is given in place."""
    if isinstance(batch, np.ndarray):
        return batch.copy()
    if isinstance(batch, dict):
        return (dict(zip(batch, parts, strict=True)) for parts in zip(*map(unbatch, batch.values()), strict=True))
    return zip(*map(unbatch, batch), strict=True)


def leaves(tree: Tree) -> Iterator[Any]:
    """The leaves of a tree or a space, in order."""
    if isinstance(tree, _BRANCHES) and isinstance(tree, _KEYED + _ORDERED):
        for part in tree.values() if isinstance(tree, _KEYED) else tree:
            yield from leaves(part)
    else:
        yield tree


def empty_batch(space: Space, size: int) -> Tree:
    """A batch of zeros."""
    return map_tree(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), space)


def supported_space(space: Any) -> Space:
    """``space`` as one of the Gymnasium spaces that evalkit handles; the old gym package's are converted."""
    kinds = {cls.__name__ for cls in type(space).__mro__}
    if isinstance(space, _LEAF_SPACES):
        return space
    if kinds & {"Dict", "Tuple"} and not space.spaces:
        return spaces.Box(0, 0, (0,))  # a tree without leaves could not tell how many rows it has
    if "Dict" in kinds:
        return spaces.Dict([(key, supported_space(part)) for key, part in space.spaces.items()])
    if "Tuple" in kinds:
        return spaces.Tuple([supported_space(part) for part in space.spaces])
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "MissionSpace" in kinds:
        raise InputError(
            "the environment's observations hold a mission as text, which evalkit cannot batch",
            "env=minigrid env.id=<its id> applies MiniGrid's usual wrapper.",
        )
    raise InputError(
        f"the environment uses a {type(space).__name__} space, which evalkit cannot batch",
        "Box, Discrete, MultiDiscrete, MultiBinary, Dict and Tuple work. Convert or drop the rest with env.wrappers.",
    )


def describe_space(space: Any) -> str:
    """A short description for messages and tables."""
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key}: {describe_space(part)}" for key, part in space.items()) + "}"
    if isinstance(space, spaces.Tuple):
        return "(" + ", ".join(describe_space(part) for part in space) + ")"
    if isinstance(space, spaces.Discrete):
        return f"{space.n} discrete"
    if isinstance(space, spaces.MultiDiscrete):
        return f"{space.nvec.tolist()} discrete"
    return f"{'binary, ' if isinstance(space, spaces.MultiBinary) else ''}shape {space.shape}"
