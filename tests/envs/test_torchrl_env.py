import gymnasium
from gymnasium.wrappers import ClipReward
from torchrl.envs import GymEnv, GymWrapper, PendulumEnv, RewardScaling, SerialEnv, StepCounter

import evalkit
from tests.toys import play_plainly


def test_a_torchrl_gym_env_plays_gymnasiums_episodes_beneath_its_transforms_and_wrappers():
    def make():
        return GymWrapper(ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)).append_transform(RewardScaling(0, 0.1))

    episodes = evalkit.evaluate(lambda observation: int(observation[2] > 0), make, episodes=3).episodes
    expected = [play_plainly(gymnasium.make("CartPole-v1"), lambda o: int(o[2] > 0), seed) for seed in range(3)]
    assert list(zip(episodes.returns, episodes.length, strict=True)) == expected


def test_a_native_torchrl_env_is_seeded_for_each_episode():
    def make():
        return PendulumEnv().append_transform(StepCounter(5))

    alone, together = (evalkit.evaluate("random", make, episodes=3, num_envs=n) for n in (1, 3))
    assert alone.episodes == together.episodes
    assert len(set(alone.episodes.first_obs_hash)) == 3
    assert alone.episodes.truncated.all()


def test_a_live_batched_torchrl_env_plays_in_waves():
    result = evalkit.evaluate("random", SerialEnv(2, lambda: GymEnv("CartPole-v1")), episodes=4)
    assert result.env["num_envs"] == 2 and len(set(result.episodes.first_obs_hash)) == 4
