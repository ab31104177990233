from functools import partial, reduce

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from torch import nn

import evalkit
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.population.architectures import ROUNDING_VARIES
from tests.evaluators.population.toys import seeded

SHORT_PENDULUM = {"id": "Pendulum-v1", "max_steps": 20}


class Skip(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.inner, self.outer = gain, nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x):
        return self.gain * self.outer(x + self.inner(x).tanh())


class ReadsWeights(Skip):
    def forward(self, x):
        return self.outer(x @ self.inner.weight)


class Tied(Skip):
    def __init__(self):
        super().__init__()
        self.again = self.inner

    def forward(self, x):
        return self.outer(self.again(self.inner(x).tanh()))


class BareMatrices(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.ParameterList(torch.randn(shape) / 7 for shape in ((3, 51), (51, 33), (33, 1)))

    def forward(self, x):
        return reduce(lambda values, matrix: (values @ matrix).tanh(), self.matrices, x)


STACKED = {
    "mlp": lambda: nn.Sequential(nn.Linear(3, 33), nn.Tanh(), nn.Linear(33, 17, False), nn.SiLU(), nn.Linear(17, 1)),
    "layer norm": lambda: nn.Sequential(nn.Linear(3, 9), nn.LayerNorm(9), nn.Linear(9, 1)),
    "rnn": lambda: nn.Sequential(nn.RNN(3, 50), nn.Linear(50, 1)),
    "gru": lambda: nn.Sequential(nn.Linear(3, 5), nn.GRU(5, 21, 2, batch_first=True), nn.Linear(21, 1)),
    "lstm": lambda: nn.Sequential(nn.LSTM(3, 21, 2, bias=False), nn.Linear(21, 1)),
    "own class": Skip,
    "tied": Tied,
}


@torch.no_grad()
def plain_return(agent, env_id, seed, most):
    """One episode, by Gymnasium and torch alone."""
    env, total, state = gymnasium.make(env_id, max_episode_steps=most), 0.0, None
    observation, ended = env.reset(seed=seed)[0], False
    while not ended:
        x = torch.from_numpy(observation)[None]
        for layer in agent if isinstance(agent, nn.Sequential) else [agent]:
            x, state = layer(x, state) if isinstance(layer, nn.RNNBase) else (layer(x), state)
        action = x[0].numpy() if env.action_space.shape else int(x.argmax())
        observation, reward, *flags, _ = env.step(action)
        total, ended = total + reward, any(flags)
    return total


def vectors(agents):
    return torch.stack([nn.utils.parameters_to_vector(agent.parameters()) for agent in agents])


@pytest.fixture
def decisions(monkeypatch):
    """The number of rows in each call of a policy."""
    rows, act = [], NetworkPolicy.act
    monkeypatch.setattr(
        NetworkPolicy, "act", lambda self, seen, *rest: rows.append(len(seen)) or act(self, seen, *rest)
    )
    return rows


@pytest.mark.parametrize("name", STACKED)
def test_one_architecture_is_one_batch_that_scores_as_a_plain_loop_does(name, decisions):
    agents, population = seeded(STACKED[name], 70), evalkit.Population(SHORT_PENDULUM)
    scored = population.evaluate(agents, 1)
    assert decisions[-20:] == [70] * 20 and not scored.warnings
    expected = [plain_return(agent, "Pendulum-v1", 1, 20) for agent in agents[::23]]
    assert scored.fitness[::23] == pytest.approx(expected, rel=1e-5)
    assert len(set(scored.fitness)) == 70
    assert population.evaluate(agents[0], 1, weights=vectors(agents)).fitness.tolist() == scored.fitness.tolist()
    for few in ([69], [40, 3, 66, 5, 1]):
        assert population.evaluate([agents[i] for i in few], 1).fitness.tolist() == scored.fitness[few].tolist()


def test_fitness_that_may_depend_on_the_position_comes_with_a_warning(decisions):
    agents, population = seeded(BareMatrices, 40), evalkit.Population(SHORT_PENDULUM)
    scored, shifted = population.evaluate(agents, 1), population.evaluate(agents[1:], 1)
    assert decisions[-20:] == [39] * 20
    assert scored.fitness[-1] == pytest.approx(plain_return(agents[-1], "Pendulum-v1", 1, 20), rel=1e-4)
    assert scored.warnings == [ROUNDING_VARIES] or shifted.fitness.tolist() == scored.fitness[1:].tolist()


def test_agents_of_different_architectures_play_in_one_population():
    def large():
        return nn.Sequential(nn.Linear(3, 320), nn.Linear(320, 320), nn.Linear(320, 1))

    makers = [STACKED["rnn"], Skip, ReadsWeights, partial(Skip, gain=-3.0), large]
    agents = [agent for group in zip(*(seeded(make, 2) for make in makers), strict=True) for agent in group]
    scored = evalkit.Population(SHORT_PENDULUM).evaluate([*agents, lambda observation: [0.0]], 1)
    still = nn.Sequential(nn.Linear(3, 1), nn.Threshold(np.inf, 0))
    expected = [plain_return(agent, "Pendulum-v1", 1, 20) for agent in [*agents, still]]
    assert scored.fitness == pytest.approx(expected, rel=1e-5)


def test_stable_baselines3_checkpoints_are_one_batch_and_act_as_it_does(tmp_path, decisions):
    ppo = pytest.importorskip("stable_baselines3").PPO
    models = [ppo("MlpPolicy", "Pendulum-v1", seed=seed, device="cpu") for seed in range(3)]
    for seed, model in enumerate(models):
        nn.init.constant_(model.policy.log_std, seed)
        nn.init.normal_(model.policy.action_net.weight)
        model.save(tmp_path / f"{seed}.zip")
    population = evalkit.Population(SHORT_PENDULUM)
    fitness = population.evaluate(sorted(tmp_path.iterdir()), 1).fitness
    assert decisions[-20:] == [3] * 20
    agents = [lambda observation, model=model: model.predict(observation, deterministic=True)[0] for model in models]
    assert fitness == pytest.approx(population.evaluate(agents, 1).fitness, rel=1e-5)


def test_weights_work_for_a_network_that_cannot_be_stacked():
    agents = seeded(ReadsWeights, 3)
    scored = evalkit.Population(SHORT_PENDULUM).evaluate(
        agents[0], 1, weights=vectors(agents).double().detach().numpy()
    )
    assert scored.fitness == pytest.approx([plain_return(agent, "Pendulum-v1", 1, 20) for agent in agents], rel=1e-5)


def test_agents_that_play_on_keep_their_weights_as_others_finish():
    agents = seeded(lambda: nn.Linear(4, 2, bias=False), 150)
    scored = evalkit.Population({"id": "CartPole-v1", "max_steps": 60}).evaluate(agents, 3)
    assert scored.fitness.tolist() == [plain_return(agent, "CartPole-v1", 3, 60) for agent in agents]
    assert 0 < (scored.fitness == 60).sum() < 64


def test_weights_that_change_between_generations_are_read_again():
    (agent,), population = seeded(Skip, 1), evalkit.Population(SHORT_PENDULUM)
    population.evaluate([agent], 1)
    nn.init.constant_(agent.outer.bias, 1.5)
    assert population.evaluate([agent], 2).fitness[0] == pytest.approx(plain_return(agent, "Pendulum-v1", 2, 20))


@pytest.fixture(scope="module")
def crowd():
    makers = lambda: nn.Sequential(nn.RNN(4, 50), nn.Linear(50, 2)), lambda: nn.Linear(4, 2)
    agents = dict(enumerate(agent for make in makers for agent in seeded(make, 70)))
    population = evalkit.Population("cartpole", eval_num_steps=40, deterministic=False, standardize=True)
    return agents, population, population.evaluate(agents, 1).fitness


@given(names=st.lists(st.integers(0, 139), min_size=1, max_size=100, unique=True))
def test_sampled_fitness_depends_on_the_name_and_not_on_the_company(crowd, names):
    agents, population, fitness = crowd
    assert population.evaluate({name: agents[name] for name in names}, 1).fitness.tolist() == fitness[names].tolist()


def test_sampling_differs_by_agent_generation_and_run_seed():
    def fitness(seed, generation):
        env = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}  # every seed starts it alike
        return evalkit.Population(env, seed=seed).evaluate(["random"] * 12, generation).steps.tolist()

    first = fitness(0, 1)
    assert len(set(first)) > 3
    assert fitness(0, 2) != first == fitness(0, 1) != fitness(1, 1)
