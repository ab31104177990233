import gymnasium
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces
from hypothesis import given, strategies as st

import evalkit
from evalkit.core.counter_rng import stream_keys
from evalkit.core.spaces import empty_batch
from evalkit.envs.opening import open_env
from evalkit.envs.perturbation import Noise
from evalkit.settings.env import EnvSettings, PerturbSettings
from tests.toys import PaysItsAction, Spaced, mlp

EVERYTHING = {"observation_noise": 0.05, "action_noise": 0.2, "action_delay": 2, "sticky_actions": 0.3}
ROWS = 20_000


class Echo(PaysItsAction):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


def executed(steps, **perturb):
    """The actions that reach the environment in two episodes of one slot, when the policy chooses 1, 2, 3, ..."""
    env = open_env(EnvSettings(perturb=PerturbSettings(**perturb)), lambda: Echo((steps,))).batch(2)
    episodes, slot = [], np.array([1])
    for seed in (0, 1):
        env.reset_slots(slot, np.array([seed]))
        episodes.append([env.step_slots(slot, np.float32([[step + 1]])).reward[0] for step in range(steps)])
    return np.array(episodes)


def noisy(space, level, is_action=False, batch=None, step=0):
    batch = empty_batch(space, ROWS) if batch is None else batch
    return Noise(space, level, is_action).add(batch, stream_keys("test", np.arange(ROWS)), np.full(ROWS, step))


@given(st.integers(1, 12))
def test_a_delay_holds_the_first_action_and_forgets_the_last_episode(delay):
    assert executed(8, action_delay=delay).tolist() == [[max(1, step + 1 - delay) for step in range(8)]] * 2


def test_sticky_actions_repeat_what_was_executed_at_the_given_rate():
    actions = executed(1000, sticky_actions=0.25)
    repeats = actions[:, 1:] == actions[:, :-1]
    assert (repeats | (actions == np.arange(1, 1001))[:, 1:]).all()
    assert scipy.stats.binomtest(int(repeats.sum()), repeats.size, 0.25).pvalue > 0.01
    assert (repeats[0] != repeats[1]).any()
    assert executed(5, sticky_actions=1).tolist() == [[1] * 5] * 2


def test_observation_noise_is_gaussian_and_independent_across_parts_and_steps():
    space = spaces.Dict(a=spaces.Box(-0.1, 0.1, (2,)), b=spaces.Box(-0.1, 0.1, (2,)))
    columns = np.hstack([values for step in (0, 1) for values in noisy(space, 0.3, step=step).values()])
    assert scipy.stats.kstest(columns.ravel() / 0.3, "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(columns.T) - np.eye(8)).max() < 0.03


def test_action_noise_is_a_share_of_half_the_range_and_keeps_within_it():
    space = spaces.Box(np.float32([-2, -10, -np.inf]), np.float32([2, 10, np.inf]))
    assert noisy(space, 0.1, is_action=True).std(axis=0) == pytest.approx([0.2, 1, 0.1], rel=0.02)
    assert np.abs(noisy(space, 5, is_action=True)).max(axis=0)[:2].tolist() == [2, 10]


def test_pixel_noise_is_a_share_of_the_range_and_does_not_wrap():
    pixels = noisy(spaces.Box(0, 255, (2,), np.uint8), 0.05, batch=np.tile(np.uint8([128, 0]), (ROWS, 1)))
    assert pixels.dtype == np.uint8
    assert [pixels[:, 0].mean(), pixels[:, 0].std()] == pytest.approx([128, 12.75], abs=0.25)
    assert pixels[:, 1].max() < 128


def test_a_discrete_value_is_replaced_by_a_uniform_one_at_the_given_rate():
    values = noisy(spaces.Discrete(3, start=-1), 0.3)
    assert scipy.stats.chisquare(np.bincount(values + 1), np.array([0.1, 0.8, 0.1]) * ROWS).pvalue > 0.01


def test_perturbed_actions_stay_within_any_space():
    parts = spaces.MultiDiscrete([2, 5], start=[3, -1]), spaces.MultiBinary(2), spaces.Box(0, 3, (2,), np.int64)
    space = spaces.Dict(a=spaces.Tuple(parts), b=spaces.Discrete(4, start=2), c=spaces.Box(-1, 1, (1,)))
    clean, perturbed = (
        evalkit.evaluate("random", lambda: Spaced(space, space), episodes=20, env__perturb=perturb).episodes.returns
        for perturb in ({}, EVERYTHING | {"action_noise": 1})
    )
    assert (clean != perturbed).all()


@pytest.mark.parametrize(("env", "sizes"), [("cartpole", (4, 8, 2)), ("pendulum", (3, 8, 1))])
def test_records_are_identical_however_the_work_is_spread(env, sizes):
    perturb = EVERYTHING | {"physics": {"length" if env == "cartpole" else "l": 1.5}}

    def play(**settings):
        return evalkit.evaluate(mlp(*sizes), env, env__perturb=perturb, env__max_steps=30, **settings)

    def records(result):
        return list(zip(result.episodes.returns, result.episodes.first_obs_hash, strict=True))

    reference = play(episodes=12)
    assert (reference.timing["backend"], reference.env["perturb"]) == ("vectorised", perturb)
    for spread in ({"num_envs": 1}, {"num_envs": 5, "workers": 2}, {"num_envs": 5, "env__backend": "gymnasium"}):
        assert records(play(episodes=12, **spread)) == records(reference)
    assert records(play(env_seeds=[7])) == records(reference)[7:8]


def test_a_hang_under_perturbation_is_traced_to_its_episode():
    env = {"id": "tests.toys:Failing", "kwargs": {"how": "hang"}, "perturb": {"action_delay": 1}}
    with pytest.raises(evalkit.RunError, match=r"env_seed 7\): the environment did not answer"):
        evalkit.evaluate("random", env, episodes=10, timeout_s=1)


def test_only_noise_and_delay_keep_an_environment_off_the_device():
    def runs_on_device(**perturb):
        return open_env(EnvSettings("CartPole-v1", perturb=PerturbSettings(**perturb))).traits.runs_on_device

    assert [runs_on_device(), runs_on_device(physics={"length": 2}), runs_on_device(action_delay=1)] == [1, 1, 0]


def test_a_callers_own_environment_takes_noise_but_no_physics():
    env = gymnasium.make("CartPole-v1")
    assert evalkit.evaluate("random", env, episodes=2, env__perturb=EVERYTHING).status == "complete"
    with pytest.raises(evalkit.InputError, match="caller's own environment"):
        evalkit.evaluate("random", env, env__perturb={"physics": {"length": 2}})
    assert env.unwrapped.length == 0.5
