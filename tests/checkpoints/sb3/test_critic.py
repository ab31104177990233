import numpy as np
import pytest
import torch
from sb3_contrib import ARS, RecurrentPPO
from stable_baselines3 import DQN, PPO

from evalkit._util.errors import InputError
from tests.checkpoints.sb3.models import (
    IMAGE,
    Noise,
    decide,
    load,
    make_model,
    normalized_model,
    observations,
    saved,
    task_of,
)


def critic_of(path, env=None, **settings):
    critic = load(path, **settings).build_critic(task_of(env))
    critic.values.prepare()
    return critic


def test_values_discount_and_reward_scaling_are_sb3s(tmp_path):
    model = normalized_model(clip_reward=3.0)
    critic, batch, wrapper = (
        critic_of(saved(model, tmp_path, statistics="vecnormalize.pkl")),
        observations(),
        model.get_env(),
    )
    expected = model.policy.predict_values(torch.tensor(wrapper.normalize_obs(batch))).detach()
    torch.testing.assert_close(decide(critic.values, batch).output, expected)
    rewards = np.array([1.0, -2.0, 1e6])
    scaled = np.clip(rewards / critic.reward_scale, -critic.reward_clip, critic.reward_clip)
    np.testing.assert_allclose(scaled, wrapper.normalize_reward(rewards), rtol=1e-6)
    assert critic.discount == 0.9


def test_rewards_that_were_not_normalised_keep_their_units(tmp_path):
    critic = critic_of(saved(normalized_model(norm_reward=False), tmp_path, statistics="vecnormalize.pkl"))
    assert (critic.reward_scale, critic.reward_clip) == (1.0, np.inf)


def test_values_in_unknown_units_are_refused(tmp_path):
    with pytest.raises(InputError, match="scaled rewards"):
        critic_of(saved(normalized_model(norm_obs=False), tmp_path), normalizer="none")


@pytest.mark.parametrize("shared", [True, False])
def test_the_critic_reads_its_own_features_extractor(shared, tmp_path):
    env, batch = Noise(IMAGE), observations(IMAGE, 4)
    model = make_model(PPO, "CnnPolicy", env, policy_kwargs={"share_features_extractor": shared})
    expected = model.policy.predict_values(model.policy.obs_to_tensor(batch)[0]).detach()
    torch.testing.assert_close(decide(critic_of(saved(model, tmp_path), env).values, batch).output, expected)


@pytest.mark.parametrize("own, shared", [(True, False), (False, True), (False, False)])
def test_a_recurrent_critic_follows_its_lstm(own, shared, tmp_path):
    options = {"lstm_hidden_size": 6, "enable_critic_lstm": own, "shared_lstm": shared}
    model = make_model(RecurrentPPO, "MlpLstmPolicy", policy_kwargs=options)
    values, sequence = critic_of(saved(model, tmp_path)).values, observations(count=4)
    expected = model.policy.predict_values(torch.tensor(sequence), (torch.zeros(1, 1, 6),) * 2, torch.zeros(4)).detach()
    memory = None
    for observation, value in zip(sequence, expected, strict=True):
        _, memory, output, _ = decide(values, observation[None], memory)
        torch.testing.assert_close(output[0], value)


@pytest.mark.parametrize("algorithm", [DQN, ARS])
def test_an_algorithm_without_a_value_function_has_no_critic(algorithm, tmp_path):
    assert load(saved(make_model(algorithm), tmp_path)).build_critic is None
