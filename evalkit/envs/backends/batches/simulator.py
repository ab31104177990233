"""What evalkit asks of a batched simulator, whatever its library."""

from contextlib import ExitStack
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Space

from evalkit._util.errors import InputError
from evalkit.core.spaces import Tree, map_tree
from evalkit.envs.backends.batches.infos import Infos, on_host
from evalkit.envs.backends.gymnasium.single_env import REWARDS_DIFFER


class Stepped(NamedTuple):
    """A row for each row that was stepped. After an ending, the observation and the info are the final ones."""

    observation: Tree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Infos


class RawRewards:
    """Adds up the rewards beneath a batch's wrappers, within one of their steps. A row's count until it ends."""

    def __init__(self) -> None:
        self.steps = 0

    def add(self, reward: np.ndarray, has_ended: np.ndarray) -> None:
        if not self.steps:
            self._total, self._has_ended = reward, has_ended
        else:
            self._total = self._total + np.where(self._has_ended, 0.0, reward.T).T
            self._has_ended = self._has_ended | has_ended
        self.steps += 1

    def in_place_of(self, wrapped: np.ndarray, rows: np.ndarray, warnings: set[str]) -> np.ndarray:
        """Of all rows. A warning is added if they differ in ``rows``."""
        if REWARDS_DIFFER not in warnings and not np.allclose(wrapped[rows], self._total[rows], 1e-5, 1e-5):
            warnings.add(REWARDS_DIFFER)
        return self._total


class Simulator:
    """``size`` rows, whose spaces are those of one row. Rows are always named in ascending order.

    Attributes:
        name: As ``timing.backend`` has it.
        device: That of its tensors, or None if it has NumPy's arrays. Known after the first start.
        keeps_tensors: Set it to get observations from ``step`` as tensors on that device.
        leaves_rows_out: A row that is not stepped costs nothing, and stays as it is.
        is_plain_python: It is known to hold no engine, with threads and ports of its own, that a second would meet.
        skips_frames: A wrapper has been seen to take several steps for one. Known in full once it is closed.
        final_observations: Whether an ending's observation is the true one, or None while no ending has told.
        warnings: What it has noticed so far.
        on_close: Undoes what evalkit has done to it, and closes it if it is evalkit's.
    """

    name: str
    device: torch.device | None = None
    keeps_tensors = leaves_rows_out = is_plain_python = skips_frames = False
    final_observations: bool | None = True
    time_limit: int | None = None
    reward_threshold: float | None = None

    def __init__(self, size: int, observation_space: Space, action_space: Space, env: Any = None) -> None:
        self.size, self.observation_space, self.action_space, self.env = size, observation_space, action_space, env
        self.all_rows = np.arange(size)
        self.warnings: set[str] = set()
        self.on_close = ExitStack()

    def start(self, rows: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Infos]:
        """Ask for an episode with a seed of its own in each of ``rows``. Whether it gets one is for a probe to say."""
        raise NotImplementedError

    def start_all(self, seed: int) -> tuple[Tree, Infos]:
        """Start every row from one seed."""
        raise NotImplementedError

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        """Whatever becomes of the other rows, their episodes are over."""
        raise NotImplementedError

    def action_masks(self) -> np.ndarray:
        """For every row, from somewhere else than the info."""
        raise KeyError("action_mask")

    def parts(self) -> list[Any]:
        """Its wrappers, transforms and the like."""
        return []

    def rows_differ(self) -> bool | None:
        """Whether its rows were made to play different tasks. None if only playing can tell."""
        return None

    def close(self) -> None:
        self.on_close.close()

    @cached_property
    def idle_action(self) -> Tree:
        """For all rows: the action that is nearest to 0."""

        def idle(leaf: Any) -> np.ndarray:
            value = np.clip(0, leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else getattr(leaf, "start", 0)
            return np.broadcast_to(value, (self.size, *leaf.shape)).astype(leaf.dtype)

        return map_tree(idle, self.action_space)

    def for_all_rows(self, rows: np.ndarray, action: Tree) -> Tree:
        """A copy of the action as the simulator's kind of array, with an idle one for each row that has none."""

        def filled(idle: np.ndarray, values: Any) -> Any:
            if isinstance(values, torch.Tensor):
                tensor = torch.tensor(idle, device=self.device)
                tensor[rows] = values.to(tensor)
                return tensor
            full = idle.copy()
            full[slice(None) if len(rows) == self.size else rows] = values
            return full if self.device is None else torch.from_numpy(full).to(self.device)

        return map_tree(filled, self.idle_action, action)

    def observations(self, given: Tree, rows: np.ndarray) -> Tree:
        """Some rows of what it gave for all. They may share its memory."""

        def of_rows(leaf: Any, values: Any) -> Any:
            values = values if self.keeps_tensors else on_host(values)
            if values.shape != (shape := (self.size, *leaf.shape)):
                if np.prod(values.shape) != self.size or np.prod(leaf.shape) != 1:
                    raise ValueError(f"its observations have shape {tuple(values.shape)}, and their space {shape}")
                values = values.reshape(shape)
            return values if len(rows) == self.size else values[rows]

        return map_tree(of_rows, self.observation_space, given)

    def column(self, given: Any, dtype: type, what: str) -> np.ndarray:
        """A copy of its rewards or flags, as one number for each row."""
        values: np.ndarray = on_host(given).astype(dtype)
        if values.size != self.size and (values.ndim or dtype is not bool):
            raise InputError(
                f"a batch of {self.size:,} rows gave {what} of shape {values.shape}, and not one for each row",
                "Wrap it so that it gives one number for each.",
            )
        return values.reshape(self.size) if values.ndim else np.full(self.size, values)
