"""The policy gets the inputs that it was trained on, or somebody says so."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, RescaleObservation
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torchrl.envs import GymEnv, ObservationNorm, TransformedEnv

import evalkit
from tests.toys import Spaced, codes, mlp, play_plainly, played

MEAN, STD = torch.tensor([0.2, 0.0, 0.03, 0.0]), torch.tensor([1.0, 0.4, 0.05, 0.6])


def normalised(mean=MEAN):
    return TransformedEnv(GymEnv("CartPole-v1"), ObservationNorm(mean, STD, ["observation"], standard_normal=True))


@pytest.fixture
def with_statistics(tmp_path):
    """A checkpoint that holds its environment's statistics, and the episodes of a plain loop."""
    actor = mlp(4, 2, seed=2)
    torch.save({"actor": actor.state_dict(), "env": normalised().state_dict()}, tmp_path / "agent.pt")

    def act(observation):
        return int(actor((torch.tensor(observation) - MEAN) / STD).argmax())

    return tmp_path / "agent.pt", [play_plainly(gymnasium.make("CartPole-v1"), act, seed) for seed in range(8)]


def test_statistics_that_the_environment_applies_too_are_applied_once(with_statistics):
    path, expected = with_statistics
    assert played(evalkit.evaluate(path, normalised, episodes=8)) == expected


def test_two_sets_of_statistics_are_refused(with_statistics):
    with pytest.raises(evalkit.InputError, match="normalises") as refusal:
        evalkit.evaluate(with_statistics[0], lambda: normalised(-MEAN))
    assert "policy.normalizer=none" in refusal.value.hint and not refusal.value.retry_with


def test_a_running_normaliser_in_the_environment_is_warned_of():
    result = evalkit.evaluate("random", lambda: NormalizeObservation(gymnasium.make("CartPole-v1")), episodes=5)
    assert "normalizer" in codes(result)


def test_a_live_environment_keeps_the_statistics_from_training():
    env = NormalizeObservation(gymnasium.make("CartPole-v1"))
    play_plainly(env, lambda observation: int(observation[3] > 0), 99)
    mean, result = env.obs_rms.mean.copy(), evalkit.evaluate(lambda seen: int(seen[2] > 0), env, episodes=5)
    assert (list(env.obs_rms.mean), env.update_running_mean, "normalizer" in codes(result)) == (list(mean), True, False)
    env.update_running_mean = False
    assert played(result) == [play_plainly(env, lambda seen: int(seen[2] > 0), seed) for seed in range(5)]


def as_sb3_plays(model, env, episodes):
    def act(observation):
        return model.predict(np.asarray(observation), deterministic=True)[0]

    return [play_plainly(env, act, seed) for seed in range(episodes)]


def test_other_observation_bounds_are_warned_of_until_the_wrapper_is_given(tmp_path):
    env = RescaleObservation(gymnasium.make("MountainCar-v0"), np.float32(0), np.float32(1))
    model = PPO("MlpPolicy", env, seed=0)
    model.save(tmp_path / "m.zip")
    wrapper = {"_target_": "gymnasium.wrappers.RescaleObservation", "min_obs": 0.0, "max_obs": 1.0}
    bare, whole = (
        evalkit.evaluate(tmp_path / "m.zip", "mountaincar", episodes=2, policy__wrappers=each)
        for each in ([], [wrapper])
    )
    assert ["unseen_inputs" in codes(each) for each in (bare, whole)] == [True, False]
    assert played(whole) == as_sb3_plays(model, env, 2)


class Sensor(Spaced):
    """Its last input is 0 unless it is switched on."""

    def __init__(self, is_on=False):
        super().__init__(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
        self.gain = np.float32([1, 1, is_on])

    def reset(self, **given):
        return super().reset(**given)[0] * self.gain, {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation * self.gain, *rest


@pytest.mark.parametrize("is_on", [False, True])
def test_an_input_that_was_constant_in_training_is_warned_of_if_it_varies(tmp_path, is_on):
    env = VecNormalize(DummyVecEnv([Sensor]))
    PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(64).save(tmp_path / "m.zip")
    env.save(tmp_path / "vecnormalize.pkl")
    result = evalkit.evaluate(tmp_path / "m.zip", lambda: Sensor(is_on), episodes=3)
    assert ("unseen_inputs" in codes(result)) == is_on


class Odd(Spaced):
    def __init__(self, observation_space, action_space, seen=None):
        super().__init__(observation_space, action_space)
        self.seen = seen

    def reset(self, **given):
        observation, info = super().reset(**given)
        return self.seen or observation, info

    def step(self, action):
        self.steps += 1
        return self.seen or self.observation_space.sample(), float(np.sum(action)), self.steps == 4, False, {}


@pytest.mark.parametrize(
    "arguments",
    [
        (spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 4], start=[1, 2])),
        (spaces.Discrete(6, start=1), spaces.Discrete(9), 3),
        (spaces.Box(-1, 1, (2,)), spaces.Box(-9, 9, (1,), np.int32)),
    ],
    ids=["actions from 1", "observations from 1", "integer actions"],
)
def test_rarer_spaces_are_played_as_sb3_plays_them(arguments):
    model = PPO("MlpPolicy", Odd(*arguments), seed=0, policy_kwargs={"ortho_init": False})
    got = played(evalkit.evaluate(model, lambda: Odd(*arguments), episodes=4))
    np.testing.assert_allclose(got, as_sb3_plays(model, Odd(*arguments), 4), rtol=1e-5)
