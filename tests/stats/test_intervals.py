import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import optimize, stats

from evalkit.stats import intervals
from tests.benchmarks import coverage, return_pools

SKEWED = -np.random.default_rng(0).lognormal(size=41)
SYMMETRIC = np.array([-7.0, -2, -1, 0, 1, 2, 7])
STATISTICS = [intervals.mean, intervals.median, intervals.iqm, intervals.worst_tenth_mean]


def test_values_match_scipy_on_data_where_they_all_differ():
    expected = [np.mean(SKEWED), np.median(SKEWED), stats.trim_mean(SKEWED, 0.25), np.sort(SKEWED)[:5].mean()]
    assert len(set(expected)) == 4
    assert [statistic(SKEWED).value for statistic in STATISTICS] == pytest.approx(expected)
    assert intervals.skewness(SKEWED) == pytest.approx(stats.skew(SKEWED))


def test_without_skew_the_means_interval_is_students():
    assert intervals.mean(SYMMETRIC)[1:] == pytest.approx(stats.ttest_1samp(SYMMETRIC, 0).confidence_interval())


def test_the_long_tails_end_solves_halls_equation_and_the_other_is_students():
    count, skew = len(SKEWED), stats.skew(SKEWED)

    def transformed(mean):
        u = (SKEWED.mean() - mean) / SKEWED.std(ddof=1)
        return np.sqrt(count) * (u + skew * u**2 / 3 + skew**2 * u**3 / 27 + skew / (6 * count))

    hall = optimize.brentq(lambda mean: transformed(mean) - stats.t.ppf(0.975, count - 1), -100, 100)
    student = stats.ttest_1samp(SKEWED, 0).confidence_interval()
    assert hall < student.low
    assert intervals.mean(SKEWED)[1:] == pytest.approx((hall, student.high))


def test_without_skew_an_unpaired_difference_is_welchs():
    other = np.linspace(0, 100, 12)
    welch = stats.ttest_ind(SYMMETRIC, other, equal_var=False).confidence_interval()
    assert intervals.difference_of_means(SYMMETRIC, other)[1:] == pytest.approx(welch)


def test_a_difference_from_a_constant_is_the_shifted_mean_either_way_round():
    value, low, high = np.subtract(intervals.mean(SKEWED), 3)
    assert intervals.difference_of_means(SKEWED, np.full(9, 3.0)) == pytest.approx((value, low, high))
    assert intervals.difference_of_means(np.full(9, 3.0), SKEWED) == pytest.approx((-value, -high, -low))


@pytest.mark.parametrize("count", [5, 6, 7, 20, 101, 4096])
def test_the_medians_interval_is_scipys(count):
    values = np.random.default_rng(count).normal(size=count)
    np.testing.assert_array_equal(intervals.median(values)[1:], stats.quantile_test(values).confidence_interval())


def test_the_worst_tenth_is_never_allowed_above_the_mean():
    assert intervals.worst_tenth_mean(SKEWED[:12]).high == intervals.mean(SKEWED[:12]).high


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (0, 30), (7, 30), (30, 30), (999, 1000)])
def test_a_rates_interval_is_scipys_exact_one(hits, trials):
    assert intervals.rate(hits, trials, 0.9)[1:] == pytest.approx(stats.binomtest(hits, trials).proportion_ci(0.9))


@pytest.mark.parametrize("statistic", STATISTICS)
def test_too_few_values_give_nan(statistic):
    np.testing.assert_array_equal(statistic(np.array([])), [np.nan] * 3)
    np.testing.assert_array_equal(statistic(np.array([4.0])), [4, np.nan, np.nan])


@pytest.mark.parametrize("statistic", STATISTICS)
def test_equal_values_give_exactly_that_value(statistic):
    assert statistic(np.full(30, 0.1)) == (0.1, 0.1, 0.1)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(-1000, 1000), min_size=11, max_size=60), st.sampled_from([1e-150, 0.5, 1e150]))
def test_intervals_hold_their_value_and_follow_the_scale(numbers, scale):
    values = np.array(numbers, float)
    for statistic in STATISTICS:
        estimate = statistic(values)
        assert estimate.low <= estimate.value <= estimate.high
        assert np.divide(statistic(values[::-1] * scale), scale) == pytest.approx(estimate, abs=1e-3)


@pytest.mark.parametrize(("size", "widest"), [(5, 1.5), (30, 1.1)])
def test_the_means_interval_covers_normal_data_without_being_wide(size, widest):
    covered, _, width = coverage.mean_against_t(return_pools.normal(), size, trials=5000)
    assert covered >= 0.94
    assert width <= widest


def test_the_means_interval_covers_skewed_data_where_students_falls_short():
    covered, student, _ = coverage.mean_against_t(-np.exp(return_pools.normal()), 30, trials=3000)
    assert student < 0.9 < 0.92 < covered


@pytest.mark.parametrize("statistic", STATISTICS[1:])
def test_other_intervals_cover_returns_that_come_in_clusters(statistic):
    clustered = 5 * return_pools.normal() - np.resize([0, 120, 120, 240], return_pools.SIZE)
    assert coverage.other_coverage(statistic, clustered, 100, trials=1000) >= 0.9
