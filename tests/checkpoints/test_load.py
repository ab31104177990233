"""What ``policy=`` may name besides a file, the settings beside a file, and finding files in a folder."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensordict.nn import TensorDictModule
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints import discovery
from evalkit.checkpoints.formats.signs import sidecar_path
from evalkit.checkpoints.load import load_checkpoint
from evalkit.checkpoints.questions import OPEN
from evalkit.settings.policy import PolicySettings
from tests.checkpoints.helpers import CONTINUOUS, DISCRETE, assert_acts_like, decide, load, mlp, suggested

HERE = "tests.checkpoints.test_load"


class Residual(nn.Module):
    def __init__(self, observation_space, action_space, width=8):
        super().__init__()
        self.first = nn.Linear(observation_space.shape[0], width)
        self.block = nn.Linear(width, width)
        self.last = nn.Linear(width, action_space.n)
        self.critic = nn.Linear(width, 1)

    def forward(self, observation):
        hidden = self.first(observation)
        return self.last(hidden + self.block(hidden).relu())


def residual(width=8):
    return Residual(DISCRETE.observation_space, DISCRETE.action_space, width)


def first_three(observation):
    return observation[:3].argmax()


def torchrl_actor():
    return TensorDictModule(lambda observation: observation[:, :2], ["observation"], ["action"])


def test_a_factory_builds_the_same_module_each_time_and_leaves_the_generator_alone():
    first = decide(load(f"{HERE}:Residual")).output
    torch.manual_seed(1)
    state = torch.get_rng_state()
    assert torch.equal(decide(load(f"{HERE}:Residual")).output, first)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_name_may_stand_for_a_function_or_a_torchrl_actor():
    assert_acts_like(load(f"{HERE}:first_three"), lambda x: x[:, :3])
    assert_acts_like(load(f"{HERE}:torchrl_actor", CONTINUOUS, squash="none"), lambda x: x[:, :2])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: net.state_dict(),
        lambda net: {"state_dict": nn.DataParallel(net).state_dict(), "epoch": 3},
        lambda net: {"target": residual(12).state_dict(), "net": net.state_dict()},
        lambda net: net.state_dict() | {"critic.weight": torch.ones(9)},
    ],
)
def test_weights_load_into_a_factory_s_module(wrap, save):
    net = residual(12)
    assert_acts_like(load(f"{HERE}:Residual", weights=save(wrap(net)), kwargs={"width": 12}), net)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: state.pop("block.bias"), "block.bias is missing"),
        (lambda state: state.update({"last.bias": torch.ones(9)}), r"last.bias has shape \(9,\)"),
        (lambda state: state.update({"gate.weight": torch.ones(9)}), "gate.weight has no place"),
    ],
)
def test_a_factory_s_weights_are_strict_on_the_actor(change, words, save):
    state = residual().state_dict()
    change(state)
    with pytest.raises(InputError, match=words):
        load(f"{HERE}:Residual", weights=save(state))


def test_a_critic_that_was_not_loaded_cannot_shape_a_score(save):
    state = {name: tensor for name, tensor in residual().state_dict().items() if "critic" not in name}
    policy = load(f"{HERE}:Residual", weights=save(state))
    assert policy.network.model.critic.weight.isnan().all() and decide(policy).output.isfinite().all()


def test_a_factory_s_weights_need_a_key_among_equals_and_bring_their_statistics(save):
    best, statistics = residual(), {"mean": torch.ones(5), "var": torch.full((5,), 4.0)}
    path = save({"last": residual().state_dict(), "best": best.state_dict(), "obs_rms": statistics})
    with pytest.raises(InputError, match="last, best") as caught:
        load(f"{HERE}:Residual", weights=path)
    assert suggested(caught.value) == {"key": "<last|best>"}
    assert_acts_like(load(f"{HERE}:Residual", weights=path, key="best"), lambda x: best((x - 1) / 2))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        (f"{HERE}:Residual", {"kwargs": {"depth": 2}}, "policy.kwargs"),
        (f"{HERE}:first_tree", {}, "Did you mean first_three"),
        (f"{HERE}:HERE", {}, "a str is no policy"),
        ("no_such_module:make", {}, "cannot import"),
        ("random", {"weights": "policy.pt"}, "only apply to"),
        ("randon", {}, "Did you mean random"),
        (".", {}, "is a folder"),
    ],
)
def test_a_wrong_name_gets_its_fix(name, settings, words):
    with pytest.raises(InputError, match=words):
        load(name, **settings)


def test_an_existing_file_wins_over_other_readings_of_its_name(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = mlp(5, 16, 3)
    for name in ("random", "demo", "run:best"):
        assert_acts_like(load(save(net, name).name), net)


def test_a_demo_exists_for_the_envs_that_its_error_lists():
    assert load_checkpoint(PolicySettings("demo")).env["id"] == "CartPole-v1"
    with pytest.raises(InputError, match="CartPole-v1"):
        load_checkpoint(PolicySettings("demo"), "Toy-v0")


def test_a_live_module_is_left_as_it_was():
    net = nn.Sequential(mlp(5, 16, 3), nn.Dropout()).half()
    policy = load_checkpoint(PolicySettings(), model=net).build(DISCRETE).prepare()
    assert net.training and net[0][0].weight.dtype == torch.float16
    assert_acts_like(policy, net.float().eval())


@pytest.fixture
def with_sidecar(save):
    def write(text, net=None):
        path = save((net or mlp(4, 16, 2)).state_dict())
        sidecar_path(path).write_text(text)
        return path

    return write


@pytest.mark.parametrize("text", ["policy: {activation: tanh}", "policy.activation: Tanh\r\nenv:\r\n"])
def test_settings_beside_the_file_are_used_unless_typed(text, with_sidecar):
    net = mlp(5, 16, 3)
    path = with_sidecar(text, net)
    assert_acts_like(load(path), net)
    assert "policy.activation=tanh, from policy.pt.yaml" in load(path).assumptions
    assert_acts_like(load(path, activation="relu"), nn.Sequential(net[0], nn.ReLU(), net[2]))
    assert load_checkpoint(PolicySettings(str(path))).side_files == (sidecar_path(path),)


def test_a_sidecar_may_name_the_environment(with_sidecar, cli):
    path = with_sidecar("policy: {activation: tanh}\nenv: CartPole-v1")
    assert cli("run", f"policy={path}", "episodes=1", "--json").json["env"]["id"] == "CartPole-v1"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("policy: {trust: true}", "policy.trust=true"),
        ("env: 'some_module:Env-v0'", "env=some_module:Env-v0"),
        (
            "env: {id: CartPole-v1, wrappers: [{_target_: evalkit.envs.backends.gymnasium.maker.import_object}]}",
            "policy.trust=true",
        ),
        ("policy: {key: '${oc.env:HOME}'}", "policy.key=${oc.env:HOME}"),
        ("policy: {path: 'some_module:make'}", "policy.path cannot be set"),
        ("policy: {activaton: tanh}", "Did you mean policy.activation"),
        ("policy: {activation: rellu}", "Did you mean relu"),
        ("policy: !!python/name:os.getcwd", "not valid YAML"),
        ("policy: &a [*a]", "alias"),
        ("[" * 200, "nested past the limit"),
        ("#" * 300_000, "past the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_sidecar_is_only_data(text, words, with_sidecar, cli):
    ran = cli("run", f"policy={with_sidecar(text)}")
    assert ran.code == 2 and words in ran.err


def test_a_folder_s_checkpoints_come_in_natural_order_without_their_side_files(save, tmp_path):
    state = mlp(5, 3).state_dict()
    for folder in ("best", ".cache", "results"):
        (tmp_path / folder).mkdir()
    for name in ("step_10.pt", "step_9.pt", "best/model", "best/actor_critic.pkl", "optimizer.pt", "critic_9.pt"):
        save(state, name)
    for name in (".cache/model.pt", "results/steps.pt", "results/result.json", "results/episodes.csv"):
        save(state, name)
    for name in (
        "step_11.pt",
        "with_obs_norm.pt",
        "step_9.pt.yaml",
        "log.txt",
        "model.onnx.data",
        "events.out.tfevents.1",
    ):
        (tmp_path / name).touch()
    (tmp_path / "scores.pkl").write_bytes(pickle.dumps([1.0]))
    found = [path.relative_to(tmp_path).as_posix() for path in discovery.checkpoints_in(tmp_path).checkpoints]
    assert found == ["best/actor_critic.pkl", "best/model", "step_9.pt", "step_10.pt", "step_11.pt", "with_obs_norm.pt"]
    assert tmp_path / "step_10.pt.yaml" in discovery.side_file_candidates(tmp_path / "step_10.pt", None)


def test_discovery_imports_no_torch():
    code = "import sys, evalkit.checkpoints.discovery; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_inspect_shows_what_is_known_and_a_command_for_the_rest(save, cli):
    path = save({"net": mlp(4, 16, 2).state_dict(), "args": {"env_id": "CartPole-v1"}, "global_step": 7}, "a [b].pt")
    facts = cli("inspect", path, "--json").json
    assert (facts["parameters"], facts["step"], facts["env"]) == (114, 7, {"id": "CartPole-v1"})
    assert facts["unknown"] == {"policy.activation": OPEN["policy.activation"]}
    shown = cli("inspect", path).out
    assert "Linear(4, 16) > ? > Linear(16, 2)" in shown
    assert shown.rstrip().endswith(f"evalkit run 'policy={path}' 'policy.activation={OPEN['policy.activation']}'")
    assert cli("inspect", path, "policy.activation=tanh", "--json").json["unknown"] == {}
    assert cli("inspect", "missing.pt").code == 2


def test_inspect_still_gives_every_key_of_the_first_json_format(cli):
    kept = json.loads((Path(__file__).parents[1] / "samples" / "inspect-v1.json").read_text())
    facts = cli("inspect", "demo", "--json").json
    assert facts["format_version"] == kept["format_version"]
    assert {key: type(facts[key]) for key in kept} == {key: type(value) for key, value in kept.items()}
