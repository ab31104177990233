"""How a whole model is called, and which of its outputs acts."""

import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit.policies.task import Task
from tests.checkpoints.helpers import OBSERVATIONS, VECTORS, assert_acts_like, decide, load, mlp

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Ending(nn.Module):
    def __init__(self, network, end):
        super().__init__()
        self.network, self.end = network, end

    def forward(self, observation):
        return self.end(self.network(observation))


class WithoutGradients(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, observation):
        with torch.no_grad():
            return self.network(observation)


class ChoosesOne(WithoutGradients):
    def forward(self, observation):
        return int(self.network(observation.unsqueeze(0)).argmax(1).item())


@pytest.fixture
def traced(tmp_path):
    def write(model, example=OBSERVATIONS):
        torch.jit.trace(model, example, strict=False).save(tmp_path / "traced.pt")
        return tmp_path / "traced.pt"

    return write


@pytest.mark.parametrize("end", [lambda q: q.softmax(0), lambda q: q.argmax(0), lambda q: q.argmax()])
def test_a_model_for_one_observation_gets_no_batch_axis(traced, end):
    network = mlp(5, 16, 3)
    policy = load(traced(Ending(network, end), OBSERVATIONS[0]))
    assert torch.equal(decide(policy).action, network(OBSERVATIONS).argmax(1))


def test_a_pickled_softmax_over_the_first_axis_does_not_mix_episodes(save):
    network = mlp(5, 16, 3)
    assert_acts_like(load(save(nn.Sequential(network, nn.Softmax(dim=0)))), network)


def test_an_output_named_value_is_not_taken_for_the_one_action(traced):
    network = mlp(5, 16, 2)
    path = traced(Ending(network, lambda both: {"value": both[:, :1], "action": both[:, 1:]}))
    assert_acts_like(load(path, Task("Toy-v0", VECTORS, spaces.Box(-99, 99, (1,)))), lambda x: network(x)[:, 1:])


def test_an_index_may_be_a_float(traced):
    network = mlp(5, 16, 3)
    assert_acts_like(load(traced(Ending(network, lambda q: q.argmax(-1).float()))), network)


def test_a_script_may_turn_gradients_off_without_trust(tmp_path):
    network = mlp(5, 16, 3)
    torch.jit.script(WithoutGradients(network)).save(tmp_path / "script.pt")
    assert_acts_like(load(tmp_path / "script.pt"), network)


def test_a_script_may_return_a_python_int(tmp_path):
    network = mlp(5, 16, 3)
    torch.jit.script(ChoosesOne(network)).save(tmp_path / "script.pt")
    assert_acts_like(load(tmp_path / "script.pt"), network)
