"""The base of every environment that the loop steps: a TorchRL env whose slots start and stop on their own."""

from collections import deque
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Space, flatdim
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Binary, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from evalkit.core.episodes import UNKNOWN_SUCCESS
from evalkit.core.spaces import Array, Tree, empty_batch, map_tree, put_rows
from evalkit.envs.hashing import observation_hashes
from evalkit.envs.specs import spec_of
from evalkit.metrics.gauge import Readers
from evalkit.tensors.tensordicts import action_keys, observation_keys, read_tree, write_tree

Rows = np.ndarray | slice
"""Which slots a call is about, in ascending order. A slice means all of them, and spares the copies."""


class Step(NamedTuple):
    """What one step gave, a row for each slot stepped. After an ending, ``observation`` is the true final one."""

    observation: Tree
    reward: Array  # float64
    terminated: Array
    truncated: Array
    capped: Array | None = None  # where it was the one to apply env.max_steps


class Outcomes(NamedTuple):
    """Of episodes that have ended: 1, 0 or UNKNOWN_SUCCESS by the rule and by the other one, and each metric or NaN."""

    success: np.ndarray
    other_success: np.ndarray
    metrics: dict[str, np.ndarray]
    course: np.ndarray | None = None  # as in Episodes


class Detached(NamedTuple):
    """A slot's environment, taken out of its batch in the middle of an episode."""

    env: Any
    close: Callable[[], None]


class SlotError(Exception):
    """One slot's environment failed. The loop knows which episode that was."""

    def __init__(self, slot: int, reason: str) -> None:
        super().__init__(reason)
        self.slot = slot


class BatchedEnv(EnvBase):
    """``slots`` environments of one kind. Nothing resets by itself, and a slot that isn't named is left alone.

    The loop calls ``reset_slots`` and ``step_slots``, which take and give arrays. TorchRL's ``reset`` and ``step``
    are the same two calls behind a TensorDict, which costs more than a step of classic control does.

    Attributes:
        xp: The library of this env's arrays: NumPy, or torch when it runs on ``array_device``.
        flat_cost: A call costs about the same for few slots as for many.
        reuses: A slot's episodes are all played on one instance of the environment, if it has instances.
        never_waits: On a device, no step reads anything back to the host.
        caps_itself: It applies ``env.max_steps``, as an episode of several games must to each.
        info_keys: Those of the episodes that lacked a metric.
        warnings: What it noticed about the environment so far.
    """

    observation_spec: Any
    flat_cost = reuses = caps_itself = never_waits = False

    def __init__(
        self, observation_space: Space, action_space: Space, slots: int, array_device: torch.device | None = None
    ) -> None:
        super().__init__(batch_size=(slots,), device=array_device or "cpu")
        self.slots = slots
        self.observation_space = observation_space
        self.action_space = action_space
        self.array_device = array_device
        self.info_keys: set[str] = set()
        self.warnings: set[str] = set()
        self._observation_places = observation_keys(observation_space)
        self._action_places = action_keys(action_space)
        self._queued_seeds: deque[int] = deque()
        self._next_seed, self._shows_masks = 0, False
        self._set_specs()

    @property
    def xp(self) -> ModuleType:
        return np if self.array_device is None else torch

    def reset_slots(self, rows: np.ndarray, seeds: np.ndarray) -> Tree:
        """Start an episode in each of ``rows`` as Gymnasium's ``reset(seed=)`` would; returns NumPy observations."""
        raise NotImplementedError

    def step_slots(self, rows: Rows, action: Tree) -> Step:
        """Step each of ``rows`` once.

        Raises:
            SlotError: One of them failed. Also raised by ``reset_slots`` and ``action_masks``.
        """
        raise NotImplementedError

    def start_hashes(self, rows: np.ndarray, observation: Tree) -> np.ndarray:
        """What identifies the episodes that ``reset_slots`` has just begun with these observations."""
        return observation_hashes(observation)

    def instance(self, slot: int) -> Any:
        """The slot's ``SlotEnv``, if the batch steps Gymnasium's own code."""
        raise NotImplementedError

    def infos(self, rows: Rows) -> list[dict[str, Any]] | None:
        """The chosen entries of each slot's latest info, or None if none are chosen. An absent entry is left out."""
        return None

    def measure(self, readers: Readers) -> None:
        """Read these metrics off every step. Call it before the first reset."""
        raise NotImplementedError

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        """Raises SlotError for a flag or a value that is unusable."""
        unknown = np.full(len(rows), UNKNOWN_SUCCESS, np.int8)
        return Outcomes(unknown, unknown, {})

    def action_masks(self, rows: Rows) -> np.ndarray:
        """[rows, choices], true where an action is legal now."""
        raise NotImplementedError

    def save(self, count: int) -> list[list[np.ndarray]]:
        """The state of each of the first ``count`` slots. Only for a backend with the trait ``snapshots``."""
        raise NotImplementedError

    def restore(self, rows: list[int], seeds: list[int], steps: list[int], states: list[list[np.ndarray]]) -> None:
        """Put ``rows`` in the states that were saved after so many steps of the episodes with these seeds."""
        raise NotImplementedError

    def detach(self, slot: int) -> Detached | None:
        """Take a slot's environment out, if all that its episode needs to go on is in there."""
        return None

    def attach(self, slot: int, detached: Detached) -> None:
        """Let a slot go on with what ``detach`` gave, in this batch or in another of its backend."""
        raise NotImplementedError

    def to_array(self, values: np.ndarray) -> Array:
        """A NumPy array as the kind of array that this env computes with."""
        return values if self.array_device is None else torch.from_numpy(values).to(self.array_device)

    def to_numpy(self, values: Array) -> np.ndarray:
        """The inverse of ``to_array``."""
        return values if self.array_device is None else values.cpu().numpy()

    def queue_seeds(self, seeds: Iterable[int]) -> None:
        """Seeds for TorchRL's coming resets, slot by slot. Once they run out, seeds count up from ``set_seed``'s."""
        self._queued_seeds.extend(seeds)

    def show_action_masks(self) -> None:
        """Put them in the TensorDicts, under "action_mask"."""
        self._shows_masks, shape = True, (self.slots, flatdim(self.action_space))
        self.observation_spec = self.observation_spec.clone().update(
            {"action_mask": Binary(shape=shape, dtype=torch.bool)}
        )

    def _set_specs(self) -> None:
        observation_spec, action_spec = Composite(), Composite()
        write_tree(observation_spec, self._observation_places, map_tree(spec_of, self.observation_space))
        write_tree(action_spec, self._action_places, map_tree(spec_of, self.action_space))
        flags = {name: Categorical(2, (1,), dtype=torch.bool) for name in ("done", "terminated", "truncated")}
        self.observation_spec = observation_spec.expand(self.slots)
        self.full_action_spec = action_spec.expand(self.slots)
        self.full_done_spec = Composite(flags).expand(self.slots)
        self.reward_spec = Unbounded((self.slots, 1), dtype=torch.float64)

    def _set_seed(self, seed: int | None) -> None:
        self._queued_seeds.clear()
        self._next_seed = seed or 0

    def _take_seed(self) -> int:
        if self._queued_seeds:
            return self._queued_seeds.popleft()
        self._next_seed += 1
        return self._next_seed - 1

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        rows = np.arange(self.slots) if chosen is None else np.flatnonzero(chosen.cpu().numpy())
        first = self.reset_slots(rows, np.array([self._take_seed() for _ in rows], np.int64))
        observation = empty_batch(self.observation_space, self.slots)
        put_rows(observation, rows, first)
        flags = np.zeros(self.slots, bool)
        return self._tensordict(observation, terminated=flags, truncated=flags, done=flags)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action = map_tree(
            lambda values: self.to_array(values.cpu().numpy()), read_tree(tensordict, self._action_places)
        )
        observation, reward, terminated, truncated, *_ = self.step_slots(slice(None), action)
        return self._tensordict(
            observation, reward=reward, terminated=terminated, truncated=truncated, done=terminated | truncated
        )

    def _tensordict(self, observation: Tree, **columns: Array) -> TensorDictBase:
        # Copies, so that a TensorDict never changes under whoever holds it.
        def copy(values: Array) -> torch.Tensor:
            return torch.asarray(values, device=self.device, copy=True)

        entries = {name: copy(values)[:, None] for name, values in columns.items()}
        entries |= {"action_mask": copy(self.action_masks(slice(None)))} if self._shows_masks else {}
        tensordict = TensorDict(entries, batch_size=self.batch_size, device=self.device)
        write_tree(tensordict, self._observation_places, map_tree(copy, observation))
        return tensordict


class BatchWrapper(BatchedEnv):
    """A batch on the host around another, which tells all that this one doesn't."""

    def __init__(self, inner: BatchedEnv, observation_space: Space, action_space: Space) -> None:
        super().__init__(observation_space, action_space, inner.slots)
        self.inner = inner
        self.flat_cost, self.info_keys, self.warnings = inner.flat_cost, inner.info_keys, inner.warnings

    @property
    def reuses(self) -> bool:
        return self.inner.reuses

    @reuses.setter
    def reuses(self, value: bool) -> None:
        self.inner.reuses = value

    def instance(self, slot: int) -> Any:
        return self.inner.instance(slot)

    def infos(self, rows: Rows) -> list[dict[str, Any]] | None:
        return self.inner.infos(rows)

    def outcomes(self, rows: np.ndarray) -> Outcomes:
        return self.inner.outcomes(rows)

    def action_masks(self, rows: Rows) -> np.ndarray:
        return self.inner.action_masks(rows)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.inner.close()
        super().close()
