"""Exports that keep their state in buffers, or take and give it, against a plain loop that starts afresh."""

import warnings

import gymnasium
import pytest
import torch
from torch import nn

import evalkit
from evalkit.testing import check_format

STEPS = 15


class Passing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(3, 6, 2), nn.Linear(6, 1)

    def forward(self, obs, h_in, c_in):
        x, (h, c) = self.rnn(obs.unsqueeze(0), (h_in, c_in))
        return 4 * self.head(x.squeeze(0)), h, c


class Keeping(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.register_buffer("hidden_state", torch.zeros(2, 1, 6))
        self.register_buffer("cell_state", torch.zeros(2, 1, 6))

    def forward(self, x):
        action, h, c = self.inner(x, self.hidden_state, self.cell_state)
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return action


class Resetting(Keeping):
    @torch.jit.export
    def reset(self):
        self.hidden_state[:] = 0.0
        self.cell_state[:] = 0.0


def example():
    return torch.zeros(1, 3), torch.zeros(2, 1, 6), torch.zeros(2, 1, 6)


def used_before_saving(net, path):
    model = Resetting(net)
    with torch.no_grad():
        model(torch.ones(1, 3))
    torch.jit.script(model).save(path)


def as_onnx(net, path):
    names = {"input_names": ["obs", "h_in", "c_in"], "output_names": ["actions", "h_out", "c_out"]}
    torch.onnx.export(net, example(), path, dynamo=False, **names)


EXPORTS = {
    "torchscript buffers": lambda net, path: torch.jit.script(Keeping(net)).save(path),
    "torchscript reset": used_before_saving,
    "torchscript arguments": lambda net, path: torch.jit.trace(net, example()).save(path),
    "onnx": as_onnx,
}


def plain_return(net, seed):
    with gymnasium.make("Pendulum-v1") as env, torch.no_grad():
        observation, total, state = env.reset(seed=seed)[0], 0.0, example()[1:]
        for _ in range(STEPS):
            action, *state = net(torch.tensor(observation)[None], *state)
            observation, reward, *_ = env.step(action[0].numpy())
            total += reward
    return total


@pytest.mark.parametrize("kind", EXPORTS)
def test_each_episode_has_a_state_of_its_own(kind, tmp_path):
    net, path, settings = Passing().eval(), tmp_path / "policy", {"env.max_steps": STEPS, "episodes": 5}
    with warnings.catch_warnings(action="ignore"):
        EXPORTS[kind](net, str(path))
    returns = evalkit.evaluate(path, "Pendulum-v1", num_envs=3, **settings).episodes.returns
    assert returns.tolist() == pytest.approx([plain_return(net, seed) for seed in range(5)], rel=1e-5)
    check_format(kind.split()[0], path, "Pendulum-v1", **settings)
