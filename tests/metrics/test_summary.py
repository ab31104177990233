import json

import numpy as np
import pytest

from evalkit.metrics.summary import sample_warnings, summarise
from tests.records import episodes_of


def test_the_summary_of_returns_that_can_be_worked_out_on_paper():
    summary = summarise(episodes_of([0, 1, 2, 3, 5, 10, 11, 48], truncated=[1, 1, 0, 0, 0, 0, 0, 0]))
    expected = {"mean": 10, "median": 4, "iqm": 5, "min": 0, "max": 48, "worst_10pct": 0, "std": np.sqrt(220.5)}
    assert {name: summary["return"][name] for name in expected} == pytest.approx(expected)
    assert summary["return"]["ci_low"] < 10 < summary["return"]["ci_high"]
    assert (summary["episodes"], summary["truncation_rate"], summary["intervals_cover"]) == (8, 0.25, "episodes")


@pytest.mark.parametrize(("returns", "mean"), [([], None), ([7], 7)])
def test_too_few_episodes_give_nulls_in_strict_json(returns, mean):
    summary = json.loads(json.dumps(summarise(episodes_of(returns)), allow_nan=False))
    assert (summary["return"]["mean"], summary["return"]["ci_low"]) == (mean, None)


def test_a_missing_success_flag_gives_null_and_not_zero():
    assert summarise(episodes_of([1, 2]))["success_rate"] is None
    assert summarise(episodes_of([1, 2], success=[0, 0]))["success_rate"] == 0


def test_a_flag_set_only_on_success_does_not_read_as_always_succeeding():
    episodes = episodes_of(np.arange(40), success=[1, -1, -1, -1] * 10)
    assert summarise(episodes)["success_rate"] == 0.25
    assert "30 of 40 episodes ended without a success flag" in sample_warnings(episodes)[0]


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        (episodes_of([1]), "One episode gives no interval"),
        (episodes_of(np.arange(10)), "10 episodes are too few"),
        (episodes_of([*range(99), -5000]), "A few extreme episodes"),
        (episodes_of([500] * 100), "a failure rarer than 3 in 100 may be unseen"),
        (episodes_of([500] * 100, first_obs_hash=["a"] * 100), "the same trajectory"),
    ],
)
def test_each_weak_sample_gets_its_own_warning_and_no_other(episodes, expected):
    (warning,) = sample_warnings(episodes)
    assert expected in warning


def test_one_start_with_varied_outcomes_is_a_sound_sample():
    assert sample_warnings(episodes_of(np.arange(50), first_obs_hash=["a"] * 50)) == []
