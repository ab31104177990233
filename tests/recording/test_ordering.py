from unittest.mock import patch

import numpy as np
from hypothesis import given, strategies as st

from evalkit.recording.steps.ordering import InOrder
from evalkit.recording.steps.record import Steps

ROW = np.dtype([("episode", int), ("step", int), ("terminated", bool), ("truncated", bool)])


def batch(places, lengths):
    rows = np.array([(episode, step, step + 1 == lengths[episode], False) for episode, step in places], ROW)
    return Steps(rows, [{"place": place} for place in places])


def places_in(batches):
    records = [record for steps in batches for record in steps.records()]
    assert all(record["place"] == (record["episode"], record["step"]) for record in records)
    return [record["place"] for record in records]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(0, 2**32), st.sampled_from([1, 1000]))
def test_any_interleaving_comes_out_in_order_and_once_even_after_a_retry(lengths, seed, batch_bytes):
    rng, delivered = np.random.default_rng(seed), []
    in_order = InOrder(delivered.append)
    with patch("evalkit.recording.steps.ordering.BATCH_BYTES", batch_bytes):
        for share in (rng.random(), 1):  # a first attempt that dies, then a whole one
            turns = rng.permutation(np.repeat(range(len(lengths)), lengths)).tolist()
            places = [(episode, turns[:turn].count(episode)) for turn, episode in enumerate(turns)]
            size = rng.integers(1, 10)
            for start in range(0, int(len(places) * share), size):
                in_order.add(batch(places[start : start + size], lengths))
        in_order.close()
    assert places_in(delivered) == [(episode, step) for episode, length in enumerate(lengths) for step in range(length)]


def test_an_episode_is_delivered_once_it_and_all_before_it_have_ended():
    lengths, delivered = [2, 1, 5], []
    in_order = InOrder(delivered.append)
    in_order.add(batch([(0, 0), (1, 0), (2, 0)], lengths))
    assert not delivered
    in_order.add(batch([(0, 1), (2, 1)], lengths))
    assert places_in(delivered) == [(0, 0), (0, 1), (1, 0)]
    in_order.close()
    assert places_in(delivered)[3:] == [(2, 0), (2, 1)]
