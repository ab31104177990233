import numpy as np
import pytest
import torch
from scipy import special, stats
from tensordict import TensorDict
from tensordict.nn import ProbabilisticTensorDictModule, ProbabilisticTensorDictSequential, TensorDictModule
from torchrl.objectives import ClipPPOLoss

from evalkit.training.trpo import NO_STEP, conjugate_gradient
from tests.training.toys import Corridor, Learner

SMALL = {"network__hidden": [16], "network__gru_size": 8, "train__min_steps": 100, "critic": "reward_to_go"}


def outputs(learner, experience):
    """The logits, or the means and spreads, in NumPy."""
    with torch.no_grad():
        (part,) = learner.agent.policy(experience.features, experience.lengths).parts
    return [value.double().numpy() for value in ((part.logits,) if hasattr(part, "logits") else (part.loc, part.scale))]


def mean_kl(old, new):
    if len(old) == 1:
        return stats.entropy(special.softmax(old[0], 1), special.softmax(new[0], 1), axis=1).mean()
    return (np.log(new[1] / old[1]) + (old[1] ** 2 + (old[0] - new[0]) ** 2) / (2 * new[1] ** 2) - 0.5).sum(1).mean()


def test_the_ppo_loss_is_torchrls_clipped_surrogate():
    learner = Learner("cartpole", **SMALL)
    experience, policy = learner.experience(), learner.agent.policy
    (action,) = experience.draws
    advantage, shift = torch.randn(2, len(action), generator=torch.Generator().manual_seed(0))
    old_log_prob = policy(experience.features, experience.lengths).log_prob(experience.draws).detach() + 0.3 * shift
    actor = ProbabilisticTensorDictSequential(
        TensorDictModule(policy.network, ["observation"], ["logits"]),
        ProbabilisticTensorDictModule(
            ["logits"], ["action"], distribution_class=torch.distributions.Categorical, return_log_prob=True
        ),
    )
    critic = TensorDictModule(torch.nn.Linear(4, 1), ["observation"], ["state_value"])
    columns = {"observation": experience.features, "action": action, "action_log_prob": old_log_prob}
    batch = TensorDict(columns | dict.fromkeys(("advantage", "value_target"), advantage[:, None]), [len(action)])
    expected = ClipPPOLoss(actor, critic, clip_epsilon=0.2)(batch)
    assert expected["clip_fraction"] > 0.2
    torch.testing.assert_close(
        learner.agent.algorithm.loss(experience, advantage, old_log_prob), expected["loss_objective"]
    )


def test_box_draws_are_unsquashed_and_have_scipys_log_density():
    learner = Learner("pendulum", **SMALL)
    learner.agent.policy.log_std.data.fill_(0.5)
    batch = learner.batch()
    experience = learner.agent.experience(batch)
    density = stats.norm(batch.output, np.exp(0.5))
    np.testing.assert_allclose(experience.draws[0], density.ppf(batch.noise), atol=1e-5)
    log_prob = learner.agent.policy(experience.features, experience.lengths).log_prob(experience.draws)
    np.testing.assert_allclose(log_prob.detach(), density.logpdf(experience.draws[0])[:, 0], atol=1e-4)


@pytest.mark.parametrize(("algo", "steps"), [("reinforce", 1), ("ppo", 10)])
def test_adam_takes_the_documented_number_of_steps(algo, steps):
    learner = Learner("cartpole", algo=algo, network__hidden=[4], train__min_steps=20)
    learner.learn(1)
    for optimizer, expected in ((learner.agent.algorithm.optimizer, steps), (learner.agent.critic.optimizer, 80)):
        assert {int(state["step"]) for state in optimizer.state.values()} == {expected}
        assert [optimizer.defaults[name] for name in ("lr", "betas", "weight_decay")] == [0.001, (0.9, 0.999), 0]


def test_conjugate_gradient_solves_a_linear_system():
    random = np.random.default_rng(0)
    root, target = random.normal(size=(6, 6)), random.normal(size=6)
    matrix = root @ root.T + np.eye(6)
    solution = conjugate_gradient(torch.tensor(matrix).matmul, torch.tensor(target), 10)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, target), atol=1e-6)


@pytest.mark.parametrize("network", ["mlp", "gru"])
@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
def test_trpo_steps_lower_the_loss_within_the_kl_bound(env, network):
    learner = Learner(env, algo="trpo", network=network, **SMALL, train__streams=10, train__slack_steps=0)
    divergences = []
    for number in range(6):
        batch = learner.batch(number)
        experience = learner.agent.experience(batch)
        old = outputs(learner, experience)
        logs = learner.agent.update(batch)
        divergences.append(mean_kl(old, outputs(learner, experience)))
        assert logs["policy/loss_final"] < logs["policy/loss_initial"]
        assert logs["policy/constraint_val_final"] == pytest.approx(divergences[-1], abs=1e-6)
        assert logs["policy/step_scale"] == 0.8 ** logs["policy/num_backtracks"]
    assert 0.005 < max(divergences) <= 0.01 + 1e-6


def test_trpo_restores_the_weights_and_warns_when_no_step_helps():
    learner = Learner(lambda: Corridor(reward=0.0), algo="trpo", **SMALL)
    before = learner.weights()
    (logs,) = learner.learn(1)
    assert torch.equal(learner.weights(), before)
    assert learner.agent.notices == {NO_STEP: 1} and "policy/step_scale" not in logs


@pytest.mark.parametrize("accept", [False, True])
def test_trpo_keeps_a_step_beyond_the_bound_only_if_told_to(accept, monkeypatch):
    learner = Learner("cartpole", algo={"name": "trpo", "tries": 1, "accept_violation": accept}, **SMALL)
    trpo, before = learner.agent.algorithm, learner.weights()
    full_step = trpo._full_step
    monkeypatch.setattr(trpo, "_full_step", lambda *terms: (lambda x, size: (x, 2 * size))(*full_step(*terms)))
    (logs,) = learner.learn(1)
    assert logs["policy/constraint_val_final"] > 0.01 and logs["policy/loss_final"] < logs["policy/loss_initial"]
    assert torch.equal(learner.weights(), before) != accept
