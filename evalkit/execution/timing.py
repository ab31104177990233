"""What an evaluation has spent, over all its plays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from evalkit.core.episodes import Episodes
from evalkit.results.result import Provenance, Timing

if TYPE_CHECKING:
    from evalkit.execution.worker_task import WorkerStats


@dataclass
class Spent:
    """``workers`` and ``slots`` are the latest play's. ``forgotten_steps`` are of episodes that were played anew."""

    started: float = field(default_factory=perf_counter)
    rollout_s: float = 0.0
    policy_s: float = 0.0
    env_s: float = 0.0
    forgotten_steps: int = 0
    workers: int = 0
    slots: int = 0

    def add(self, stats: Sequence["WorkerStats"]) -> None:
        self.policy_s += sum(each.policy_s for each in stats) / self.workers
        self.env_s += sum(each.env_s for each in stats) / self.workers

    def timing(self, episodes: Episodes, played: Episodes, provenance: Provenance) -> Timing:
        """For a result over ``episodes``. Those that are not among the ``played`` were reused."""
        return Timing(
            steps=int(played.length.sum()) + self.forgotten_steps,
            rollout_s=self.rollout_s,
            total_s=perf_counter() - self.started,
            policy_s=self.policy_s,
            env_s=self.env_s,
            overhead_s=max(0.0, self.rollout_s - self.policy_s - self.env_s),
            device=provenance["device"],
            backend=provenance["backend"],
            num_envs=self.workers * self.slots,
            workers=self.workers,
            episodes_reused=int((~np.isin(episodes.env_seed, played.env_seed)).sum()),
        )
