import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import special, stats

from evalkit._util.errors import RunError
from evalkit.checkpoints.formats import native
from evalkit.settings.policy import PolicySettings
from evalkit.training.agent import EMPTY_BATCH
from evalkit.training.algorithms import Ppo, Reinforce
from evalkit.training.critics import LearnedValue, RewardToGo
from evalkit.training.moments import NOT_NORMALIZED
from evalkit.training.networks import run_episodes
from evalkit.training.trpo import Trpo
from tests.training.toys import Bandit, Corridor, Learner, Recall, Spaces

pytestmark = pytest.mark.slow

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"))
ALGOS = {
    "reinforce": (Reinforce, {"learning_rate": 0.1}),
    "ppo": (Ppo, {"learning_rate": 0.1, "steps": 1}),
    "trpo": (Trpo, {}),
}
CRITICS = {
    "reward_to_go": (RewardToGo, {"name": "reward_to_go"}),
    "learned": (LearnedValue, {"name": "learned", "learning_rate": 0.1, "steps": 1}),
    "learned_td": (LearnedValue, {"name": "learned", "learning_rate": 0.1, "steps": 1, "target": "td"}),
}
SMALL = {"network__hidden": [16], "network__gru_size": 8, "train__min_steps": 60, "critic__steps": 2}
BOX = spaces.Box(-2, 5, (2,))
MIXED = spaces.Dict(
    {"box": BOX, "bits": spaces.MultiBinary(2), "pair": spaces.Tuple([spaces.Discrete(3, start=-1), BOX])}
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("critic", CRITICS)
@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_every_agent_learns_the_bandit(network, algo, critic, device):
    bound = {"gamma": 1, "min_steps": 25, "slack_steps": 1}
    parts = {"algo": {"name": algo, **ALGOS[algo][1]}, "critic": CRITICS[critic][1], "network": network}
    learner = Learner(Bandit, **parts, train=bound, device=device)
    agent = learner.agent
    logs = learner.learn(10)

    assert (type(agent.algorithm), type(agent.critic)) == (ALGOS[algo][0], CRITICS[critic][0])
    assert ("policy/step/time" in logs[0], "policy/step_size" in logs[0]) == (algo == "ppo", algo == "trpo")
    for trained in filter(None, (agent.policy.network, agent.critic.network)):
        assert any(isinstance(layer, torch.nn.GRU) for layer in trained.modules()) == (network == "gru")
    noise = np.random.default_rng(0).random((1000, 1))
    with torch.no_grad():
        arms = agent.actor.act(np.zeros((1000, 0), np.float32), agent.actor.initial_memory(1000), noise).action
    assert arms.sum() >= 900


def test_networks_start_as_documented():
    network = Learner("cartpole", network="gru").agent.policy.network
    gru, (relu, hidden, activation, output) = network.rnn, network.after
    assert (gru.hidden_size, hidden.out_features) == (128, 128)
    assert type(relu) is type(activation) is torch.nn.ReLU
    for values, fan in ((hidden.weight, 257), (hidden.bias, 257), (output.weight, 131), (gru.weight_ih_l0, 388)):
        assert 0.9 < values.abs().max() / math.sqrt(6 / fan) <= 1
    torch.testing.assert_close(gru.weight_hh_l0.T @ gru.weight_hh_l0, torch.eye(128))
    assert not gru.bias_ih_l0.any() and not gru.bias_hh_l0.any()


@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_training_recomputes_what_the_actor_computed_step_by_step(network):
    learner = Learner("cartpole", network=network, **SMALL, train__normalize=True, train__streams=3)
    learner.learn(1)
    batch = learner.batch(1)
    experience = learner.agent.experience(batch)
    assert len(set(batch.length)) > 1
    output = run_episodes(learner.agent.policy.network, experience.features, experience.lengths)
    np.testing.assert_allclose(output.detach(), batch.output, atol=1e-5)


def test_only_the_gru_learns_to_recall():
    def final_return(network):
        settings = {"train__min_steps": 300, "train__streams": 20, "algo__learning_rate": 0.01, "critic__steps": 5}
        learner = Learner(partial(Recall, 2), network=network, **SMALL | settings)
        learner.learn(15)
        return learner.batch(15).returns().mean()

    assert final_return("gru") > 0.95
    assert final_return("mlp") < 0.7


def test_every_part_of_a_composite_action_is_learned():
    def pay(action):
        return action["box"][0] / 3 + action["bits"][1] + (action["pair"][0] == -1) - action["pair"][1][1] / 3

    algo = {"learning_rate": 0.02, "normalize_advantages": True}
    train = {"min_steps": 150, "streams": 25, "gamma": 0}
    learner = Learner(partial(Spaces, spaces.Discrete(1), MIXED, pay), algo=algo, train=train, critic="reward_to_go")
    learner.learn(8)
    actor = learner.agent.actor
    with torch.no_grad():
        noise = np.random.default_rng(0).random((500, actor.noise_size))
        action = actor.act(np.zeros(500, np.int64), {}, noise).action
    assert action["box"][:, 0].mean() > 2.5 and action["pair"][1][:, 1].mean() < 0.5
    assert action["bits"][:, 1].mean() > 0.6 and (action["pair"][0] == -1).mean() > 0.5


@pytest.mark.parametrize(
    "space",
    [
        MIXED,
        spaces.Box(0, 255, (3, 2, 2), np.uint8),
        spaces.Box(-np.inf, np.inf, ()),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 0]]),
        spaces.MultiBinary((2, 2)),
        spaces.Discrete(1),
        spaces.Tuple([]),
    ],
    ids=str,
)
@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_any_space_trains_and_the_checkpoint_acts_as_the_actor_does(space, algo):
    actions = spaces.Discrete(2) if space == spaces.Tuple([]) else space
    learner = Learner(partial(Spaces, space, actions), algo=algo, **SMALL, train__normalize=True)
    agent = learner.agent
    learner.learn(1)
    batch = learner.batch(1)
    saved = native.read(native.to_payload(agent.contents(0)), PolicySettings()).build(agent.task).prepare()
    with torch.no_grad():
        assert np.array_equal(saved.act(batch.observation, {}, batch.noise).output, batch.output)
    assert (NOT_NORMALIZED in agent.notices) == (space is MIXED)


def test_the_normaliser_has_the_moments_of_every_batch_so_far():
    learner = Learner("pendulum", **SMALL, train__normalize=True)
    batches = []
    for number in range(3):
        batches.append(learner.batch(number))
        learner.agent.update(batches[-1])
    seen = np.concatenate([batch.observation for batch in batches]).astype(float)
    normalizer = learner.agent.contents(0).normalizer
    np.testing.assert_allclose(normalizer.mean, seen.mean(0))
    np.testing.assert_allclose(normalizer.scale, np.sqrt(seen.var(0) + 1e-8))


def test_on_the_cpu_one_actor_shares_the_live_weights_until_an_update():
    learner = Learner("cartpole", **SMALL)
    agent, actor = learner.agent, learner.agent.actor
    assert agent.actor is actor
    live = [weight.data_ptr() for weight in agent.policy.network.parameters()]
    assert [weight.data_ptr() for weight in actor.network.buffers()] == live
    learner.learn(1)
    assert agent.actor is not actor


def test_an_empty_batch_is_skipped_with_a_notice():
    learner = Learner(Corridor, train__min_steps=0)
    before = learner.weights()
    assert learner.learn(1) == [{}]
    assert torch.equal(learner.weights(), before)
    assert learner.agent.notices == {EMPTY_BATCH: 1}


@pytest.mark.parametrize(
    ("algo", "names"),
    [
        ("reinforce", ""),
        ("ppo", "step/time step/loss_improvement"),
        ("trpo", "step_size loss_initial loss_final constraint_val_final num_backtracks step_scale"),
    ],
)
def test_an_update_logs_its_timings_and_losses(algo, names):
    learner = Learner("cartpole", algo=algo, **SMALL)
    logits = learner.batch().output
    (logs,) = learner.learn(1)
    assert set(logs) == {
        "adv_est_time",
        *(f"policy/{name}" for name in ("update_time", "entropy", *names.split())),
        *(f"critic/{name}" for name in ("update_time", "loss", "step/time", "step/loss_improvement")),
    }
    assert logs["policy/entropy"] == pytest.approx(stats.entropy(special.softmax(logits, 1), axis=1).mean(), 1e-5)
    assert logs["critic/step/loss_improvement"] > 0


@pytest.mark.parametrize("algo", ALGOS)
def test_a_loss_that_is_not_finite_is_an_error(algo):
    learner = Learner(partial(Corridor, reward=1e300), algo=algo, **SMALL)
    with pytest.raises(RunError, match="diverged: the policy's loss"):
        learner.learn(1)
