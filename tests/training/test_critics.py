import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torchrl.objectives.value.functional import generalized_advantage_estimate

from evalkit.settings.train import LearnedSettings
from evalkit.training.critics import LearnedValue, RewardToGo, gae
from evalkit.training.experience import Experience
from tests.training.toys import Corridor, Learner


def identity():
    layer = torch.nn.Linear(1, 1)
    layer.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    return layer


def by_hand():
    """Two steps each that terminate, are truncated and are cut. An observation is its own value."""
    return Experience(
        features=torch.tensor([1.0, 2, 3, 4, 5, 6])[:, None],
        draws=(),
        reward=torch.tensor([1.0, 0, 2, 1, 0, 3]),
        lengths=torch.tensor([2, 2, 2]),
        terminated=torch.tensor([True, False, False]),
        final_features=torch.tensor([100.0, 8, 10])[:, None],
    )


def test_gae_matches_a_hand_calculation():
    # With gamma = 1/2 the TD errors are 1, -2 | 1, 1 | -2, 2, and gamma * lambda = 1/4.
    critic = LearnedValue(LearnedSettings(gae_lambda=0.5), 0.5, identity())
    assert critic.advantages(by_hand()).tolist() == pytest.approx([0.5, -2, 1.25, 1, -1.5, 2])


@pytest.mark.parametrize(("target", "expected"), [("reward_to_go", [1, 0, 4.5, 5, 4, 8]), ("td", [2, 0, 4, 5, 3, 8])])
def test_value_targets_bootstrap_unless_the_episode_terminated(target, expected):
    assert LearnedValue(LearnedSettings(target=target), 0.5, identity()).targets(by_hand()).tolist() == expected


def test_reward_to_go_has_no_baseline_and_no_bootstrap():
    assert RewardToGo(0.5).advantages(by_hand()).tolist() == [1, 0, 2.5, 1, 1.5, 3]


def test_only_the_learned_critic_caps_the_discount():
    assert Learner(Corridor, train__gamma=1).agent.critic.gamma == 0.99
    assert Learner(Corridor, train__gamma=1, critic="reward_to_go").agent.critic.gamma == 1


@pytest.mark.parametrize(
    ("env", "train", "expected"),
    [
        ({}, {"min_steps": 2}, [1.5, 1]),
        ({"kwargs": {"truncates": True}}, {"min_steps": 2}, [2, 2]),
        ({"kwargs": {"length": 9}, "max_steps": 2}, {"min_steps": 2}, [2, 2]),
        ({"kwargs": {"length": 9}}, {"min_steps": 1, "slack_steps": 1}, [2, 2]),
    ],
    ids=["terminated", "truncated", "capped", "cut"],
)
def test_a_gathered_batch_bootstraps_from_the_true_final_observation(env, train, expected):
    settings = {f"env__{name}": value for name, value in env.items()}
    experience = Learner(lambda length=2, truncates=False: Corridor(length, truncates), train=train, **settings)
    assert LearnedValue(LearnedSettings(), 0.5, identity()).targets(experience.experience()).tolist() == expected


def test_a_recurrent_critic_reads_the_final_observation_with_its_episodes_memory():
    learner = Learner(lambda: Corridor(3, truncates=True), network="gru", train__min_steps=6, critic__target="td")
    critic, memory = learner.agent.critic, torch.zeros(1, 128)
    expected = []
    for step in range(4):
        value, memory = critic.network(torch.tensor([[float(step)]]), memory)
        expected.append(1 + 0.99 * value.item())
    assert critic.targets(learner.experience()).tolist() == pytest.approx(expected[1:] * 2, abs=1e-5)


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1), *[st.sampled_from([0, 1e-9, 0.9, 1])] * 2)
def test_gae_agrees_with_the_step_by_step_recursion(episodes, gamma, lmbda):
    lengths, terminated = map(torch.tensor, zip(*episodes, strict=True))
    values, next_values, reward = torch.randn(3, int(lengths.sum()), generator=torch.Generator().manual_seed(0))
    done = torch.tensor([step == length - 1 for length, _ in episodes for step in range(length)])
    columns = (values, next_values, reward, done, done & terminated.repeat_interleave(lengths))
    expected = generalized_advantage_estimate(gamma, lmbda, *(column[:, None] for column in columns))[0][:, 0]
    actual = gae(Experience(None, (), reward, lengths, terminated, None), values, next_values, gamma, lmbda)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("rescale", [False, True])
def test_only_a_rescaled_critic_soon_fits_large_returns(rescale):
    critic = {"learning_rate": 0.01, "steps": 20, "rescale": rescale}
    network = {"hidden": [16], "activation": "tanh"}
    learner = Learner(lambda: Corridor(reward=1000.0), critic=critic, network=network, train__min_steps=5)
    variance = np.var([1000 * (1 - 0.99**left) / 0.01 for left in range(1, 6)])
    assert (learner.learn(3)[-1]["critic/loss"] < 0.05 * variance) == rescale
