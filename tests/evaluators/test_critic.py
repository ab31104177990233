import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import evalkit
from evalkit._util.errors import InputError, RunError
from evalkit.checkpoints.formats import native
from evalkit.policies.network.layers import linear
from evalkit.policies.network.recurrent import RecurrentNetwork
from evalkit.rollout.isolation import isolated
from evalkit.settings.env import EnvSettings
from evalkit.stats.calibration import calibrate

GAMMA = 0.5


class Chain(gymnasium.Env):
    """States 0 to 3 in turn; action 1 pays 1. It then terminates, or with ``loops`` goes round again."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)

    def __init__(self, loops=False):
        self.loops = loops

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = (self.state + 1) % 4
        return self.state, float(action), self.state == 0 and not self.loops, False, {}


def save(path, env, network, critic, discount=GAMMA, env_id=None):
    contents = native.Contents(
        env=EnvSettings(id=env_id),
        observation_space=env.observation_space,
        action_space=env.action_space,
        network=network,
        critic=critic,
        discount=discount,
    )
    native.write_payload(native.to_payload(contents), path)
    return path


def judge(tmp_path, values, paying=1.0, **settings):
    """The result for a critic with these values, and a policy that takes action 1 with probability ``paying``."""
    policy = linear(torch.zeros(2, 4), torch.tensor([1 - paying, paying]).log().clamp(min=-99))
    path = save(tmp_path / "chain.pt", Chain(), policy, linear(torch.tensor([values]), None))
    return evalkit.evaluate(path, Chain, evaluator="critic", **{"episodes": 5} | settings)


def errors(result):
    return [result.details[name]["value"] for name in ("bias", "rmse", "explained_variance")]


TRUE = np.float32([1.875, 1.75, 1.5, 1])


def test_true_values_have_no_error(tmp_path):
    result = judge(tmp_path, TRUE.tolist())
    assert errors(result) == pytest.approx([0, 0, 1], abs=1e-9)
    table = [(row["steps"], row["mean_value"], row["mean_return"]["value"]) for row in result.details["calibration"]]
    assert table == [(5, value, value) for value in sorted(TRUE)]
    assert result.details["bootstrap_weight"] == 0


def test_wrong_values_have_the_errors_worked_out_by_hand(tmp_path):
    result = judge(tmp_path, (TRUE + np.float32([1, 1, 1, -1])).tolist())
    assert errors(result) == pytest.approx([0.5, 1, 1 - 0.75 / TRUE.var()])


def test_actions_are_sampled_and_the_result_says_so(tmp_path):
    result = judge(tmp_path, (0.6 * TRUE).tolist(), paying=0.6, episodes=1000, deterministic=True)
    assert result.config["deterministic"] is False
    assert abs(errors(result)[0]) < 0.04  # three standard errors; the most likely actions would give -0.61


@pytest.mark.parametrize(
    "limit",
    [{"env__max_steps": 3}, {"env__wrappers": [{"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 3}]}],
)
def test_a_truncated_return_goes_on_with_the_final_observations_value(tmp_path, limit):
    assert errors(judge(tmp_path, [2.0] * 4, env__kwargs={"loops": True}, **limit)) == [0, 0, None]
    result = judge(tmp_path, [2.0, 2, 2, 10], env__kwargs={"loops": True}, **limit)
    weight = (1 / 8 + 1 / 4 + 1 / 2) / 3
    assert (errors(result)[0], result.details["bootstrap_weight"]) == pytest.approx((-8 * weight, weight))
    assert any("flatters the critic" in warning for warning in result.warnings)


def test_termination_at_the_time_limit_is_not_bootstrapped(tmp_path):
    limit = [{"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 4}]
    assert errors(judge(tmp_path, TRUE.tolist(), env__wrappers=limit))[1] == 0


def test_a_value_that_is_not_finite_is_an_error(tmp_path):
    with pytest.raises(RunError, match="episode 0 .* the critic's value was NaN"):
        judge(tmp_path, [1, 1, float("inf"), 1])


def test_too_many_episodes_are_refused(tmp_path):
    with pytest.raises(InputError, match="at most 10,000"):
        judge(tmp_path, [1.0] * 4, episodes=10_001)


@pytest.fixture
def recurrent(tmp_path):
    with isolated():
        torch.manual_seed(0)
        critic = RecurrentNetwork(nn.Sequential(), nn.GRU(4, 8), nn.Sequential(nn.Linear(8, 1)))
        env = gymnasium.make("CartPole-v1")
        return save(tmp_path / "gru.pt", env, nn.Linear(4, 2), critic, 0.9, "CartPole-v1")


def test_the_details_are_the_same_however_the_work_is_spread(recurrent):
    spreads = [
        {"num_envs": 1},
        {"num_envs": 20},
        {"num_envs": 6, "workers": 2},
        {"num_envs": 3, "env__backend": "gymnasium"},
    ]
    first, *others = (
        evalkit.evaluate(recurrent, evaluator="critic", episodes=20, env__max_steps=20, **spread) for spread in spreads
    )
    assert 0 < first.episodes.truncated.sum() < 20
    assert all(other.details == first.details for other in others)


def test_the_command_shows_the_table_and_a_repeat_plays_nothing(cli, recurrent):
    command = ("run", f"policy={recurrent}", "evaluator=critic", "episodes=20", "out=r")
    shown = cli(*command).out
    assert all(part in shown for part in ("sampled actions", "Explained variance", "The critic underestimates"))
    first, again = evalkit.load_result("r"), cli(*command, "--json").json
    assert again["details"] == first.details and again["timing"]["steps"] == 0
    assert len(cli(*command, "evaluator.bins=3", "--json").json["details"]["calibration"]) == 3


def test_a_checkpoint_with_no_critic_is_refused(cli):
    ran = cli("run", "env=cartpole", "policy=random", "evaluator=critic")
    assert ran.code == 2 and "random has no value function" in ran.err


@pytest.mark.parametrize("clip", [10.0, 0.25])
def test_an_sb3_critic_is_judged_in_the_environments_units(tmp_path, clip):
    sb3 = pytest.importorskip("stable_baselines3")
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    env = vec_env.VecNormalize(vec_env.DummyVecEnv([Chain]), norm_obs=False, gamma=0.8, clip_reward=clip)
    env.ret_rms.var = np.float64(9)
    with isolated():
        model = sb3.PPO("MlpPolicy", env, gamma=0.8, seed=0)
        model.policy.action_net.bias.data = torch.tensor([-99.0, 99])
        values = model.policy.predict_values(torch.arange(4)).detach().numpy()[:, 0]
    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    returns = env.normalize_reward(np.ones(1))[0] * (1 - 0.8 ** np.arange(4, 0, -1)) / 0.2
    result = evalkit.evaluate(tmp_path / "model.zip", Chain, evaluator="critic", episodes=2)
    expected = 3 * (values - returns)
    assert errors(result)[:2] == pytest.approx([expected.mean(), np.sqrt((expected**2).mean())], rel=1e-5)
    assert any("rewards were clipped" in warning for warning in result.warnings) == (clip < 1)


def test_the_bias_interval_allows_for_the_luck_that_an_episodes_steps_share():
    random, lengths = np.random.default_rng(0), np.full(200, 10)
    luck = random.normal(size=200)
    bias = calibrate(np.zeros(2000), luck.repeat(10), lengths, 1)["bias"]
    assert bias["ci_high"] - bias["ci_low"] == pytest.approx(2 * 1.96 * luck.std() / np.sqrt(200), rel=0.1)
