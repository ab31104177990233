"""Runs a network so that a row's result is the same, bit for bit, in any batch.

BLAS libraries pick kernels by matrix size, and kernels round differently. So a network only ever sees a few batch
sizes, each checked against the others when the policy loads; other batches are cut up and padded to fit them.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import torch
from torch import Tensor

from evalkit.core.spaces import Tree, leaves, map_tree, take_rows

Forward = Callable[[Tree], tuple[Tensor, ...]]

# Multiples of 32 leave no scalar tail in AVX-512 loops. One large call beats several that fit the L2 cache.
_SMALL_NETWORK_SIZES = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144)
# Padding is dear for a large network. The first size is the reference that the others must agree with.
_LARGE_NETWORK_SIZES = (4, 2, 1, 8, 16)
_MIN_CHECKED_ROWS = 16
# A network that mixes rows only shows it when a row meets other rows, and not just the same ones in another order.
_MIN_CHECKED_BATCHES = 4


def run_batched(forward: Forward, inputs: Tree, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    """``forward(inputs)``, computed in batches whose sizes are all among the ascending ``sizes``."""
    rows = next(leaves(inputs)).shape[0]
    results = []
    for start in range(0, rows, sizes[-1]):
        count = min(sizes[-1], rows - start)
        batch = _padded(inputs, start, count, sizes[bisect_left(sizes, count)])
        outputs = forward(batch)
        results.append(outputs if count in sizes else tuple(output[:count] for output in outputs))
    return results[0] if len(results) == 1 else tuple(map(torch.cat, zip(*results, strict=True)))


def candidate_sizes(is_large: bool, most_rows: int) -> tuple[int, ...]:
    """The batch sizes that are worth checking for up to ``most_rows`` at a time. More rows only take more calls."""
    if is_large:
        return _LARGE_NETWORK_SIZES
    return _SMALL_NETWORK_SIZES[: bisect_left(_SMALL_NETWORK_SIZES, most_rows) + 1]


def consistent_sizes(forward: Forward, samples: Tree, candidates: Sequence[int]) -> tuple[int, ...]:
    """The candidates that give each row the same result as the first does, wherever in the batch the row stands.

    Empty if that doesn't even hold for the first. ``samples`` has ``sample_count(candidates)`` rows.
    """
    rows = sample_count(candidates)
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(0))
    consistent = []
    # A model may fail on some batch sizes, such as all but the one it was traced with. Those are left out.
    with suppress(Exception):
        expected = run_batched(forward, samples, candidates[:1])
        for size in candidates:
            chosen = order[: max(size, _MIN_CHECKED_ROWS)]
            with suppress(Exception):
                actual = run_batched(forward, take_rows(samples, chosen), (size,))
                if all(map(same_bits, actual, take_rows(expected, chosen))):
                    consistent.append(size)
    return tuple(sorted(consistent)) if candidates[0] in consistent else ()


def repeats(forward: Forward, samples: Tree, sizes: Sequence[int]) -> bool:
    """Whether the samples get the same results again, in the opposite order. A failure tells nothing."""
    backwards = torch.arange(len(next(leaves(samples)))).flip(0)
    with suppress(Exception):
        first, again = (run_batched(forward, each, sizes) for each in (samples, take_rows(samples, backwards)))
        return all(map(same_bits, first, take_rows(again, backwards)))
    return True


def treats_rows_apart(forward: Forward, samples: Tree) -> bool:
    """Whether rows get about the same results together as alone."""
    few = take_rows(samples, slice(_MIN_CHECKED_ROWS))
    try:
        together, alone = (run_batched(forward, few, (size,)) for size in (_MIN_CHECKED_ROWS, 1))
        torch.testing.assert_close(together, alone, rtol=1e-2, atol=1e-3, equal_nan=True)  # TF32 keeps 10 bits
    except Exception:
        return False
    return True


def sample_count(candidates: Sequence[int]) -> int:
    """How many sample rows it takes to check these batch sizes."""
    return max(*candidates, _MIN_CHECKED_ROWS, _MIN_CHECKED_BATCHES * candidates[0])


def same_bits(first: Tensor, second: Tensor) -> bool:
    """Exact equality, under which NaN equals NaN."""
    return first.shape == second.shape and torch.equal(first.nan_to_num(), second.nan_to_num())


def _padded(inputs: Tree, start: int, count: int, size: int) -> Tree:
    # A full batch is copied too: fresh tensors are aligned alike, and a network may overwrite its input.
    def pad(values: Tensor) -> Tensor:
        rows = values if values.shape[0] == count else values[start : start + count]
        if count == size:
            return rows.clone(memory_format=torch.contiguous_format)
        order = _padding_order(count, size, rows.device)
        # index_select is three times as fast, but on vectors it lacks the wider unsigned types.
        return (rows.index_select(0, order) if rows.ndim > 1 else rows[order]).contiguous()

    return map_tree(pad, inputs)


@lru_cache(256)
def _padding_order(count: int, size: int, device: torch.device) -> Tensor:
    """The padding repeats real rows, as a network may refuse others."""
    return torch.arange(size, device=device) % count
