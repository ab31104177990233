import gymnasium
import pytest
from gymnasium.wrappers import ClipReward
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

import evalkit
from tests.toys import Counting


class ThreeLives(Counting):
    """Loses a life every fourth step, and pays 10 a step."""

    def __init__(self):
        super().__init__(lengths=(12,), reward=10)
        self.ale = self

    def lives(self):
        return 3 - self.steps // 4


class EndsEarly(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.steps == 2, truncated, info


WRAPPERS = [
    {"_target_": "stable_baselines3.common.atari_wrappers.EpisodicLifeEnv"},
    {"_target_": "gymnasium.wrappers.ClipReward", "min_reward": -1, "max_reward": 1},
]


def wrapped_game():
    return ClipReward(EpisodicLifeEnv(ThreeLives()), -1, 1)


@pytest.mark.parametrize(("env", "wrappers"), [(ThreeLives, WRAPPERS), (wrapped_game, None)])
def test_a_game_under_clip_and_life_wrappers_is_one_episode_of_raw_rewards(env, wrappers):
    result = evalkit.evaluate("random", env, env__wrappers=wrappers, episodes=2)
    assert result.episodes.returns.tolist() == [120, 120]
    assert any("raw rewards" in warning for warning in result.warnings)


def test_raw_rewards_false_scores_what_the_wrappers_give():
    assert evalkit.evaluate("random", wrapped_game, env__raw_rewards=False, episodes=1).episodes.returns.tolist() == [4]


def test_a_wrappers_own_ending_stands():
    episodes = evalkit.evaluate("random", lambda: EndsEarly(Counting()), episodes=1).episodes
    assert (episodes.returns[0], episodes.length[0], episodes.terminated[0]) == (3, 2, True)


def test_a_callers_own_environment_is_left_as_it_was():
    env = ClipReward(inner := Counting(lengths=(2, 3)), -1, 1)
    assert evalkit.evaluate("random", env, episodes=2, num_envs=8).episodes.returns.tolist() == [3, 6]
    assert env.env is inner
