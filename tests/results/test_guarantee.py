"""The test that holds for any returns in a known range."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import evalkit
from evalkit._util.errors import InputError
from evalkit.envs.opening import open_env
from evalkit.results.gates.checks import judge, run_checks
from evalkit.settings.env import EnvSettings
from evalkit.settings.gate import GateSettings
from evalkit.stats.betting import Bets
from tests.benchmarks import return_pools
from tests.benchmarks.sequential import simulate
from tests.records import ENV, scores_of
from tests.toys import play_plainly

RANGED = ENV | {"return_range": [0, 500]}


def verdict_on(returns, baseline=None, env=RANGED, looks=5, **settings):
    gate = GateSettings(**settings)
    return judge(gate, run_checks(gate, scores_of("this run", returns, env), baseline, looks=looks))


@pytest.mark.slow
@pytest.mark.parametrize("one_in", [200, 50, 10])
def test_a_policy_that_fails_now_and_then_is_not_passed_at_its_own_mean(one_in):
    pool = return_pools.rare_failures(one_in)
    assert simulate(pool, pool.mean(), 20, floor=0, trials=200)[0] <= 0.05


def test_without_the_floor_that_policy_would_be():
    pool = return_pools.rare_failures(50)
    assert simulate(pool, pool.mean(), 20, trials=50)[0] > 0.4


@given(st.integers(1, 300), st.floats(0, 1))
def test_the_bound_on_a_rate_is_never_above_the_exact_one(trials, share):
    hits = round(share * trials)
    bound = Bets((np.arange(trials) < hits).astype(float), 0, 0.025).lower_bound()
    assert 0 <= bound <= stats.binomtest(hits, trials).proportion_ci().low


@pytest.mark.parametrize("ends", [(0, 500), (-500, 0), (-100, 400)])
def test_a_drop_of_exactly_the_allowed_share_is_rarely_passed(ends):
    rng, (floor, ceiling), passes = np.random.default_rng(0), ends, 0
    mean = floor + 0.7 * 500
    rare = 0.05 * abs(mean) / (mean - floor)  # of the episodes fall to the floor
    for _ in range(300):
        old = mean + rng.choice([-100, 100], 400)
        new, env = np.where(rng.random(400) < rare, floor, old), ENV | {"return_range": [floor, ceiling]}
        passes += verdict_on(new, scores_of("old", old), env, max_drop="5%")["verdict"] == "pass"
    assert passes <= 0.025 * 300


def test_the_size_that_would_settle_it_does():
    gate = verdict_on([500] * 100, min_return=475)
    assert (gate["verdict"], "about 110 episodes would settle it" in gate["sentence"]) == ("inconclusive", True)
    [check] = verdict_on([500] * 110, min_return=475)["checks"]
    assert (check["verdict"], check["guaranteed"], 475 <= check["ci_low"] < 480) == ("pass", True, True)


@pytest.mark.parametrize(
    ("arguments", "verdict", "words"),
    [
        ({}, "inconclusive", "guaranteed test"),
        ({"env": ENV, "floor": 0.0}, "inconclusive", "guaranteed test"),
        ({"looks": None, "statistic": "guaranteed"}, "inconclusive", "guaranteed test"),
        ({"env": ENV}, "pass", "approximate, and can miss a rare failure: with gate.floor"),
        ({"statistic": "interval"}, "pass", "may be unseen."),
        ({"looks": None}, "pass", "may be unseen."),
    ],
)
def test_which_test_judges(arguments, verdict, words):
    gate = verdict_on([500] * 20, min_return=475, **arguments)
    assert (gate["verdict"], words in gate["sentence"]) == (verdict, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": ENV, "statistic": "guaranteed"}, "Give gate.floor"),
        ({"floor": 495.0}, "env_seed 1 of this run returned 490, which is below the floor of 495"),
        ({"ceiling": 495.0, "looks": None}, "above the ceiling"),
        ({"floor": 5.0, "ceiling": 5.0}, "above gate.floor"),
    ],
)
def test_a_range_that_is_missing_or_refuted_is_an_error(arguments, message):
    with pytest.raises(InputError, match=message):
        verdict_on([500, 490], min_return=1, **arguments)


@pytest.mark.parametrize(
    ("name", "kwargs", "ends"),
    [
        ("CartPole-v1", {}, [0, 500]),
        ("CartPole-v1", {"sutton_barto_reward": True}, [-1, 0]),
        ("Acrobot-v1", {"max_episode_steps": 50}, [-50, 0]),
        ("MountainCar-v0", {}, [-200, 0]),
        ("MountainCarContinuous-v0", {}, [-100, 100]),
        ("Pendulum-v1", {}, [-3255, 0]),
        ("FrozenLake-v1", {}, [0, 1]),
        ("FrozenLake-v1", {"reward_schedule": (5, -2, -1)}, [-102, 5]),
        ("Blackjack-v1", {"natural": True, "sab": False}, [-1, 1.5]),
        ("InvertedPendulum-v5", {}, [0, 1000]),
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {}, [-1, 1]),
        ("LunarLander-v3", {}, None),
    ],
)
def test_the_ranges_of_stock_tasks_hold_a_plain_loops_returns(name, kwargs, ends):
    wrappers = [{"_target_": "minigrid.wrappers.ImgObsWrapper"}] if "MiniGrid" in name else None
    known = open_env(EnvSettings(name, kwargs, wrappers)).info["return_range"]
    assert known == (ends and pytest.approx(ends))
    env = gymnasium.make(name, **kwargs)
    env.action_space.seed(0)
    for seed in range(10 if ends else 0):
        assert known[0] <= play_plainly(env, lambda observation: env.action_space.sample(), seed)[0] <= known[1]


def test_a_flawless_agent_passes_soon_and_a_success_rate_needs_no_range():
    result = evalkit.evaluate("demo", "cartpole", episodes="auto", gate__min_return=475)
    assert (result.gate["verdict"], len(result.episodes)) == ("pass", 125)
    rated = {"env__success_return": 0, "gate": {"min_success": 0.9, "min_episodes": 20}}
    assert evalkit.evaluate("random", "tests.toys:Counting", episodes="auto", **rated).gate["checks"][0]["guaranteed"]
