"""Which moves are legal, and a random one of them."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from evalkit.envs.backends.pettingzoo.table import Outcome
from evalkit.envs.lineup import Agent


def mask_in(outcome: Outcome, agent: Agent) -> np.ndarray | None:
    """Which actions are legal. None if the game does not say, or says that none is."""
    seen = outcome.observation
    given = seen.get("action_mask") if isinstance(seen, dict) else None
    given = outcome.info.get("action_mask") if given is None else given
    if given is None or not agent.choices:
        return None
    is_in_parts = isinstance(given, tuple | list) and np.ndim(given[0])
    mask = (np.concatenate(given) if is_in_parts else np.ravel(given)) != 0
    if len(mask) != agent.choices:
        raise ValueError(f"an action mask has {len(mask)} entries, for {agent.choices} actions")
    return mask if mask.any() else None


def random_move(outcome: Outcome, agent: Agent, random: np.random.Generator) -> Any:
    space, mask = agent.action_space, mask_in(outcome, agent)
    if not agent.choices:
        (space := copy.deepcopy(space)).seed(int(random.integers(2**32)))
        return space.sample()
    parts = np.split(np.ones(agent.choices, bool) if mask is None else mask, _offsets(space)[1:])
    chosen = np.reshape([random.choice(np.flatnonzero(part)) for part in parts], space.shape or ())
    return (chosen + space.start).astype(space.dtype)  # type: ignore[attr-defined]


def _offsets(space: Any) -> np.ndarray:
    """Where each part of an action begins in its mask."""
    return np.cumsum([0, *np.ravel(space.nvec)[:-1]] if isinstance(space, spaces.MultiDiscrete) else [0])


def allows(mask: np.ndarray, space: Any, action: Any) -> bool:
    if isinstance(space, spaces.Discrete):
        return bool(mask[action - space.start])
    return bool(mask[_offsets(space) + np.ravel(action - space.start)].all())
