import numpy as np

from evalkit.stats import intervals
from evalkit.stats.intervals import Estimate
from evalkit.stats.planning import looks, size_to_settle


def test_looks_double_up_to_the_cap():
    assert looks(100, 1000) == [100, 200, 400, 800, 1000]
    assert looks(100, 400) == [100, 200, 400]
    assert looks(100, 100) == looks(200, 100) == [100]


def test_the_suggested_size_settles_it_four_times_in_five():
    size = size_to_settle(Estimate(0.1, 0.1 - 0.196, 0.1 + 0.196), bar=0, size=100)
    samples = np.random.default_rng(0).normal(0.1, 1, (1000, size))
    assert 0.75 < np.mean([intervals.mean(sample).low > 0 for sample in samples]) < 0.85


def test_no_size_is_suggested_without_a_gap_or_an_interval():
    assert size_to_settle(Estimate(1, 0, 2), 1, 10) is None
    assert size_to_settle(Estimate(1), 0, 1) is None
