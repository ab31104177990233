import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS
from scipy import stats
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3

from tests.checkpoints.sb3.models import CHOICES, TORQUES, WIDE, Noise, build, decide, make_model, observations, saved

DRAWS = 4000
SAME = np.repeat(observations(count=1), DRAWS, axis=0)


@pytest.mark.parametrize(
    "algorithm, actions, sde, options",
    [
        (PPO, CHOICES, False, {}),
        (PPO, spaces.MultiDiscrete([2, 3]), False, {}),
        (PPO, spaces.MultiBinary(3), False, {}),
        (PPO, WIDE, False, {"log_std_init": -1}),
        (PPO, WIDE, True, {"log_std_init": 1, "use_expln": True}),
        (PPO, TORQUES, True, {"log_std_init": -1, "full_std": False, "squash_output": True}),
        (SAC, TORQUES, False, {"net_arch": [8]}),
        (SAC, TORQUES, True, {"net_arch": [8], "log_std_init": -1}),
    ],
)
def test_sampled_actions_are_distributed_as_sb3s(algorithm, actions, sde, options, tmp_path):
    env = Noise(action_space=actions)
    model = make_model(algorithm, env=env, use_sde=sde, policy_kwargs=options)
    ours = decide(build(saved(model, tmp_path), env, deterministic=False), SAME).action.reshape(DRAWS, -1)
    if sde:
        with torch.no_grad():
            model.policy.reset_noise(DRAWS)
    theirs = model.predict(SAME)[0].reshape(DRAWS, -1)
    assert len(np.unique(theirs, axis=0)) > 1
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


def test_dqn_explores_at_its_saved_rate(tmp_path):
    model = make_model(DQN)
    model.exploration_rate = 0.4
    actions = decide(build(saved(model, tmp_path), deterministic=False), SAME).action
    assert np.mean(actions != model.predict(SAME[0], deterministic=True)[0]) == pytest.approx(0.3, abs=0.025)


@pytest.mark.parametrize("algorithm, actions", [(ARS, CHOICES), (ARS, TORQUES), (TD3, TORQUES)])
def test_a_policy_without_a_distribution_never_samples(algorithm, actions, tmp_path):
    env = Noise(action_space=actions)
    model = make_model(algorithm, env=env, policy_kwargs={"net_arch": [8]})
    assert not build(saved(model, tmp_path), env, deterministic=False).samples


@pytest.mark.parametrize(
    "algorithm, arguments, redraws",
    [
        (PPO, {"sde_sample_freq": 2}, [2, 4, 6]),
        (A2C, {"n_steps": 3}, [3, 6]),
        (SAC, {"train_freq": 4}, [4]),
        (SAC, {"train_freq": (1, "episode")}, []),
    ],
)
def test_gsde_keeps_its_noise_as_long_as_training_did(algorithm, arguments, redraws, tmp_path):
    env = Noise(action_space=WIDE)
    model = make_model(algorithm, env=env, use_sde=True, policy_kwargs={"net_arch": [8]}, **arguments)
    policy = build(saved(model, tmp_path), env, deterministic=False)
    memory, actions = None, []
    for step in range(7):
        action, memory, _, _ = decide(policy, SAME[:1], memory, seed=step)
        actions.append(action)
    assert [step for step in range(1, 7) if not np.array_equal(actions[step], actions[step - 1])] == redraws
