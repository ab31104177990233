import numpy as np
import torch
from hypothesis import given, strategies as st
from scipy import stats

from evalkit.core.counter_rng import stream_keys, uniform
from evalkit.envs.hashing import observation_hashes


def test_streams_are_uniform_and_unrelated_across_seeds_steps_columns_and_names():
    seeds, zeros = np.arange(20_000), np.zeros(20_000, np.int64)
    keys = stream_keys("action", seeds)
    draws = [
        *uniform(keys, zeros, 2).T,
        uniform(keys, zeros + 1, 2)[:, 0],
        uniform(stream_keys("action", seeds + 1), zeros, 2)[:, 0],
        uniform(stream_keys("noise", seeds), zeros, 2)[:, 0],
    ]
    assert all(stats.kstest(draw, "uniform").pvalue > 0.001 for draw in draws)
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.03


@given(st.integers(0, 2**32 - 1), st.integers(0, 10**6))
def test_numpy_and_torch_draw_the_same(seed, step):
    keys, steps = stream_keys("action", [seed]), np.array([step])
    assert np.array_equal(uniform(keys, steps, 3), uniform(torch.tensor(keys), torch.tensor(steps), 3, torch))


def test_a_hash_tells_apart_rows_that_differ_in_one_bit_or_in_order():
    rows = np.float64([[1, 2], [2, 1], [np.nextafter(1, 2), 2], [1, 2]])
    hashes = observation_hashes({"x": rows, "n": np.zeros(4, np.int8)})
    assert len(set(hashes)) == 3
    assert hashes[0] == hashes[3]
