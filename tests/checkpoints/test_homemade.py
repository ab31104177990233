"""What people's own networks have beside linear layers, against those networks themselves."""

import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from torch import nn

from evalkit.policies.task import MisfitError, Task
from tests.checkpoints.helpers import (
    CONTINUOUS,
    DISCRETE,
    OBSERVATIONS,
    assert_acts_like,
    assert_plays_like,
    clipped,
    decide,
    load,
    mlp,
    refusal,
    suggested,
    to_bounds,
)

RAW = {"activation": "tanh", "squash": "none"}
MEAN, STD = np.linspace(-1, 1, 5), np.linspace(0.1, 2, 5)


def named(**parts):
    return nn.ModuleDict(parts).state_dict()


def prelu(size=1):
    layer = nn.PReLU(size)
    nn.init.uniform_(layer.weight, -1, 1)
    return layer


@pytest.mark.parametrize("size", [1, 8])
def test_prelu_by_number_or_by_name(size, save):
    net = mlp(5, 8, 8, 2, activation=lambda: prelu(size))
    by_name = named(**dict(zip(["fc1", "act1", "fc2", "act2", "out"], net, strict=True)))
    for saved in (net.state_dict(), by_name):
        assert_acts_like(load(save(saved), CONTINUOUS, squash="none"), net)
    assert "PReLU is the activation" in " ".join(load(save(by_name), CONTINUOUS, **RAW).assumptions)


def test_one_prelu_for_several_layers_is_asked_about_unless_it_is_the_activation_by_name(save):
    net, shared = mlp(5, 8, 8, 2), prelu()
    net[1] = net[3] = shared
    assert_acts_like(load(save(named(fc1=net[0], fc2=net[2], out=net[4], act=shared)), CONTINUOUS, squash="none"), net)
    path = save(named(fc1=net[0], fc2=net[2], out=net[4], prelu=shared))
    keys = suggested(refusal(path, CONTINUOUS, squash="none"))["key"].strip("<>").split("|")
    assert_acts_like(load(path, CONTINUOUS, squash="none", key=keys[0]), net)


@pytest.mark.parametrize(("kind", "depth"), [("LSTM", 2), ("GRU", 1), ("RNN", 1), ("LSTM", 0), ("GRU", 0)])
def test_a_recurrent_layer_or_cell(kind, depth, save):
    first, rnn, last = nn.Linear(5, 8), getattr(nn, kind)(8, 6, depth or 1), nn.Linear(6, 2)
    saved = named(embed=first, core=rnn, mu=last, value=nn.Linear(6, 1))
    saved = saved if depth else {name.removesuffix("_l0"): tensor for name, tensor in saved.items()}
    assert_plays_like(load(save(saved), CONTINUOUS, **RAW), lambda x: last(rnn(first(x).tanh())[0]))


@pytest.mark.parametrize("frames_last", [False, True])
def test_dqn_s_convolutions_under_any_names(frames_last, save):
    a, b, c, hidden, head = nn.Conv2d(2, 4, 8, 4), nn.Conv2d(4, 6, 4, 2), nn.Conv2d(6, 3, 3), *mlp(12, 9, 2)[::2]
    path = save(named(zebra=a, yak=b, emu=c, mix=hidden, out=head))
    frames = torch.randint(256, (4, 2, 44, 44), dtype=torch.uint8)
    expected = head(hidden(c(b(a(frames / 255).tanh()).tanh()).tanh().flatten(1)).tanh())
    frames = frames.permute(0, 2, 3, 1) if frames_last else frames
    task = Task("Toy-v0", spaces.Box(0, 255, frames.shape[1:], np.uint8), CONTINUOUS.action_space)
    assert_acts_like(load(path, task, **RAW), lambda _: expected, frames)
    refusal(path, replace(task, observation_space=spaces.Box(0, 255, (2, 60, 60), np.uint8)), **RAW)


def test_a_distribution_of_returns_is_asked_about_and_not_blamed_on_the_environment(save):
    net = mlp(5, 16, 3 * 11)
    path = save(net.state_dict())
    error = refusal(path, activation="tanh")
    assert not isinstance(error, MisfitError) and suggested(error) == {"head": "<c51|quantiles>"}
    atoms = torch.linspace(-10, 200, 11)
    assert_acts_like(load(path, activation="tanh", head="c51"), lambda x: net(x).view(-1, 3, 11).softmax(2) @ atoms)
    assert_acts_like(load(path, activation="tanh", head="quantiles"), lambda x: net(x).view(-1, 3, 11).mean(2))
    assert "policy.head" in refusal(save(mlp(5, 16, 3).state_dict()), activation="tanh", head="c51").message


def test_a_dueling_c51_adds_its_streams_before_the_softmax(save):
    trunk, advantage, value = mlp(5, 16, end=True), mlp(16, 8, 33), mlp(16, 8, 11)

    def reference(x):
        each = advantage(trunk(x)).view(-1, 3, 11)
        return (value(trunk(x))[:, None] + each - each.mean(1, keepdim=True)).softmax(2) @ torch.arange(11.0)

    path = save(named(trunk=trunk, advantage=advantage, value=value))
    assert_acts_like(load(path, activation="tanh", head="c51"), reference)


def test_a_beta_s_mean_and_quantiles_are_scipy_s(save):
    trunk, alpha, beta = mlp(5, 16, end=True), nn.Linear(16, 2), nn.Linear(16, 2)
    path = save(named(trunk=trunk, alpha_head=alpha, beta_head=beta))
    assert suggested(refusal(path, CONTINUOUS, activation="tanh", squash="tanh")) == {"squash": "<beta>"}
    with torch.no_grad():
        law = stats.beta(*(1 + nn.functional.softplus(head(trunk(OBSERVATIONS))) for head in (alpha, beta)))
    for noise, share in ((None, law.mean()), (torch.full((64, 2), 0.2).double(), law.ppf(0.2))):
        policy = load(path, replace(CONTINUOUS, deterministic=noise is None), activation="tanh", squash="beta")
        torch.testing.assert_close(decide(policy, noise=noise).action, to_bounds(2 * torch.tensor(share).float() - 1))


def test_tanh_unscaled(save):
    net = mlp(5, 16, 2)
    policy = load(save(net.state_dict()), CONTINUOUS, activation="tanh", squash="tanh_unscaled")
    assert_acts_like(policy, lambda x: clipped(net(x).tanh()))


@pytest.mark.parametrize("inputs", [5, 7])
def test_a_critic_is_not_blamed_on_the_environment(inputs, save):
    error = refusal(save(mlp(inputs, 16, 1).state_dict()), CONTINUOUS, **RAW)
    assert "looks like a critic" in error.message and not isinstance(error, MisfitError)


@pytest.mark.parametrize(("name", "warns"), [("critic_9.pt", True), ("actor_critic.pt", False), ("baseline.pt", False)])
def test_a_file_that_is_named_as_a_critic_is_not_scored_in_silence(name, warns, save):
    task = replace(CONTINUOUS, action_space=spaces.Box(-1, 1, (1,)))
    policy = load(save(mlp(5, 16, 1).state_dict(), name), task, **RAW)
    assert [warning.code for warning in policy.warnings] == ["named_critic"] * warns


STATISTICS = {
    "run.json": lambda path: path.write_text(json.dumps({"lr": 1, "obs_mean": list(MEAN), "obs_std": list(STD)})),
    "run.npz": lambda path: np.savez(path, mean=MEAN, var=STD**2),
    "run.npy": lambda path: np.save(path, {"mu": MEAN, "sigma": STD}),
    "mean.npy": lambda path: (np.save(path, MEAN), np.save(path.with_name("std.npy"), STD)),
    "run.pkl": lambda path: path.write_bytes(pickle.dumps(SimpleNamespace(mean=MEAN, var=STD**2))),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_beside_the_weights_are_noticed_and_applied_when_named(name, save, tmp_path):
    net, file = mlp(5, 16, 2), tmp_path / name
    path = save(net.state_dict())
    STATISTICS[name](file)
    assert str(file) in suggested(refusal(path, CONTINUOUS))["normalizer"]
    assert name in load(path, CONTINUOUS, **RAW).warnings[0]
    policy = load(path, CONTINUOUS, normalizer=str(file), normalizer_clip=3, **RAW)
    assert_acts_like(policy, lambda x: net(((x - torch.tensor(MEAN)) / torch.tensor(STD)).clamp(-3, 3).float()))
    assert not policy.warnings


@pytest.mark.parametrize(("spread", "scale"), [({"var": STD**2}, np.sqrt(STD**2 + 0.5)), ({"std": STD}, STD + 0.5)])
def test_normalizer_eps_goes_with_whichever_spread_was_saved(spread, scale, save):
    net = mlp(5, 16, 2)
    path = save({"actor": net.state_dict(), "obs_rms": {"mean": MEAN, **spread}})
    policy = load(path, CONTINUOUS, normalizer_eps=0.5, **RAW)
    assert_acts_like(policy, lambda x: net(torch.tensor((x.numpy() - MEAN) / scale).float()))


@pytest.mark.parametrize("setting", ["normalizer_clip", "normalizer_eps"])
def test_a_clip_or_epsilon_without_statistics_is_refused(setting, save):
    assert setting in refusal(save(mlp(5, 16, 3).state_dict()), activation="tanh", **{setting: 1}).message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[[0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]", "named as such"),
        ('{"mean": [0, 0], "std": [1, 1]}', "cannot be matched"),
        ('{"mean": [0, 0, 0, 0, NaN], "std": [1, 1, 1, 1, 1]}', "NaN"),
        ('{"mean": [0, 0', "not valid JSON"),
        (" " * 2**24 + "{}", "past the limit"),
    ],
    ids=["unnamed", "short", "nan", "cut", "huge"],
)
def test_statistics_that_cannot_be_applied_are_refused(text, said, save, tmp_path):
    (tmp_path / "stats.json").write_text(text)
    path = save(mlp(5, 16, 3).state_dict())
    assert said in refusal(path, DISCRETE, activation="tanh", normalizer=str(tmp_path / "stats.json")).message


def test_a_filter_beside_a_whole_module_is_applied_or_named(save):
    net, count = mlp(5, 16, 2), 9
    known = SimpleNamespace(rs=SimpleNamespace(_n=count, _M=MEAN, _S=STD**2 * (count - 1)), clip=2)
    policy = load(save((net, known)), CONTINUOUS, squash="none")
    assert_acts_like(policy, lambda x: net(torch.tensor((x.numpy() - MEAN) / STD).clamp(-2, 2).float()))
    assert suggested(refusal(save((net, MEAN, STD)), CONTINUOUS)) == {"normalizer": "<FILE|none>"}
