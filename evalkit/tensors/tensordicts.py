"""Where observations and actions stand in a TensorDict."""

from typing import Any

from gymnasium import spaces
from gymnasium.spaces import Space
from tensordict import TensorDictBase

from evalkit.core.spaces import Tree, leaves, map_tree

# TorchRL gives these names a meaning of its own, so an observation's entries of the same name are nested.
_RESERVED = frozenset({"action", "reward", "done", "terminated", "truncated", "next", "_reset", "is_init", "memory"})


class Key:
    """A TensorDict key as one leaf of a tree; a bare tuple would pass for a Tuple space."""

    def __init__(self, *path: str) -> None:
        self.path = path[0] if len(path) == 1 else path


def observation_keys(space: Space) -> Tree:
    """A tree like ``space`` of the keys that its leaves have in a TensorDict."""
    if not isinstance(space, spaces.Dict):
        return _keys(space, "observation")
    names = set(space.keys())
    nest = "observation" if not names & {"observation", "state"} else "reserved"

    def place(name: str) -> tuple[str, ...]:
        if name == "state" and "observation" not in names:
            return ("observation",)
        return (nest, name) if name in _RESERVED else (str(name),)

    return {name: _keys(part, *place(name)) for name, part in space.items()}


def action_keys(space: Space) -> Tree:
    """Like ``observation_keys``, under "action"."""
    return _keys(space, "action")


def info_key(name: str) -> str | tuple[str, str]:
    """Where an entry of the info stands: under its own name, unless that is taken."""
    return ("info", name) if name in _RESERVED | {"observation", "info", "has_info"} else name


def key_list(keys: Tree) -> list[Any]:
    """The keys as TensorDict takes them, in order."""
    return [key.path for key in leaves(keys)]


def read_tree(tensordict: TensorDictBase, keys: Tree) -> Tree:
    """The entries at ``keys``, in the structure and order of the space."""
    return map_tree(lambda key: tensordict[key.path], keys)


def write_tree(tensordict: Any, keys: Tree, values: Tree) -> None:
    """Set the entries at ``keys`` of a TensorDict or a composite spec."""
    map_tree(lambda key, value: tensordict.set(key.path, value), keys, values)


def _keys(space: Space, *path: str) -> Tree:
    if isinstance(space, spaces.Dict):
        return {name: _keys(part, *path, str(name)) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_keys(part, *path, str(position)) for position, part in enumerate(space))
    return Key(*path)
