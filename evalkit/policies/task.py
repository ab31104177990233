"""What a policy is built to play, and the error for one that doesn't fit it."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, describe_space, map_tree


@dataclass(frozen=True)
class Task:
    """An environment's name and spaces, and whether actions are the most likely ones."""

    env_id: str
    observation_space: Space
    action_space: Space
    deterministic: bool = True


class MisfitError(InputError):
    """A policy does not fit an environment. Whoever loaded it adds the file's name and the env that it records."""

    code = "misfit"

    @classmethod
    def between(cls, task: Task, observation: str, actions: str) -> "MisfitError":
        """The error for a policy that reads ``observation`` ("shape (4,)") and gives ``actions`` ("2 discrete")."""
        rows = [
            ("", "checkpoint", "environment"),
            ("observation", observation, describe_space(task.observation_space)),
            ("actions", actions, describe_space(task.action_space)),
        ]
        width = max(len(row[1]) for row in rows)
        return cls("\n".join(f"  {label:<13} {own:<{width}}   {needed}" for label, own, needed in rows))


def sample_observations(space: Space, count: int) -> Tree:
    """A fixed batch of plausible observations, as tensors, for trying a network out."""
    random = np.random.default_rng(0)

    def sample(leaf: Space) -> np.ndarray:
        shape = (count, *(leaf.shape or ()))
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            return leaf.start + random.integers(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec, size=shape)
        if not isinstance(leaf, spaces.Box):
            return random.integers(2, size=shape)
        reach = 1.0 if np.issubdtype(leaf.dtype, np.floating) else 255.0
        centre = np.clip(0.0, leaf.low, leaf.high)
        return random.uniform(np.maximum(leaf.low, centre - reach), np.minimum(leaf.high, centre + reach), shape)

    samples = map_tree(lambda leaf: torch.from_numpy(sample(leaf).astype(leaf.dtype)), space)
    if isinstance(samples, dict) and isinstance(samples.get("action_mask"), torch.Tensor):
        samples["action_mask"].fill_(1)  # no policy is asked to move where it cannot
    return samples
