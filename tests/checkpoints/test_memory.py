"""Whole models that take their state and give it back, against a loop that hands it on."""

import pytest
import torch
from torch import nn

from tests.checkpoints.helpers import DISCRETE, assert_acts_like, assert_plays_like, load, refusal, suggested

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning", "ignore::UserWarning"
)


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.g1, self.g2, self.out = nn.GRUCell(5, 16), nn.GRUCell(16, 8), nn.Linear(8, 3, bias=False)

    def forward(self, x, hidden=None):
        a, b = hidden or (None, None)
        a = self.g1(x, a)
        b = self.g2(a, b)
        return self.out(b), (a, b)


class SideBySide(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor_lstm, self.critic_lstm, self.actor = nn.LSTM(5, 8), nn.LSTM(5, 8), nn.Linear(8, 3, bias=False)

    def forward(self, x, hidden=None, return_hidden=True):
        a, own = self.actor_lstm(x, hidden and hidden["actor"])
        c, other = self.critic_lstm(x, hidden and hidden["critic"])
        return self.actor(a), c.sum(-1), {"actor": own, "critic": other}


class ByHand(nn.Module):
    def __init__(self):
        super().__init__()
        self.i2h, self.h2h, self.h2o = nn.Linear(5, 16), nn.Linear(16, 16), nn.Linear(16, 3)

    def forward(self, x, hidden=None):
        hidden = torch.tanh(self.i2h(x) + 3 * self.h2h(torch.zeros(1, 16) if hidden is None else hidden))
        return self.h2o(hidden), hidden


class NeedsZeros(ByHand):
    def forward(self, x, hidden):
        return super().forward(x, hidden + 0)


class Gru(nn.Module):
    def __init__(self, units=8):
        super().__init__()
        self.cell, self.out = nn.GRUCell(5, units), nn.Linear(units, 3, bias=False)

    def forward(self, x, h):
        h = self.cell(x, h)
        return self.out(h), h


class StateFirst(Gru):
    def forward(self, x, h):
        h = self.cell(x, h)
        return h, self.out(h)


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.LSTMCell(5, 8), nn.Linear(8, 3, bias=False)

    def forward(self, x, h, c):
        h, c = self.cell(x, (h, c))
        return self.out(h), h, c


class Swapped(Lstm):
    def forward(self, x, h, c):
        h, c = self.cell(x, (h, c))
        return self.out(h), c, h


class Keeping(Gru):
    h = None

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.out(self.h)


def stepped(step, *state):
    """``step`` gives the logits, then the next state."""

    def play(observations):
        outputs, now = [], state
        for observation in observations:
            output, *now = step(observation[None], *now)
            outputs.append(output)
        return torch.cat(outputs)

    return play


def exported(net, kind, path, *state):
    example = (torch.zeros(1, 5), *state)
    if kind == "onnx":
        torch.onnx.export(net, example, path, dynamo=False)
    else:
        (torch.jit.script(net) if kind == "script" else torch.jit.trace(net, example)).save(path)
    return path


@pytest.mark.parametrize("kind", [Stacked, SideBySide, ByHand, NeedsZeros])
def test_a_state_of_any_form_is_fed_back(kind, save):
    net = kind()
    policy = load(save(net), trust=True)
    start = torch.zeros(1, 16) if kind is NeedsZeros else None
    assert_plays_like(policy, stepped(lambda *given: ((output := net(*given))[0], output[-1]), start))
    assert not policy.warnings


@pytest.mark.parametrize("kind", ["script", "trace", "onnx"])
@pytest.mark.parametrize(("network", "parts"), [(Gru, 1), (Lstm, 2)])
def test_exported_cells_play_without_trust_or_names(network, parts, kind, tmp_path):
    net, start = network(), [torch.zeros(1, 8) for _ in range(parts)]
    assert_plays_like(load(exported(net, kind, tmp_path / "policy", *start)), stepped(net, *start))


def test_the_variables_that_are_returned_tell_the_state(save):
    first, swapped = StateFirst(3), Swapped()
    assert_plays_like(load(save(first), trust=True), stepped(lambda x, h: first(x, h)[::-1], None))
    in_order = stepped(lambda *given: Lstm.forward(swapped, *given), torch.zeros(1, 8), torch.zeros(1, 8))
    assert_plays_like(load(save(swapped), trust=True), in_order)


@pytest.mark.parametrize("kind", ["trace", "onnx"])
def test_a_state_as_wide_as_the_logits_is_asked_about(kind, tmp_path):
    net = StateFirst(3)
    path = exported(net, kind, tmp_path / "policy", torch.zeros(1, 3))
    assert suggested(refusal(path)).keys() == {"key"}
    assert_plays_like(load(path, key="1"), stepped(lambda x, h: net(x, h)[::-1], None))


class Passing(ByHand):
    def forward(self, x, state=None):
        return (self.h2o(self.i2h(x)), self.i2h(x)), state


class Unreturned(ByHand):
    def forward(self, x, hidden=None):
        return self.h2o(self.i2h(x) + (0 if hidden is None else hidden["last"])), x.sum(1)


class Critic(ByHand):
    def forward(self, x, action):
        return self.h2o(self.i2h(x)) + action, self.h2o(self.i2h(x))


def test_a_state_that_is_only_handed_through_is_no_memory(save):
    net = Passing()
    policy = load(save(net), trust=True)
    assert_acts_like(policy, lambda x: net(x)[0][0])
    assert not policy.keeps_state and not policy.warnings


def test_what_cannot_be_fed_back_is_named_and_not_blamed_on_the_environment(save):
    assert "no memory" in load(save(Unreturned()), trust=True).warnings[0]
    error = refusal(save(Critic()), trust=True)
    assert "takes action" in error.message and DISCRETE.env_id not in error.message


def test_a_state_that_was_left_in_the_module_is_pointed_out(save):
    net = Keeping()
    assert not load(save(net), trust=True).warnings
    with torch.no_grad():
        net(torch.ones(1, 5))
    [warning] = load(save(net), trust=True).warnings
    assert "in h," in warning and "reset()" in warning
