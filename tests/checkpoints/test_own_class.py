"""The user's own class: finding it beside the weights, building it, and reading what it returns."""

import runpy
import shlex
import textwrap
from pathlib import Path

import pytest
import torch

from tests.checkpoints.helpers import (
    CONTINUOUS,
    DISCRETE,
    OBSERVATIONS,
    assert_acts_like,
    assert_plays_like,
    clipped,
    load,
    mlp,
    printed_command,
    refusal,
    returns_of,
    suggested,
    task_of,
    to_bounds,
)

SOURCE = """\
import torch
from torch import distributions, nn

class Net(nn.Module):
    def __init__(self, {arguments}):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear({inputs}, {width}), nn.Linear({width}, {outputs})
        self.value_head = nn.Linear({width}, 1)
        {more}

    def forward(self, {takes}):
        h = torch.relu(self.fc1(x))
        {body}
"""
USUAL = {"arguments": "state_dim, action_dim", "inputs": "state_dim", "outputs": "action_dim", "width": 16}
USUAL |= {"more": "", "takes": "x", "body": "return self.fc2(h)"}


@pytest.fixture
def own(cli):
    """Writes model.py and the weights of its class, and gives that network."""

    def write(*arguments, folder=".", after="", **parts):
        (source := Path(folder, "model.py")).parent.mkdir(parents=True, exist_ok=True)
        source.write_text(SOURCE.format(**USUAL | parts))
        net = runpy.run_path(str(source))["Net"](*arguments)
        source.write_text(source.read_text() + textwrap.dedent(after))
        torch.save(net.state_dict(), Path(folder, "best.pt"))
        return net

    return write


def load_class(task=DISCRETE, **settings):
    return load("model:Net", task, weights="best.pt", **settings)


def test_no_value_is_suggested_without_evidence(save, cli):
    path = save(mlp(3, 16, 1).state_dict())
    refused = cli("run", f"policy={path}", "env=Pendulum-v1", "episodes=1")
    assert "policy.activation is still to be filled in" in cli(*printed_command(refused.err)).err
    assert "policy.squash is still" in cli(*printed_command(refused.err, "policy.activation=tanh")).err
    assert cli(*printed_command(refused.err, "policy.activation=tanh", "policy.squash=clip")).code == 0


def test_saved_arguments_are_evidence(save):
    path = save({"net": mlp(5, 16, 3).state_dict(), "args": {"activation": "Tanh", "output_activation": "relu"}})
    assert suggested(refusal(path)) == {"activation": "tanh"}


@pytest.mark.parametrize("folder", [".", "my runs/one"])
def test_the_class_nearby_is_named_and_its_command_works_as_printed(folder, own, cli):
    own(4, 2, folder=folder)
    arguments = ["run", f"policy={folder}/best.pt", "env=CartPole-v1", "episodes=5", "--json"]
    refused = cli(*arguments)
    assert "defines Net with these layer names. It mentions relu." in refused.err
    assert printed_command(refused.err)[-2] == "policy=model:Net"
    assert returns_of(cli(*printed_command(refused.err))) == returns_of(cli(*arguments, "policy.activation=relu"))


def test_with_box_actions_both_ways_leave_the_squash_open(own, cli):
    own(3, 1, body="return 2 * self.fc2(h).tanh()")
    common = ["env=Pendulum-v1", "episodes=2", "--json"]
    refused = cli("run", "policy=best.pt", *common)
    filled = cli(*printed_command(refused.err, "policy.activation=relu", "policy.squash=tanh"))
    *by_class, squash = shlex.split(refused.err.partition("policy settings: ")[2].splitlines()[0])
    assert squash.startswith("policy.squash=<")
    assert returns_of(cli("run", *common, *by_class, "policy.squash=clip")) == pytest.approx(returns_of(filled), 1e-4)


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"after": "with open('ran', 'w'): pass"}, "__main__"),
        ({"arguments": "state_dim, action_dim, squeeze=True"}, "policy.kwargs.squeeze"),
        ({"body": "return distributions.Categorical(logits=self.fc2(h)).sample()"}, "no sample"),
        ({"takes": ""}, "give it a forward()"),
        ({"after": "def prepare(x, obs_rms): return x - obs_rms.mean"}, "normalises"),
    ],
)
def test_a_class_that_may_not_play_as_trained_is_named_but_never_run_nor_ready_to_paste(parts, said, own):
    own(5, 3, **parts)
    error = refusal("best.pt")
    assert "policy=model:Net policy.weights=best.pt" in error.hint and said in error.hint
    assert all(value.startswith("<") for value in suggested(error).values()) and not Path("ran").exists()


def test_a_clip_in_the_source_is_asked_about(own):
    net = own(5, 3, after="def prepare(x, mean, std): return ((x - mean) / std).clamp(-5, 5)")
    torch.save({"net": net.state_dict(), "obs_mean": torch.zeros(5), "obs_std": torch.ones(5)}, "best.pt")
    assert suggested(refusal("best.pt"))["normalizer_clip"] == "<NUMBER|inf>"
    assert_acts_like(load("best.pt", activation="relu", normalizer_clip=torch.inf), net)


def test_source_that_is_not_python_is_no_evidence(own):
    own(5, 3, after="print 'two'")
    assert "model.py" not in refusal("best.pt").hint


@pytest.mark.parametrize(
    ("given", "parts"),
    [
        ((5, 3), {"arguments": "n_observations, n_actions", "inputs": "n_observations", "outputs": "n_actions"}),
        (((5,), 3), {"arguments": "obs_shape, action_dim", "inputs": "obs_shape[0]"}),
        ((5, 3, 0, 24), {"arguments": "state_dim, action_dim, seed, fc1_units=64", "width": "fc1_units"}),
        ((5, 3, [24]), {"arguments": "state_dim, action_dim, hidden_sizes", "width": "hidden_sizes[0]"}),
        (
            (DISCRETE,),
            {"arguments": "env", "inputs": "env.observation_space.shape[0]", "outputs": "env.action_space.n"},
        ),
    ],
)
def test_arguments_are_told_from_the_spaces_and_the_weights(given, parts, own):
    net = own(*given, **parts)
    assert_acts_like(load_class(), net)


def test_an_argument_that_nothing_tells_is_named(own):
    net = own(5, 3, 2.0, arguments="state_dim, action_dim, gain")
    assert "gain" in refusal("model:Net", weights="best.pt").message
    assert_acts_like(load_class(kwargs={"gain": 2.0}), net)


@pytest.mark.parametrize(
    "returned",
    [
        "self.value_head(h), self.fc2(h)",
        "distributions.Categorical(logits=self.fc2(h)), self.value_head(h)",
        "{'value': self.value_head(h), 'pi': self.fc2(h).softmax(-1)}",
    ],
)
def test_discrete_actions_among_what_forward_returns(returned, own):
    net = own(5, 3, body=f"return {returned}")
    assert_acts_like(load_class(), lambda x: net.fc2(net.fc1(x).relu()))


@pytest.mark.parametrize(
    ("returned", "then"),
    [
        ("distributions.Normal(self.fc2(h), 1.0), self.value_head(h)", clipped),
        ("distributions.Independent(distributions.Normal(self.fc2(h), 1.0), 1)", clipped),
        ("self.log_std(h), self.fc2(h)", clipped),
        (
            "distributions.TransformedDistribution(distributions.Normal(self.fc2(h), 1), "
            "distributions.TanhTransform())",
            lambda mean: clipped(mean.tanh()),
        ),
        ("distributions.Beta(self.fc2(h).exp(), 1.0)", lambda raw: to_bounds(2 * raw.sigmoid() - 1)),
    ],
)
def test_box_actions_among_what_forward_returns(returned, then, own):
    net = own(5, 2, more="self.log_std = nn.Linear(16, 2)", body=f"return {returned}")
    assert_acts_like(load_class(CONTINUOUS), lambda x: then(net.fc2(net.fc1(x).relu())))


def test_beta_for_a_class_that_gives_the_action_is_refused_as_such(own):
    own(5, 2)
    assert "an alpha and a beta" in refusal("model:Net", CONTINUOUS, weights="best.pt", squash="beta").message


def test_a_state_that_forward_takes_and_gives_is_carried(own):
    body = "h, state = self.lstm(h[None], state); return self.fc2(h[0]), state"
    net = own(5, 2, more="self.lstm = nn.LSTM(16, 16)", takes="x, state", body=body)
    assert_plays_like(load_class(CONTINUOUS), lambda x: clipped(net.fc2(net.lstm(net.fc1(x).relu())[0])))


def test_a_default_that_is_kept_is_listed_and_a_bound_s_is_pointed_out(own):
    parts = {"more": "self.most = max_action", "body": "return self.most * self.fc2(h).tanh()"}
    net, task = own(3, 1, 2.0, arguments="state_dim, action_dim, max_action=1.0", **parts), task_of("Pendulum-v1")
    policy = load_class(task)
    assert "keeps its default max_action=1.0" in policy.assumptions[-1]
    assert "policy.kwargs.max_action=2" in policy.warnings[0]
    policy = load_class(task, kwargs={"max_action": 2})
    assert_acts_like(policy, net, OBSERVATIONS[:, :3])
    assert "max_action=2" in policy.assumptions[-1] and not policy.warnings


@pytest.mark.parametrize(
    "parts",
    [
        {"body": "h = torch.tanh(self.fc1(x)); return self.fc2(h)"},
        {"takes": "x, hidden=None", "body": "h = h if hidden is None else h + hidden; return self.fc2(h), h"},
    ],
)
def test_the_class_leads_where_no_chain_would_act_like_it(parts, own):
    own(5, 2, **parts)
    error = refusal("best.pt", CONTINUOUS)
    assert error.retry_with[0] == "policy=model:Net" and "policy.activation=" not in error.hint


def test_a_class_that_is_no_module_is_no_evidence(own):
    own(5, 3)
    Path("model.py").write_text("import torch\nclass Other:\n    def __init__(s): s.fc1 = s.fc2 = s.value_head = 1")
    assert "Other" not in refusal("best.pt").hint
