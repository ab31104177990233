"""The first numbers that ``np.random.default_rng(seed)`` draws, for many seeds at once.

Making a generator takes as long as fifty steps of a batched CartPole. So this follows NumPy's SeedSequence and PCG64
(O'Neill, 2014) with array arithmetic. NumPy promises that both keep their output.
"""

from collections.abc import Callable

import numpy as np

_FEW_SEEDS = 24
_WORD = 0xFFFFFFFF
_PCG_MULTIPLIER = (np.uint64(2549297995355413924), np.uint64(4865540595714422341))

_Wide = tuple[np.ndarray, np.ndarray]  # 128-bit integers as (high, low)


def first_uniforms(seeds: np.ndarray, count: int) -> np.ndarray:
    """[count, len(seeds)]: each column is ``default_rng(seed).random(count)``."""
    if len(seeds) > 1 and (seeds == seeds[0]).all():  # a population's agents all get the same start
        return first_uniforms(seeds[:1], count).repeat(len(seeds), axis=1)
    if len(seeds) < _FEW_SEEDS or seeds.max() > _WORD:
        return np.array([np.random.default_rng(seed).random(count) for seed in seeds.tolist()]).reshape(-1, count).T
    start_high, start_low, stream_high, stream_low = _seed_sequence(seeds.astype(np.uint32))
    increment = (stream_high << 1 | stream_low >> 63, stream_low << 1 | 1)
    state = _advance(_add(increment, (start_high, start_low)), increment)
    draws = []
    for _ in range(count):
        high, low = state = _advance(state, increment)
        folded, rotation = high ^ low, high >> 58
        draws.append(((folded >> rotation | folded << (-rotation & 63)) >> 11) * 2.0**-53)
    return np.array(draws)


def _hasher(constant: int, multiplier: int) -> Callable[[np.ndarray], np.ndarray]:
    def hash_next(words: np.ndarray) -> np.ndarray:
        nonlocal constant
        words = words ^ constant
        constant = constant * multiplier & _WORD
        words *= constant
        return words ^ words >> 16

    return hash_next


def _seed_sequence(seeds: np.ndarray) -> list[np.ndarray]:
    hash_in, hash_out = _hasher(0x43B0D7E5, 0x931E8875), _hasher(0x8B51F9DD, 0x58F38DED)
    pool = [hash_in(words) for words in (seeds, *[np.zeros_like(seeds)] * 3)]
    for source in range(4):
        for target in range(4):
            if source != target:
                mixed = pool[target] * 0xCA01F9DD - hash_in(pool[source]) * 0x4973F715
                pool[target] = mixed ^ mixed >> 16
    words = [hash_out(pool[i % 4]).astype(np.uint64) for i in range(8)]
    return [low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True)]


def _add(a: _Wide, b: _Wide) -> _Wide:
    low = a[1] + b[1]
    return a[0] + b[0] + (low < a[1]), low


def _advance(state: _Wide, increment: _Wide) -> _Wide:
    (high, low), (by_high, by_low) = state, _PCG_MULTIPLIER
    a, b, c, d = low >> 32, low & _WORD, by_low >> 32, by_low & _WORD
    middle = a * d + (b * d >> 32)
    carry = a * c + (middle >> 32) + ((b * c + (middle & _WORD)) >> 32)
    return _add((high * by_low + low * by_high + carry, low * by_low), increment)
