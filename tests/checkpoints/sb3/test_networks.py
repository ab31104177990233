import sys
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.load import load_checkpoint
from evalkit.settings.policy import PolicySettings
from tests.checkpoints.sb3.models import (
    CHOICES,
    IMAGE,
    TORQUES,
    VECTOR,
    WIDE,
    Noise,
    assert_acts_like,
    build,
    decide,
    edit,
    load,
    make_model,
    observations,
    saved,
    task_of,
)

MLP, CNN, MULTI = "MlpPolicy", "CnnPolicy", "MultiInputPolicy"
UNSORTED = spaces.Dict([("z", VECTOR), ("view", IMAGE), ("mode", spaces.Discrete(3))])
SMALL = {"net_arch": [16, 9]}

CASES = {
    "ppo": (PPO, MLP, VECTOR, CHOICES, {}),
    "a2c with branches": (A2C, MLP, VECTOR, TORQUES, {"net_arch": {"pi": [8, 7, 6], "vf": [5]}}),
    "trpo without hidden layers": (TRPO, MLP, VECTOR, TORQUES, {"net_arch": []}),
    "multi-discrete": (PPO, MLP, spaces.MultiDiscrete([3, 5]), spaces.MultiDiscrete([2, 4, 3]), {}),
    "multi-binary": (PPO, MLP, spaces.MultiBinary([2, 3]), spaces.MultiBinary(5), {}),
    "discrete observation": (DQN, MLP, spaces.Discrete(9), CHOICES, {}),
    "matrices": (PPO, MLP, spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-1, 1, (2, 2)), {}),
    "actions that start below zero": (PPO, MLP, VECTOR, spaces.Discrete(4, start=-1), {}),
    "gsde": (PPO, MLP, VECTOR, TORQUES, {"use_sde": True}),
    "gsde, squashed": (PPO, MLP, VECTOR, TORQUES, {"use_sde": True, "squash_output": True}),
    **{
        activation.__name__: (PPO, MLP, VECTOR, TORQUES, {"activation_fn": activation})
        for activation in (nn.LeakyReLU, nn.PReLU, nn.Hardswish, nn.Identity)
    },
    "cnn": (PPO, CNN, IMAGE, WIDE, {}),
    "cnn, channels first": (A2C, CNN, spaces.Box(0, 255, (2, 36, 40), np.uint8), TORQUES, SMALL),
    "cnn, unshared": (
        PPO,
        CNN,
        IMAGE,
        TORQUES,
        {"share_features_extractor": False, "features_extractor_kwargs": {"features_dim": 12}},
    ),
    "cnn on floats": (PPO, CNN, spaces.Box(0, 1, (1, 36, 36)), WIDE, {"normalize_images": False}),
    "mlp on an image": (PPO, MLP, spaces.Box(0, 255, (7, 7, 3), np.uint8), TORQUES, {}),
    "dict with an image": (PPO, MULTI, UNSORTED, TORQUES, {}),
    "ars": (ARS, MLP, VECTOR, TORQUES, SMALL),
    "ars, linear": (ARS, "LinearPolicy", VECTOR, TORQUES, {}),
    "ars, linear and squashed": (ARS, "LinearPolicy", VECTOR, TORQUES, {"with_bias": True, "squash_output": True}),
    "ars, discrete": (ARS, MLP, VECTOR, CHOICES, {"with_bias": False}),
    "dqn with a dict": (DQN, MULTI, UNSORTED, CHOICES, {"activation_fn": nn.Tanh}),
    "qr-dqn": (QRDQN, MLP, VECTOR, CHOICES, {}),
    "qr-dqn, few quantiles": (QRDQN, MLP, VECTOR, CHOICES, {"n_quantiles": 3}),
    "ddpg": (DDPG, MLP, VECTOR, TORQUES, {"net_arch": {"pi": [8], "qf": [4, 4]}}),
    "td3 with a cnn": (TD3, CNN, IMAGE, TORQUES, SMALL),
    "sac": (SAC, MLP, VECTOR, TORQUES, {}),
    "sac with a shared cnn": (SAC, CNN, IMAGE, TORQUES, {**SMALL, "share_features_extractor": True}),
    "sac, gsde": (SAC, MLP, VECTOR, TORQUES, {**SMALL, "use_sde": True, "clip_mean": 0.7}),
    "tqc, gsde unclipped": (TQC, MLP, VECTOR, TORQUES, {**SMALL, "use_sde": True, "clip_mean": 0.0}),
    "crossq": (CrossQ, MLP, VECTOR, TORQUES, SMALL),
}


class OwnExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, width):
        super().__init__(observation_space, width)
        self.layers = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout())

    def forward(self, observations):
        return self.layers(observations).sin()


class OwnPolicy(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return -super()._predict(observation, deterministic)


def model_of(algorithm, policy, observation_space, action_space, options):
    env, options = Noise(observation_space, action_space), dict(options)
    sde = {"use_sde": options.pop("use_sde")} if "use_sde" in options else {}
    return make_model(algorithm, policy, env, policy_kwargs=options, **sde), env


@pytest.mark.parametrize("case", CASES)
def test_a_zip_and_the_live_model_act_as_sb3_does(case, tmp_path):
    model, env = model_of(*CASES[case])
    assert_acts_like(build(saved(model, tmp_path), env), model)
    assert_acts_like(load_checkpoint(PolicySettings(), model=model).build(task_of(env)).prepare(), model)


def test_dict_features_keep_the_models_order_of_keys(tmp_path):
    parts = [("b", VECTOR), ("a", spaces.Box(0, 1, (3,)))]
    model, _ = model_of(PPO, MULTI, spaces.Dict(parts), TORQUES, {})
    assert_acts_like(build(saved(model, tmp_path), Noise(spaces.Dict(parts[::-1]), TORQUES)), model)


def test_layers_that_old_versions_shared_come_before_the_actors(tmp_path):
    model, env = model_of(PPO, MLP, VECTOR, TORQUES, {"net_arch": [8, 6]})

    def share_the_first(weights):
        for part in ("weight", "bias"):
            weights[f"mlp_extractor.shared_net.0.{part}"] = weights[f"mlp_extractor.policy_net.0.{part}"]
            weights[f"mlp_extractor.policy_net.0.{part}"] = weights.pop(f"mlp_extractor.policy_net.2.{part}")

    old_arch = {"net_arch": [8, {"pi": [6], "vf": [6]}]}
    path = edit(saved(model, tmp_path), lambda data: data.update(policy_kwargs=old_arch), share_the_first)
    assert_acts_like(build(path, env), model)


@pytest.mark.parametrize("policy, space", [("MlpLstmPolicy", VECTOR), ("MultiInputLstmPolicy", UNSORTED)])
def test_a_recurrent_policy_carries_its_state_as_sb3_does(policy, space, tmp_path):
    model, env = model_of(RecurrentPPO, policy, space, TORQUES, {"lstm_hidden_size": 6, "n_lstm_layers": 2})
    ours, batch = build(saved(model, tmp_path), env), observations(space, 4)
    memory, state, seen = None, None, []
    for _ in range(3):
        action, memory, _, _ = decide(ours, batch, memory)
        expected, state = model.predict(batch, state, deterministic=True)
        np.testing.assert_allclose(action, expected, atol=2e-5)
        seen.append(action)
    assert not np.allclose(seen[0], seen[2], atol=1e-3)


@pytest.mark.parametrize(
    "actions, width", [(CHOICES, 4), (spaces.MultiDiscrete([2, 4]), 6), (spaces.MultiBinary(3), 6)]
)
def test_a_maskable_policy_plays_the_best_legal_action(actions, width, tmp_path):
    model, env = model_of(MaskablePPO, MLP, VECTOR, actions, {})
    policy, batch = build(saved(model, tmp_path), env), observations()
    mask = np.repeat(np.random.default_rng(0).random((32, width // 2)) < 0.5, 2, axis=1) ^ np.tile(
        [True, False], width // 2
    )
    expected, _ = model.predict(batch, action_masks=mask, deterministic=True)
    assert policy.needs_mask
    assert not np.array_equal(expected, model.predict(batch, deterministic=True)[0])
    np.testing.assert_array_equal(decide(policy, batch, mask=mask).action, expected)


@pytest.mark.parametrize(
    "options, name",
    [
        ({"features_extractor_class": OwnExtractor, "features_extractor_kwargs": {"width": 5}}, "OwnExtractor"),
        ({"activation_fn": partial(nn.LeakyReLU, 0.4)}, "LeakyReLU"),
    ],
)
def test_custom_parts_are_refused_by_name_and_run_with_trust_or_live(options, name, tmp_path):
    model, env = model_of(PPO, MLP, VECTOR, TORQUES, options)
    path = saved(model, tmp_path)
    with pytest.raises(InputError, match=name) as refusal:
        load(path)
    assert refusal.value.retry_with == ("policy.trust=true",)
    assert_acts_like(build(path, env, trust=True), model)
    random_state = torch.get_rng_state()
    live = load_checkpoint(PolicySettings(), model=model).build(task_of(env)).prepare()
    assert torch.equal(random_state, torch.get_rng_state())
    assert_acts_like(live, model)


def test_a_custom_policy_class_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"(?s)OwnPolicy.*module:factory"):
        load(saved(make_model(PPO, OwnPolicy), tmp_path))


@pytest.mark.parametrize("setting", [{"activation": "relu"}, {"squash": "tanh"}, {"key": "actor"}])
def test_a_setting_that_contradicts_the_zip_is_refused(setting, tmp_path):
    model, env = model_of(PPO, MLP, VECTOR, TORQUES, {})
    with pytest.raises(InputError, match=f"policy.{next(iter(setting))}"):
        build(saved(model, tmp_path), env, **setting)


@pytest.mark.parametrize("trust", [False, True])
def test_neither_sb3_nor_gym_is_imported(trust, tmp_path, monkeypatch):
    model, env = model_of(A2C, MLP, VECTOR, TORQUES, {"activation_fn": nn.ELU})
    path = saved(model, tmp_path)
    with monkeypatch.context() as patch:
        for name in ["gym", *(name for name in sys.modules if name.startswith(("stable_baselines3", "sb3_contrib")))]:
            patch.setitem(sys.modules, name, None)
        policy = build(path, env, trust=trust)
    assert_acts_like(policy, model)


def test_one_observation_gets_the_same_action_alone_as_in_a_batch(tmp_path):
    model, env = model_of(*CASES["dict with an image"])
    policy, batch = build(saved(model, tmp_path), env), observations(UNSORTED)
    singly = [decide(policy, {key: part[i : i + 1] for key, part in batch.items()}).action[0] for i in range(32)]
    np.testing.assert_array_equal(singly, decide(policy, batch).action)


@pytest.mark.parametrize(
    ("algorithm", "policy", "actions"),
    [(each, MLP, CHOICES) for each in (PPO, DQN, QRDQN)]
    + [(each, MLP, TORQUES) for each in (PPO, SAC, TD3, TQC)]
    + [(RecurrentPPO, "MlpLstmPolicy", TORQUES)],
)
def test_the_file_of_a_policy_s_own_save_needs_no_trust(algorithm, policy, actions, tmp_path):
    env = Noise(VECTOR, actions)
    model = make_model(algorithm, policy, env, policy_kwargs=SMALL | {"activation_fn": nn.ELU})
    model.policy.save(tmp_path / "policy.pth")
    assert_acts_like(build(tmp_path / "policy.pth", env), model)
