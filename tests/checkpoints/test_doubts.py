"""What a file leaves in doubt is never played in silence, and the way out that is offered gives the right action."""

import json
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit.policies.task import Task
from tests.checkpoints.helpers import (
    CONTINUOUS,
    OBSERVATIONS,
    VECTORS,
    assert_acts_like,
    load,
    mlp,
    refusal,
    task_of,
    to_bounds,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

ONE_ACTION = Task("Toy-v0", VECTORS, spaces.Box(-99, 99, (1,)))
MEAN, STD = torch.arange(5.0), torch.arange(1.0, 6.0)


class Heads(nn.Module):
    def __init__(self, width=1, names=("one", "two")):
        super().__init__()
        self.names = names
        for name in names:
            self.add_module(name, mlp(5, 8, width))

    def forward(self, x):
        return tuple(getattr(self, name)(x) for name in self.names)


class NamedVariables(Heads):
    def forward(self, x):
        value, mu = super().forward(x)
        return value, mu


class Concentrations(Heads):
    def forward(self, x):
        return [1 + nn.functional.softplus(part) for part in super().forward(x)]


class Joined(Concentrations):
    def forward(self, x):
        return torch.cat(super().forward(x), 1)


class Holding(nn.Sequential):
    def __init__(self):
        super().__init__(*mlp(5, 16, 3))
        self.register_buffer("obs_mean", MEAN.clone())
        self.register_buffer("obs_std", STD.clone())


class Normalising(Holding):
    def forward(self, x):
        return super().forward((x - self.obs_mean) / self.obs_std)


def only_warning(policy):
    [warning] = policy.warnings
    return warning


def test_a_value_that_comes_first_is_told_by_its_variable_or_else_pointed_out(save):
    net = NamedVariables()
    policy = load(save(net), ONE_ACTION, trust=True)
    assert_acts_like(policy, net.two)
    assert not policy.warnings
    path = save(unnamed := Heads())
    assert "policy.key=<0|1>" in only_warning(load(path, ONE_ACTION, trust=True))
    policy = load(path, ONE_ACTION, trust=True, key="1")
    assert_acts_like(policy, unnamed.two)
    assert not policy.warnings


def test_onnx_outputs_are_told_by_the_weights_behind_them_or_by_position(tmp_path):
    net, path = Heads(names=("critic", "actor")), tmp_path / "policy.onnx"
    torch.onnx.export(net, (OBSERVATIONS[:1],), path, dynamo=False)
    assert_acts_like(load(path, ONE_ACTION), net.actor)
    assert_acts_like(load(path, ONE_ACTION, key="1"), net.actor)
    assert_acts_like(load(path, ONE_ACTION, key="0"), net.critic)


@pytest.mark.parametrize("kind", [Concentrations, Joined])
def test_a_beta_gets_its_softplus_once(kind, save):
    net = kind(2)
    policy = load(save(net), CONTINUOUS, trust=True, squash="beta")
    assert_acts_like(
        policy, lambda x: to_bounds(2 * torch.distributions.Beta(*Concentrations.forward(net, x)).mean - 1)
    )


def test_raw_outputs_that_happen_to_be_positive_still_get_their_softplus(save):
    net = Heads(2)
    for head in (net.one, net.two):
        head[-1].bias.data += 8
    policy = load(save(net), CONTINUOUS, trust=True, squash="beta")
    positive = lambda x: [1 + nn.functional.softplus(part) for part in net(x)]  # noqa: E731
    assert_acts_like(policy, lambda x: to_bounds(2 * torch.distributions.Beta(*positive(x)).mean - 1))


def test_an_alpha_is_not_played_in_silence(save):
    assert "policy.squash=beta" in only_warning(load(save(Concentrations(2)), CONTINUOUS, trust=True))


@pytest.mark.parametrize("attached", [False, True])
def test_statistics_that_forward_never_reads_are_pointed_out(attached, save):
    net = Heads(3, ["one"]) if attached else Holding()
    if attached:
        net.obs_rms = SimpleNamespace(mean=MEAN.numpy(), var=STD.numpy() ** 2)
    path = save(net)
    assert "policy.normalizer" in only_warning(load(path, trust=True))
    policy = load(path, trust=True, normalizer=str(path))
    assert_acts_like(policy, lambda x: (net.one if attached else net)((x - MEAN) / STD))
    assert not policy.warnings and not load(path, trust=True, normalizer="none").warnings


def test_statistics_that_forward_reads_are_left_as_they_are(save):
    net = Normalising()
    policy = load(save(net), trust=True)
    assert_acts_like(policy, net)
    assert not policy.warnings


@pytest.mark.parametrize("other", ["fc_v", "log_std", "aux"])
def test_a_layer_that_may_be_another_head_s_is_pointed_out(other, save):
    net = mlp(5, 16, 16, 3)
    parts = {"fc1": net[0], "fc2": net[2], "fc3": nn.Linear(16, 16), "pi": net[4], other: nn.Linear(16, 1)}
    path = save(nn.ModuleDict(parts).state_dict())
    key = re.findall(r"[\w+]+\+pi", only_warning(load(path, activation="tanh")))[-1]
    policy = load(path, activation="tanh", key=key)
    assert_acts_like(policy, net)
    assert not policy.warnings


def test_a_sequential_trunk_is_in_no_doubt(save):
    parts = {"trunk": mlp(5, 16, 16, 16, end=True), "pi": nn.Linear(16, 3), "v": nn.Linear(16, 1)}
    assert not load(save(nn.ModuleDict(parts).state_dict()), activation="tanh").warnings


def test_a_recurrence_by_hand_is_not_chained_in_silence(save):
    parts = dict(zip(["i2h", "h2h", "h2o"], mlp(5, 16, 16, 3)[::2], strict=True))
    assert "no memory" in only_warning(load(save(nn.ModuleDict(parts).state_dict()), activation="tanh"))


def make():
    return mlp(5, 16, 3)


@pytest.mark.parametrize("way", ["state dict", "module", "class"])
def test_a_network_that_wins_by_its_name_alone_is_pointed_out(way, save):
    nets = {"opponent_policy": make(), "net": make(), "target": make()}
    path = save({name: net if way == "module" else net.state_dict() for name, net in nets.items()})
    settings = {"state dict": {"activation": "tanh"}, "module": {}, "class": {"weights": str(path)}}[way]
    path = f"{__name__}:make" if way == "class" else path
    assert "policy.key=<opponent_policy|net>" in only_warning(load(path, **settings))
    policy = load(path, key="net", **settings)
    assert_acts_like(policy, nets["net"])
    assert not policy.warnings and any("net" in line for line in policy.assumptions)


def test_a_loc_and_a_scale_are_not_dropped(save):
    path = save({"actor": make().state_dict(), "loc": MEAN, "scale": STD})
    assert refusal(path, activation="tanh").retry_with == ("policy.normalizer=<FILE|none>",)


def test_a_saved_action_scale_acts_without_a_bias(save):
    net = mlp(5, 16, 1)
    path = save(net.state_dict() | {"action_scale": torch.tensor(1.5)})
    assert_acts_like(load(path, ONE_ACTION, activation="tanh", squash="tanh"), lambda x: 1.5 * net(x).tanh())
    assert "action_scale" in only_warning(load(path, ONE_ACTION, activation="tanh", squash="tanh_unscaled"))


def test_what_no_state_dict_shows_is_listed(save):
    net = nn.Sequential(nn.Linear(5, 8), nn.GroupNorm(2, 8), nn.LayerNorm(8, elementwise_affine=False), nn.ReLU())
    said = "\n".join(load(save(net.append(nn.Linear(8, 3)).state_dict()), activation="relu").assumptions)
    assert "no GroupNorm" in said and "without weights after 1" in said


def test_the_state_dict_of_sb3_s_sac_with_gsde_clips_its_mean(save):
    sac = pytest.importorskip("stable_baselines3.sac")
    task = task_of("Pendulum-v1")
    saved = sac.MlpPolicy(task.observation_space, task.action_space, lambda _: 0.1, net_arch=[8, 8], use_sde=True)
    saved.actor.mu[0].weight.data *= 30
    policy = load(save(saved.state_dict()), task, activation="relu", squash="tanh")
    assert_acts_like(
        policy, lambda x: torch.tensor(saved.predict(x.numpy(), deterministic=True)[0]), OBSERVATIONS[:, :3]
    )


@pytest.mark.parametrize("form", [np.array, lambda rows: dict(enumerate(rows))])
def test_a_second_table_is_not_left_out_in_silence(form, tmp_path):
    first, second = np.random.default_rng(0).random((2, 16, 4))
    (path := tmp_path / "q.pkl").write_bytes(pickle.dumps({"Q": form(first), "Q2": form(second)}))
    assert "['Q2']" in only_warning(load(path, task_of("FrozenLake-v1")))


@pytest.mark.parametrize("name", ["one.npz", "one.json"])
def test_statistics_of_one_number_suit_only_an_observation_of_one(name, save, tmp_path):
    net, settings = mlp(1, 16, 1), {"activation": "tanh", "squash": "none", "normalizer": str(tmp_path / name)}
    np.savez(tmp_path / "one.npz", mean=[-1.0], var=[4.0])
    (tmp_path / "one.json").write_text(json.dumps({"mean": -1, "var": 4}))
    policy = load(save(net.state_dict()), Task("Toy-v0", spaces.Box(-9, 9, (1,)), ONE_ACTION.action_space), **settings)
    assert_acts_like(policy, lambda x: net((x + 1) / 2), OBSERVATIONS[:, :1])
    assert "cannot be matched" in refusal(save(mlp(5, 16, 1).state_dict()), ONE_ACTION, **settings).message
