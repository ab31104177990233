import numpy as np
import pytest

from evalkit._util.errors import InputError
from evalkit.results.compare.comparison import compare, compare_with_best
from evalkit.settings.metrics import Ranking
from evalkit.stats import intervals
from tests.records import scores_of

LUCK = np.random.default_rng(0).normal(200, 100, 60)
NOISE = np.random.default_rng(1).normal(0, 1, 60)
OLD = scores_of("old", LUCK)


def test_pairing_by_seed_finds_a_gap_that_luck_hides_without_it():
    order = np.random.default_rng(2).permutation(60)
    paired = compare(OLD, scores_of("new", (LUCK + NOISE + 2)[order], env_seed=order))
    unpaired = compare(OLD, scores_of("new", LUCK + NOISE + 2, env_seed=order + 1000))
    assert paired.difference == pytest.approx(intervals.mean(NOISE + 2))
    assert paired.sentence.startswith("new is better than old")
    assert unpaired.verdict == "too close to call"
    assert "seeds differ" in unpaired.warnings[0]


def test_wins_losses_and_the_worst_regressions_are_counted_by_seed():
    seeds = [7, 8, 9, 10]
    data = compare(scores_of("a", [5, 5, 5, 5], env_seed=seeds), scores_of("b", [4, 9, 5, 1], env_seed=seeds)).as_dict()
    assert (data["wins"], data["losses"], data["ties"]) == (1, 2, 1)
    assert data["regressions"] == [
        {"env_seed": 10, "baseline": 5, "candidate": 1},
        {"env_seed": 7, "baseline": 5, "candidate": 4},
    ]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"env": {"kwargs": {"g": 9}}}, "env.kwargs.g differs (unset in the baseline, 9 in the other)"),
        ({"env": {"frame_skip": 4}}, "env.frame_skip differs"),
        ({"env": {"wrappers": [{"_target_": "a.B"}]}}, "env.wrappers differs"),
        ({"first_obs_hash": [*OLD.first_obs_hash[:59], "other"]}, "first observation differs for 1 of 60"),
        ({"env_seed": np.arange(57, 117)}, "3 of 60 are shared"),
    ],
)
def test_what_prevents_pairing_is_named(changes, reason):
    comparison = compare(OLD, scores_of("new", LUCK, **changes))
    assert comparison.as_dict()["paired"] is False
    assert reason in comparison.warnings[0]


def test_a_longer_run_pairs_on_the_shared_seeds_and_says_so():
    comparison = compare(scores_of("short", LUCK[:20] + 1), OLD)
    assert comparison.difference.value == pytest.approx(-1)
    assert "the 20 seeds that they share" in comparison.warnings[0]


def test_different_environments_are_refused():
    with pytest.raises(InputError, match="Toy-v0 and Other-v1"):
        compare(OLD, scores_of("new", LUCK, {"id": "Other-v1"}))


def test_a_close_call_says_how_many_episodes_would_settle_it():
    comparison = compare(OLD, scores_of("new", LUCK + NOISE - NOISE.mean() + 0.1))
    size = comparison.as_dict()["size_to_settle"]
    assert size == pytest.approx((2.8 * NOISE.std() / 0.1) ** 2, rel=0.25)
    assert "too close to call" in comparison.sentence
    assert f"about {size} episodes each would settle it" in comparison.sentence


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [([1], [900], "an interval needs two episodes"), ([500] * 50, [500] * 50, "rarer than 3 in 50 may be unseen")],
)
def test_one_episode_or_no_variance_names_no_winner(old, new, expected):
    comparison = compare(scores_of("old", old), scores_of("new", new))
    assert comparison.verdict == "too close to call"
    assert expected in comparison.sentence


def test_equal_policies_are_rarely_ranked_apart_but_a_bad_one_is():
    rng = np.random.default_rng(0)
    false_splits = 0
    for _ in range(200):
        field = [scores_of("equal", returns) for returns in rng.normal(size=(10, 30))]
        best = max(field, key=lambda scores: scores.values.mean())
        false_splits += any(compare_with_best(best, other, 10, Ranking()).verdict == "worse" for other in field)
    assert false_splits <= 10
    assert compare_with_best(best, scores_of("bad", rng.normal(-2, 1, 30)), 10, Ranking()).verdict == "worse"
