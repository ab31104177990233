"""The hash of an episode's first observation, by which results tell that they had the same start."""

import numpy as np

from evalkit.core.counter_rng import hash_rows
from evalkit.core.spaces import Tree, leaves


def row_hashes(batch: Tree) -> np.ndarray:
    """An int64 for each row of a batch."""
    rows = [np.ascontiguousarray(leaf).reshape(len(leaf), leaf[0].size).view(np.uint8) for leaf in leaves(batch)]
    return hash_rows(np.concatenate(rows, axis=1))


def observation_hashes(observations: Tree) -> np.ndarray:
    """16 hex digits for each row of a batch."""
    return np.frombuffer(row_hashes(observations).astype(">i8").tobytes().hex().encode(), "S16")
