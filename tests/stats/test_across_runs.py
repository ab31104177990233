import numpy as np
import pytest
from rliable import metrics
from scipy import stats

from evalkit.stats import across_runs
from tests.benchmarks.coverage import SCORE_KINDS, across_runs_coverage

SCORES = np.random.default_rng(0).lognormal(-0.5, 0.6, (10, 3))  # runs by tasks, as rliable has them
ORACLES = {
    "iqm": metrics.aggregate_iqm,
    "mean": metrics.aggregate_mean,
    "optimality_gap": metrics.aggregate_optimality_gap,
}


def tasks_of(scores):
    return scores.T[:, :, None]


def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("name", ORACLES)
def test_aggregates_match_rliables_metrics_and_widen_scipys_stratified_bootstrap(name):
    def oracle(*columns):
        return ORACLES[name](np.transpose(columns))

    error = stats.bootstrap(SCORES.T, oracle, n_resamples=4000, method="percentile", random_state=0).standard_error
    variances = SCORES.var(axis=0, ddof=1)
    freedom = 9 * variances.sum() ** 2 / (variances**2).sum() / (1 if name == "mean" else 2)
    reach = error * np.sqrt(10 / 9) * stats.t.ppf(0.975, freedom)
    value, low, high = across_runs.aggregates(tasks_of(SCORES), rng())[name]
    assert value == pytest.approx(ORACLES[name](SCORES))
    assert (value - low, high - value) == pytest.approx((reach, reach), rel=0.05)


def test_the_mean_of_two_tasks_has_welchs_interval():
    first, second = SCORES[:3, 0], SCORES[:7, 1]
    welch = stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    assert across_runs.aggregates([first[:, None], second[:, None]], rng())["mean"][1:] == pytest.approx(tuple(welch))


@pytest.mark.parametrize("runs", [3, 5])
def test_aggregates_of_a_few_runs_hold_the_truth(runs):
    assert min(across_runs_coverage(SCORE_KINDS["Normal"], runs, trials=400).values()) >= 0.93


def test_intervals_are_cut_to_what_scores_can_be():
    estimates = across_runs.aggregates([[[0.02], [0.3], [0.95]]], rng(), np.array([[0, 1.0]]))
    assert {estimate[1:] for estimate in estimates.values()} == {(0, 1)}


def test_probability_of_improvement_matches_rliable_with_ties_and_unequal_runs():
    ours, theirs = SCORES.round(1), (SCORES[:7, ::-1] * 0.8).round(1)
    value, low, high = across_runs.probability_of_improvement(tasks_of(ours), tasks_of(theirs), rng())
    assert value == pytest.approx(metrics.probability_of_improvement(ours, theirs))
    assert 0 < low < value < high < 1


def test_a_profile_is_the_share_of_runs_above_each_threshold():
    profile = across_runs.performance_profile(tasks_of(SCORES), [0, 0.6, 99], rng())
    assert [point.value for point in profile] == pytest.approx([1, (SCORES > 0.6).mean(), 0])
    assert profile[1].low < profile[1].value < profile[1].high


def test_more_episodes_do_not_narrow_the_interval_across_runs():
    few, many = ([[np.full(episodes, score) for score in (0.0, 50.0, 100.0)]] for episodes in (2, 2000))
    assert across_runs.level_covered(many) == "training runs"
    assert across_runs.aggregates(few, rng()) == across_runs.aggregates(many, rng())
    assert across_runs.aggregates(many, rng())["mean"] == pytest.approx(
        (50, *stats.ttest_1samp([0, 50, 100], 0).confidence_interval())
    )


def test_a_task_weighs_the_same_however_many_runs_it_has():
    estimates = across_runs.aggregates([np.zeros((2, 1)), np.ones((10, 1))], rng())
    assert [estimate.value for estimate in estimates.values()] == pytest.approx([0.5] * 3)


def test_with_one_run_the_interval_covers_episodes():
    episodes = rng().normal(size=20)
    assert across_runs.level_covered([[episodes], [episodes, episodes]]) == "episodes"
    student = stats.ttest_1samp(episodes, 0).confidence_interval()
    assert across_runs.aggregates([[episodes]], rng())["mean"][1:] == pytest.approx(student, abs=0.03)
    assert np.isnan(across_runs.aggregates([[episodes[:1]]], rng())["mean"].low)


def test_only_the_given_generator_decides_the_intervals():
    first, again, other = (across_runs.aggregates(tasks_of(SCORES), np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_normalising_maps_the_references_to_0_and_1():
    assert across_runs.normalise([-500, -300, -100], low=-500, high=-100).tolist() == [0, 0.5, 1]
