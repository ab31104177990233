import copy
import os
import pickle

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from evalkit._util.errors import InputError
from evalkit.checkpoints.load import load_checkpoint
from evalkit.core.spaces import map_tree
from evalkit.envs.wrappers.frame_stack import FrameStack
from evalkit.settings.policy import PolicySettings
from tests.checkpoints.sb3.models import (
    TORQUES,
    VECTOR,
    Noise,
    assert_acts_like,
    build,
    decide,
    load,
    make_model,
    normalized_model,
    observations,
    saved,
    task_of,
)

ENV = Noise(action_space=TORQUES)


@pytest.fixture(scope="module")
def model():
    return normalized_model(ENV, clip_obs=1.2, epsilon=0.05)


@pytest.mark.parametrize(
    "name, statistics",
    [
        ("model.zip", "vecnormalize.pkl"),
        ("model (1).zip", "vec_normalize.pkl"),
        ("model[2].zip", "VecNormalize_stats.pkl"),
        ("ppo_ant.zip", "ppo_ant_vecnorm.pkl"),
        ("ppo_ant.zip", "vec_normalize_ppo_ant.pkl"),
        ("Ant-v4.zip", "Ant-v4/vecnormalize.pkl"),
    ],
)
def test_statistics_are_found_beside_the_zip_and_stay_frozen(model, name, statistics, tmp_path):
    path = saved(model, tmp_path, name, statistics)
    policy = build(path, ENV)
    decide(policy, 100 * observations())
    assert_acts_like(policy, model)
    assert load(path).side_files == (tmp_path / statistics,)
    assert not policy.warnings


def test_missing_statistics_are_refused_until_the_user_opts_out(model, tmp_path):
    path = saved(model, tmp_path)
    assert "policy.normalizer" in load(path).unknown
    with pytest.raises(InputError, match="vecnormalize.pkl"):
        build(path, ENV)
    policy = build(path, ENV, normalizer="none")
    assert policy.normalizer is None
    assert "not the score" in policy.warnings[0]


def test_statistics_under_another_name_are_offered_but_not_guessed(model, tmp_path):
    path = saved(model, tmp_path, statistics="final_vecnormalize.pkl")
    with pytest.raises(InputError) as refusal:
        build(path, ENV)
    assert refusal.value.retry_with == (f"policy.normalizer=<{tmp_path / 'final_vecnormalize.pkl'}|none>",)
    assert_acts_like(build(path, ENV, normalizer=str(tmp_path / "final_vecnormalize.pkl")), model)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_each_step_has_its_own_statistics_and_no_others(algorithm, tmp_path):
    model = make_model(algorithm, env=VecNormalize(DummyVecEnv([Noise])))
    model.learn(16, CheckpointCallback(8, str(tmp_path), save_vecnormalize=True))
    model.get_env().save(tmp_path / "vecnormalize.pkl")
    for step in (8, 16):
        own = tmp_path / f"rl_model_vecnormalize_{step}_steps.pkl"
        checkpoint = load(tmp_path / f"rl_model_{step}_steps.zip")
        assert (checkpoint.side_files, checkpoint.step) == ((own,), step)
    own.unlink()
    with pytest.raises(InputError, match=own.name):
        build(tmp_path / "rl_model_16_steps.zip")


def test_checkpoints_that_share_statistics_are_warned(model, tmp_path):
    saved(model, tmp_path, "Ant-v4.zip", "Ant-v4/vecnormalize.pkl")
    (tmp_path / "Ant-v4/args.yml").write_text("env: Ant-v4")
    (tmp_path / "Ant-v4/config.yml").write_text("normalize: true")
    assert "2 checkpoints share" in build(saved(model, tmp_path, "best_model.zip"), ENV).warnings[0]


def test_another_models_statistics_are_not_applied(model, tmp_path):
    saved(model, tmp_path, statistics="vecnormalize.pkl")
    plain = make_model(env=ENV).learn(8)
    policy = build(saved(plain, tmp_path, "plain.zip"), ENV)
    assert_acts_like(policy, plain)
    assert "was not applied" in policy.warnings[0]


def test_an_off_policy_zip_is_assumed_unnormalised_unless_its_config_says_otherwise(tmp_path):
    path = saved(make_model(DQN).learn(4), tmp_path)
    assert build(path).assumptions[0].startswith("unnormalised observations")
    (tmp_path / "config.yml").write_text("normalize: \"{'norm_obs': False, 'norm_reward': True}\"")
    assert build(path).normalizer is None
    (tmp_path / "config.yml").write_text("normalize: dict(norm_obs=True, norm_reward=False)")
    with pytest.raises(InputError, match="vecnormalize.pkl"):
        build(path)


@pytest.mark.parametrize(
    "space, arguments",
    [
        (VECTOR, {"norm_obs": False}),
        (spaces.Box(0, 255, (6, 5, 3), np.uint8), {}),
        (
            spaces.Dict(
                moving=VECTOR, constant=spaces.Box(np.float32([2, -1]), np.float32([2, 1])), mode=spaces.Discrete(3)
            ),
            {"norm_obs_keys": ["moving", "constant"]},
        ),
    ],
)
def test_vecnormalizes_own_options_are_followed(space, arguments, tmp_path):
    model = normalized_model(Noise(copy.deepcopy(space), TORQUES), **arguments)
    assert_acts_like(build(saved(model, tmp_path, statistics="vecnormalize.pkl"), Noise(space, TORQUES)), model)


@pytest.mark.parametrize("normalized_first", [True, False])
@pytest.mark.parametrize("space", [VECTOR, spaces.Dict(a=VECTOR, b=spaces.Box(0, 1, (2,)))])
def test_a_normalised_frame_stack_matches_from_the_first_step(space, normalized_first, tmp_path):
    theirs = DummyVecEnv([lambda: Noise(copy.deepcopy(space), TORQUES)])
    theirs = VecFrameStack(VecNormalize(theirs), 3) if normalized_first else VecNormalize(VecFrameStack(theirs, 3))
    model = make_model(PPO, "MlpPolicy" if space is VECTOR else "MultiInputPolicy", theirs).learn(16)
    model.get_vec_normalize_env().training = False
    ours = FrameStack(Noise(space, TORQUES), 3)
    policy = build(saved(model, tmp_path, statistics="vecnormalize.pkl"), ours)
    theirs.seed(5)
    their_view, our_view, memory = theirs.reset(), ours.reset(seed=5)[0], None
    for _ in range(5):
        action, memory, _, _ = decide(policy, map_tree(lambda part: part[None], our_view), memory)
        np.testing.assert_allclose(action, model.predict(their_view, deterministic=True)[0], atol=2e-5)
        their_view, our_view = theirs.step(action)[0], ours.step(action[0])[0]


@pytest.mark.parametrize("width", [1, 5])
def test_statistics_for_other_observations_are_refused(model, width, tmp_path):
    saved(normalized_model(Noise(spaces.Box(-1, 1, (width,)))), tmp_path, statistics="vecnormalize.pkl")
    with pytest.raises(InputError, match=rf"statistics for observations of shape \({width},\)"):
        build(saved(model, tmp_path), ENV)


def test_a_statistics_file_cannot_run_code(model, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="mkdir"):
        load(saved(model, tmp_path))
    assert not (tmp_path / "ran").exists()


def test_a_live_model_is_frozen_as_it_was_and_left_as_it_is():
    model = normalized_model(ENV)
    model.policy.train()
    before = copy.deepcopy(model.policy.state_dict()), model.get_env().obs_rms.count, torch.get_rng_state()
    checkpoint = load_checkpoint(PolicySettings(), model=model)
    policy = checkpoint.build(task_of(ENV)).prepare()
    actions = decide(policy, observations()).action
    assert model.policy.training and model.get_env().training
    assert all(parameter.requires_grad for parameter in model.policy.parameters())
    torch.testing.assert_close(
        (model.policy.state_dict(), model.get_env().obs_rms.count, torch.get_rng_state()), before, rtol=0, atol=0
    )
    assert_acts_like(policy, model)
    model.learn(16)
    np.testing.assert_array_equal(decide(checkpoint.build(task_of(ENV)).prepare(), observations()).action, actions)


def test_a_live_model_that_lost_its_vecnormalize_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="not attached"):
        load_checkpoint(PolicySettings(), model=PPO.load(saved(model, tmp_path))).build(task_of(ENV))


def test_statistics_of_any_name_beside_an_off_policy_zip_are_asked_about(model, tmp_path):
    model.get_vec_normalize_env().save(tmp_path / "stats.pkl")
    (tmp_path / "rewards.pkl").write_bytes(pickle.dumps([1.0]))
    with pytest.raises(InputError, match="cannot tell whether") as refusal:
        build(saved(make_model(DQN).learn(4), tmp_path))
    assert list(refusal.value.retry_with) == [f"policy.normalizer=<{tmp_path / 'stats.pkl'}|none>"]
