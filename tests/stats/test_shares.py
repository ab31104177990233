"""The interval of a share of games, by exact enumeration of every sample."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from evalkit.stats import intervals


def splits(total, parts):
    cuts = itertools.combinations_with_replacement(range(total + 1), parts - 1)
    return np.array([np.diff([0, *each, total]) for each in cuts])


def enumerated(kinds, count, chances, confidence=0.95):
    """For each row of chances: how often the truth is below the interval, how often above, and the mean width."""
    samples = splits(count, len(kinds))
    _, low, high = np.array([intervals.share(np.repeat(kinds, each), confidence, min(kinds)) for each in samples]).T
    ways = special.gammaln(count + 1) - special.gammaln(samples + 1).sum(1)
    weights, truth = np.exp(ways + np.log(chances + 1e-300) @ samples.T), (chances @ kinds)[:, None]
    assert weights.sum(1) == pytest.approx(1)
    return (weights * (truth < low)).sum(1), (weights * (truth > high)).sum(1), weights @ (high - low)


@pytest.mark.parametrize(
    ("kinds", "count", "confidence"),
    [
        *(([0, 0.5, 1], count, 0.95) for count in (1, 2, 5, 12, 30)),
        ([0, 0.5, 1], 12, 0.999),
        ([-1, -0.5, 0, 0.5, 1], 6, 0.95),
        ([-1, 0, 0.5], 25, 0.95),
    ],
)
def test_each_end_holds_its_level_whatever_the_chances(kinds, count, confidence):
    steps = 100 if len(kinds) == 3 else 16
    below, above, _ = enumerated(kinds, count, splits(steps, len(kinds)) / steps, confidence)
    assert (1 - confidence) / 4 < max(below.max(), above.max()) <= (1 - confidence) / 2 + 1e-9


def test_it_is_little_wider_than_the_normal_approximation():
    *_, [width] = enumerated([0, 0.5, 1], 30, np.array([[0.25, 0.5, 0.25]]))
    assert width < 1.1 * 2 * 1.96 * np.sqrt(1 / 8 / 30)


@pytest.mark.parametrize(("halves", "count"), [(30, 30), (28, 30), (1, 100), (99_000, 100_000)])
@pytest.mark.parametrize("confidence", [0.95, 0.99999])
def test_pairs_that_are_split_or_lost_get_half_of_the_exact_bound(halves, count, confidence):
    exact = stats.binomtest(halves, count).proportion_ci(confidence).low
    values = (np.arange(count) < halves) / 2
    assert intervals.share(values, confidence).low == pytest.approx(exact / 2, abs=1e-8)
    assert intervals.share(1 - values, confidence).high == pytest.approx(1 - exact / 2, abs=1e-8)
