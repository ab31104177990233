import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, strategies as st
from scipy import stats
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.envs import InitTracker
from torchrl.modules import GRUModule, ProbabilisticActor, QValueActor, TanhNormal

import evalkit
from evalkit.envs.opening import open_env
from evalkit.policies.network.heads import Bernoulli, Categorical, EpsilonGreedy, Gaussian, usual_head
from evalkit.policies.network.normalizers import Standardize
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.policies.network.recurrent import Recurrent, RecurrentNetwork
from evalkit.policies.random import random_policy
from evalkit.policies.task import Task
from evalkit.settings.env import EnvSettings
from tests.toys import Counting, PaysItsAction, mlp

BOX = spaces.Box(np.float32([0, -2]), np.float32([4, 2]))
NOISE = torch.tensor((np.arange(10_000) + 0.5) / 10_000)[:, None]


def box_task(inputs, outputs):
    return Task("Test-v0", spaces.Box(-5, 5, (inputs,)), spaces.Box(-np.inf, np.inf, (outputs,)))


@given(sizes=st.lists(st.integers(1, 70), min_size=3, max_size=4), activation=st.sampled_from(["Tanh", "ReLU", "ELU"]))
@torch.no_grad()
def test_an_observation_gets_the_same_action_alone_or_in_any_batch_and_the_networks_own(sizes, activation):
    network, task = mlp(*sizes, activation=activation), box_task(sizes[0], sizes[-1])
    normalizer = Standardize(np.full(sizes[0], 0.5), np.full(sizes[0], 2.0))
    policy = NetworkPolicy(task, network, usual_head(task.action_space, "none"), normalizer=normalizer).prepare()
    observations = np.random.default_rng(0).normal(size=(1100, sizes[0])).astype(np.float32)
    together = policy.act(observations, {}).action
    for rows in (slice(0, 1), slice(7, 8), slice(3, 35), slice(100, 401)):
        assert np.array_equal(policy.act(observations[rows], {}).action, together[rows])
    np.testing.assert_allclose(together, network((torch.tensor(observations) - 0.5) / 2), atol=1e-5, rtol=0)


def test_a_sixty_forty_policy_is_greedy_or_sampled_as_asked():
    network = mlp(2, 2)
    nn.init.zeros_(network[0].weight)
    network[0].bias.data = torch.tensor([0.4, 0.6]).log()
    greedy, sampled, again = (
        evalkit.evaluate(network, lambda: PaysItsAction((100,)), episodes=40, deterministic=mode)
        for mode in (True, False, False)
    )
    assert (greedy.episodes.returns == 100).all()
    assert sampled.summary["return"]["mean"] == pytest.approx(60, abs=2.5)
    assert sampled.episodes == again.episodes


def test_heads_sample_their_distributions():
    def shares(head, output, mask=None):
        actions = head(torch.tensor([output]).expand(len(NOISE), -1), NOISE, mask)
        return (actions.flatten().long().bincount(minlength=len(output)) / len(NOISE)).tolist()

    three, logits = spaces.Discrete(3), np.log([0.2, 0.3, 0.5]).tolist()
    assert shares(Categorical(three), logits) == pytest.approx([0.2, 0.3, 0.5], abs=1e-3)
    assert shares(Categorical(three), logits, torch.tensor([[True, True, False]])) == pytest.approx(
        [0.4, 0.6, 0], abs=1e-3
    )
    assert shares(EpsilonGreedy(three, 0.3), logits) == pytest.approx([0.1, 0.1, 0.8], abs=1e-3)
    assert shares(Bernoulli(spaces.MultiBinary(1)), [float(np.log(3))]) == pytest.approx([0.25, 0.75], abs=1e-3)
    gaussian = Gaussian(spaces.Box(-np.inf, np.inf, (1,)), "none", torch.tensor([2.0]).log())
    assert (
        stats.kstest(gaussian(torch.ones(len(NOISE), 1), NOISE, None).detach()[:, 0], "norm", (1, 2)).statistic < 1e-3
    )


@pytest.mark.parametrize(
    ("squash", "expected"),
    [
        ("none", [-3, 0.5]),
        ("clip", [0, 0.5]),
        ("clip_scale", [0, 1]),
        ("tanh", [2 + 2 * np.tanh(-3), 2 * np.tanh(0.5)]),
    ],
)
def test_squashes(squash, expected):
    assert Gaussian(BOX, squash)(torch.tensor([[-3, 0.5]]), None, None)[0].tolist() == pytest.approx(expected, abs=1e-6)


class StepCounter(Recurrent):
    """Takes action 1 from its third step on."""

    def initial_memory(self):
        return torch.zeros(1)

    def forward(self, inputs, memory):
        return torch.cat([1.5 - memory, memory - 1.5], 1), memory + 1


@pytest.mark.parametrize("num_envs", [1, 2, 5])
def test_memory_is_kept_for_each_slot_and_cleared_at_its_reset(num_envs):
    task = Task("Counting", Counting.observation_space, Counting.action_space)
    policy = NetworkPolicy(task, StepCounter(), usual_head(task.action_space))
    episodes = evalkit.evaluate(policy, lambda: PaysItsAction((4, 6, 1)), episodes=5, num_envs=num_envs).episodes
    assert episodes.returns.tolist() == [2, 4, 0, 2, 4]


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@torch.no_grad()
def test_a_recurrent_network_steps_as_torch_runs_the_sequence(kind):
    rnn, task = kind(3, 5, num_layers=2), box_task(3, 5)
    sequence = torch.randn(6, 4, 3)
    policy = NetworkPolicy(
        task, RecurrentNetwork(nn.Identity(), rnn, nn.Identity()), usual_head(task.action_space)
    ).prepare()
    memory = policy.initial_memory(4)
    for observation, expected in zip(sequence, rnn(sequence)[0], strict=True):
        action, memory, _, _ = policy.act(observation, memory)
        torch.testing.assert_close(action, expected)


def test_a_policy_and_an_env_work_in_torchrls_own_rollout():
    backend = open_env(EnvSettings(), lambda: Counting((4,)))
    task = Task("Counting", backend.observation_space, backend.action_space)
    policy = NetworkPolicy(task, StepCounter(), usual_head(task.action_space)).prepare()
    env = backend.batch(2).append_transform(InitTracker()).append_transform(policy.make_tensordict_primer())
    rollout = env.rollout(8, policy, break_when_any_done=False)
    assert rollout["action"].tolist() == [[0, 0, 1, 1, 0, 0, 1, 1]] * 2


def noisy_actor():
    network = nn.Sequential(mlp(3, 8), nn.Dropout(0.5), mlp(8, 2), NormalParamExtractor()).train()
    module = TensorDictModule(network, ["observation"], ["loc", "scale"])
    bounds = {"low": -2.0, "high": 2.0}
    return network, ProbabilisticActor(
        module, ["loc", "scale"], distribution_class=TanhNormal, distribution_kwargs=bounds
    )


def test_a_torchrl_actor_with_dropout_acts_on_the_scaled_tanh_of_its_location():
    network, actor = noisy_actor()
    settings = {"episodes": 3, "env__max_steps": 10}
    actual = evalkit.evaluate(actor, "pendulum", **settings)
    network.eval()
    expected = evalkit.evaluate(lambda o: 2 * network(torch.tensor(o))[0].tanh().detach(), "pendulum", **settings)
    np.testing.assert_allclose(actual.episodes.returns, expected.episodes.returns, rtol=1e-5)


def test_a_torchrl_actors_own_sampling_is_seeded_by_the_episode():
    settings = {"episodes": 3, "env__max_steps": 10}
    greedy = evalkit.evaluate(noisy_actor()[1], "pendulum", **settings)
    alone, together = (
        evalkit.evaluate(noisy_actor()[1], "pendulum", **settings, deterministic=False, num_envs=n) for n in (1, 3)
    )
    assert alone.episodes == together.episodes != greedy.episodes


def test_torchrl_q_actors_and_recurrent_actors_plug_in():
    from torchrl.data import OneHot

    network = mlp(4, 8, 2, seed=1)
    expected = evalkit.evaluate(network, "cartpole", episodes=5).episodes
    assert evalkit.evaluate(QValueActor(network, spec=OneHot(2)), "cartpole", episodes=5).episodes == expected
    gru = GRUModule(3, 1, in_key="observation", out_key="features")
    actor = TensorDictSequential(gru, TensorDictModule(nn.Identity(), ["features"], ["action"]))
    ours = RecurrentNetwork(nn.Identity(), gru.gru, nn.Identity())
    task = Task("Pendulum-v1", spaces.Box(-8, 8, (3,)), spaces.Box(-2, 2, (1,)))
    settings = {"episodes": 3, "num_envs": 2, "env__max_steps": 10}
    results = [
        evalkit.evaluate(p, "pendulum", **settings)
        for p in (actor, NetworkPolicy(task, ours, usual_head(task.action_space)))
    ]
    np.testing.assert_allclose(*(result.episodes.returns for result in results), rtol=1e-6)


class Samples(nn.Module):
    def forward(self, observation):
        return torch.rand(len(observation), 2)


def test_a_policy_that_samples_by_itself_is_reported():
    seeded = evalkit.evaluate(Samples(), "cartpole", episodes=2)
    assert any("draws random numbers itself" in warning for warning in seeded.warnings)
    unseeded = evalkit.evaluate(lambda observation: np.random.default_rng().integers(2), "cartpole", episodes=2)
    assert any("cannot seed" in warning for warning in unseeded.warnings)


def test_sampling_a_policy_without_a_distribution_is_reported():
    result = evalkit.evaluate(mlp(3, 1), "pendulum", episodes=1, deterministic=False)
    assert any("no distribution" in warning for warning in result.warnings)


def test_a_functions_action_is_squashed_if_asked():
    settings = {"episodes": 1, "env__max_steps": 5}
    raw, clipped = (
        evalkit.evaluate(lambda _: [5.0], "mountaincar_continuous", **settings, policy__squash=squash)
        for squash in (None, "clip")
    )
    assert (raw.episodes.returns[0], clipped.episodes.returns[0]) == pytest.approx((-12.5, -0.5))


class ScalesByItsBatch(nn.Linear):
    """Written for one observation at a time. In a batch, its rows may come in any order."""

    def forward(self, x):
        return super().forward(x / x.abs().max())


@pytest.mark.parametrize("most_rows", [5, 40, 2048])
def test_a_network_that_mixes_rows_takes_each_alone_however_short_the_run(most_rows):
    task = box_task(4, 1)
    policy = NetworkPolicy(task, ScalesByItsBatch(4, 1), usual_head(task.action_space), is_user_module=True)
    assert policy.prepare(most_rows=most_rows).batch_sizes == (1,)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64, np.bool_])
def test_a_short_batch_of_any_type_is_padded(dtype):
    task = Task("Test-v0", spaces.Box(0, 1, (), dtype), spaces.Discrete(2))
    assert random_policy(task).prepare().act(np.ones(3, dtype), {}, np.full((3, 1), 0.9)).action.tolist() == [1] * 3
