"""Tells a batch of environments from a single one."""

from typing import Any

import gymnasium
import numpy as np
from torchrl.envs import EnvBase

from evalkit._util.errors import InputError
from evalkit.core.spaces import leaves, map_tree


class IsBatch(InputError):
    """What was made holds several environments. ``env`` is it, if it is whole and still open."""

    def __init__(self, env: Any = None) -> None:
        super().__init__("the environment is a batch of several", "Give a factory for a single one.")
        self.env = env


def attribute_of(env: Any, name: str) -> Any:
    """That of the outermost layer that has it, or None."""
    if isinstance(env, gymnasium.Wrapper):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    return getattr(env, name, None)


def is_batch_by_class(env: Any) -> bool:
    return isinstance(env, gymnasium.vector.VectorEnv) or (isinstance(env, EnvBase) and bool(env.batch_size))


def holds_rows(env: Any) -> bool:
    """Whether a plain Env is a batch all the same. One that has a ``num_envs`` is reset to see."""
    size = attribute_of(env, "num_envs")
    if not isinstance(env, gymnasium.Env) or not isinstance(size, int | np.integer):
        return False
    own, single = env.observation_space, attribute_of(env, "single_observation_space")
    try:
        shape = tuple(next(leaves(map_tree(lambda _, values: values, own, env.reset(seed=0)[0]))).shape)
    except Exception:  # playing it will say what is wrong
        return False
    if shape[:1] != (size,):
        return False
    if shape != next(leaves(own)).shape:
        return shape[1:] == next(leaves(own)).shape and (int(size) > 1 or len(shape) > 1)
    if single is not None:
        return len(shape) > len(next(leaves(single)).shape)
    return len(shape) > 1 and next(leaves(env.action_space)).shape[:1] == (size,)
