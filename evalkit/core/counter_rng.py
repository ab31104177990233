"""Random numbers that are a pure function of an episode's seed, a stream's name and the step.

No generator has state, so it doesn't matter which slot or process plays an episode, or what it played before.
The same int64 arithmetic runs on NumPy arrays and on torch tensors.
"""

import zlib
from types import ModuleType
from typing import Any

import numpy as np

# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed integers.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def scramble(x: Any) -> Any:
    """A bijection on int64 arrays in which every input bit affects every output bit."""
    x = (x ^ _shift_right(x, 30)) * _MULTIPLIERS[0]
    x = (x ^ _shift_right(x, 27)) * _MULTIPLIERS[1]
    return x ^ _shift_right(x, 31)


def stream_keys(name: str, *parts: Any) -> np.ndarray:
    """The keys of the stream ``name``, one for each element of the broadcast integer ``parts``, such as env seeds."""
    keys = np.array([zlib.crc32(name.encode())], np.int64)
    for part in parts:
        keys = scramble(scramble(keys + _GOLDEN) ^ np.asarray(part, np.int64))
    return keys


def uniform(keys: Any, steps: Any, size: int, xp: ModuleType = np) -> Any:
    """[len(keys), size] float64 numbers strictly between 0 and 1: what each stream holds for its step."""
    counters = steps[:, None] * size + xp.arange(1, size + 1, device=keys.device)
    bits = _shift_right(scramble(keys[:, None] + counters * _GOLDEN), 12)
    return (xp.asarray(bits, dtype=xp.float64) + 0.5) * 2.0**-52


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """An int64 hash of each row of a 2-D byte array. Stored files hold these, so it must never change."""
    words = np.zeros((len(rows), rows.shape[1] // 8 + 1), "<i8")
    words.view(np.uint8)[:, : rows.shape[1]] = rows
    return scramble(scramble(words ^ stream_keys("hash", np.arange(words.shape[1]))).sum(axis=1))


def _shift_right(x: Any, bits: int) -> Any:
    return (x >> bits) & ((1 << (64 - bits)) - 1)
