"""The episodes of a run and their seeds, fixed before any is played."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evalkit.settings.run import SEED_LIMIT
from evalkit.settings.starts import SEEDS_PER_RUN, row_of_seed


@dataclass(frozen=True, eq=False)
class Plan:
    """Each episode's index in its run, and the seed of its reset."""

    index: np.ndarray
    env_seed: np.ndarray

    @classmethod
    def of_run(cls, seed: int, episodes: int) -> Self:
        """The first ``episodes`` of run ``seed``."""
        index = np.arange(episodes)
        return cls(index, (seed * SEEDS_PER_RUN + index) % SEED_LIMIT)

    @classmethod
    def of_seeds(cls, env_seeds: Sequence[int] | np.ndarray) -> Self:
        """One episode for each of these distinct seeds."""
        return cls(np.arange(len(env_seeds)), np.array(env_seeds, np.int64))

    def select(self, which: np.ndarray | slice) -> Self:
        """The episodes that a mask or a slice picks."""
        return type(self)(self.index[which], self.env_seed[which])

    def once_in_each_row(self, size: int) -> Self:
        """Without the episodes that a simulator of this size would play in a row that has had one."""
        return self.select(np.sort(np.unique(row_of_seed(self.env_seed, size), return_index=True)[1]))

    def name_episode(self, env_seed: int) -> str:
        """The episode with this seed, as messages call it."""
        index = self.index[self.env_seed == env_seed]
        return episode_name(int(index[0]), env_seed) if len(index) else f"the episode with env_seed {env_seed}"

    def __len__(self) -> int:
        return len(self.index)


def episode_name(index: int, env_seed: int) -> str:
    """An episode as messages call it."""
    return f"episode {index} (env_seed {env_seed})"
