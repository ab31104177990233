"""Pickled modules, TorchScript, torch.export and ONNX."""

import json
import sys
import zipfile

import onnx
import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError
from evalkit._util.imports import import_user_module
from evalkit.checkpoints.load import load_checkpoint
from evalkit.checkpoints.safe_io.operators import EXPORT_OPERATORS
from evalkit.checkpoints.safe_io.unpickle import UntrustedError
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import PolicySettings
from tests.checkpoints.helpers import CONTINUOUS, OBSERVATIONS, assert_acts_like, clipped, load, mlp

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

GRAPHS = ["script", "trace", "export", "export_dynamic", "onnx", "onnx_dynamic"]


class ActorCritic(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(5, 16), nn.LayerNorm(16), nn.GELU(), nn.BatchNorm1d(16), nn.Dropout())
        self.heads = nn.Linear(16, 5)
        self.register_buffer("scale", torch.tensor([3.0, 1.0]), persistent=False)

    def forward(self, observation):
        value, mean, other = self.heads(self.trunk(observation.float())).split([1, 2, 2], dim=-1)
        return value, (mean.tanh() * self.scale).view(observation.shape[0], -1).clamp(max=float("inf")), other


def export(model, kind, path, example=(OBSERVATIONS[:3],), **options):
    if kind == "script":
        torch.jit.script(model).save(path)
    elif kind == "trace":
        torch.jit.trace(model, example).save(path)
    elif kind.startswith("export"):
        shapes = ({0: torch.export.Dim("batch")},) if kind.endswith("dynamic") else None
        with path.open("wb") as file:
            torch.export.save(torch.export.export(model, example, dynamic_shapes=shapes), file)
    else:
        dynamic = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}} if kind.endswith("dynamic") else {}
        torch.onnx.export(model, example, path, dynamo=False, **dynamic, **options)
    return path


def rewritten(path, ending, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data) if name.endswith(ending) else data)


@pytest.mark.parametrize("kind", GRAPHS)
def test_the_first_fitting_output_acts_clipped(kind, tmp_path):
    model = ActorCritic().eval()
    policy = load(export(model, kind, tmp_path / "policy.bin"), CONTINUOUS)
    assert_acts_like(policy, lambda x: clipped(model(x)[1]))
    assert any("clipped" in line for line in policy.assumptions) and not policy.warnings


@pytest.mark.parametrize("kind", ["script", "export"])
def test_a_key_picks_an_output_and_training_mode_is_left(kind, tmp_path):
    model = ActorCritic()
    path = export(model, kind, tmp_path / "policy")
    assert_acts_like(load(path, CONTINUOUS, key="2", squash="none"), lambda x: model.eval()(x)[2])
    with pytest.raises(InputError, match="0, 1, 2"):
        load(path, CONTINUOUS, key="action")


@pytest.mark.parametrize("kind", ["export", "onnx"])
def test_a_graph_for_one_observation_in_float64_with_its_own_argmax(kind, tmp_path):
    class Greedy(nn.Sequential):
        def forward(self, observation):
            with torch.no_grad():
                return super().forward(observation).argmax(-1)

    net = mlp(5, 16, 3, activation=nn.ReLU).double()
    path = export(Greedy(*net).eval(), kind, tmp_path / "policy", (OBSERVATIONS[0].double(),))
    assert_acts_like(load(path), lambda x: net(x.double()))


@pytest.mark.parametrize("kind", ["export", "onnx"])
def test_dict_observations_go_to_the_inputs_of_their_names(kind, tmp_path):
    class TwoInputs(nn.Sequential):
        def forward(self, speed, angle):
            return super().forward(torch.cat([speed, angle], 1))

    net, parts = mlp(4, 16, 3), {"angle": OBSERVATIONS[:, :2], "speed": OBSERVATIONS[:, 2:4]}
    example = (torch.ones(1, 2), torch.zeros(1, 2))
    path = export(TwoInputs(*net), kind, tmp_path / "policy", example, input_names=["speed", "angle"])
    task = Task("Toy-v0", spaces.Dict({key: spaces.Box(-9, 9, (2,)) for key in parts}), spaces.Discrete(3))
    assert_acts_like(load(path, task), lambda x: net(torch.cat([x["speed"], x["angle"]], 1)), parts)


@pytest.mark.parametrize("kind", ["script", "export", "onnx"])
def test_a_graph_for_other_observations_is_a_misfit(kind, tmp_path):
    with pytest.raises(MisfitError):
        load(export(mlp(4, 3), kind, tmp_path / "policy", (torch.ones(1, 4),)))


def test_an_export_is_read_without_torch_s_loader_also_once_decomposed(tmp_path, monkeypatch):
    net = nn.Sequential(nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 4, 2), nn.ELU(), nn.Flatten(), mlp(16, 8, 3))
    torch.export.save(torch.export.export(net, (OBSERVATIONS[:1],)).run_decompositions(), tmp_path / "policy.pt2")
    monkeypatch.delattr(torch.export, "load")
    assert_acts_like(load(tmp_path / "policy.pt2"), net)


def test_every_allowed_operator_exists():
    assert not [name for name in EXPORT_OPERATORS if name[-1] != "_" and not hasattr(torch.ops.aten, name[6:])]


def test_text_in_an_export_is_never_evaluated(tmp_path):
    net, marker = mlp(5, 16, 3), tmp_path / "ran"
    path = export(net, "export_dynamic", tmp_path / "policy.pt2")
    code = json.dumps(f"open({str(marker)!r}, 'w') and ")[1:-1].encode()
    rewritten(path, "model.json", lambda data: data.replace(b"Symbol(", code + b"Symbol("))
    rewritten(path, "sample_inputs/model.pt", lambda _: b"not even a pickle")
    assert_acts_like(load(path), net)
    assert not marker.exists()


class Unlisted(nn.Sequential):
    def forward(self, observation):
        return torch.special.i0e(self[0](observation))


@pytest.mark.parametrize("kind", ["script", "export"])
def test_an_operator_off_the_list_is_refused_by_name_until_trusted(kind, tmp_path):
    model = Unlisted(nn.Linear(5, 3))
    path = export(model, kind, tmp_path / "policy")
    with pytest.raises(UntrustedError, match="special_i0e"):
        load(path)
    assert_acts_like(load(path, trust=True), model)


class Printing(nn.Module):
    def forward(self, observation):
        print("ran")
        return observation[:, :3]


class WithState(nn.Module):
    def forward(self, observation):
        return observation[:, :3]

    @torch.jit.export
    def __getstate__(self):
        return (1, self.training)

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]) -> None:
        print("ran")
        self.training = state[1]


@pytest.mark.parametrize(("model", "name"), [(Printing, "prim::Print"), (WithState, "__setstate__")])
def test_torchscript_is_refused_before_its_code_runs(model, name, tmp_path, capfd):
    path = export(model(), "script", tmp_path / "policy.pt")
    with pytest.raises(UntrustedError, match=name):
        load(path)
    assert "ran" not in capfd.readouterr().out
    load(path, trust=True)
    assert "ran" in capfd.readouterr().out


def test_onnx_from_another_domain_is_refused(tmp_path):
    path = export(mlp(5, 16, 3), "onnx", tmp_path / "policy.onnx")
    model = onnx.load(path)
    model.graph.node[1].domain = "com.example"
    onnx.save(model, path)
    with pytest.raises(UntrustedError, match="com.example"):
        load(path)


def test_onnx_s_external_data_must_lie_in_its_folder(tmp_path):
    net, folder = mlp(5, 16, 3), tmp_path / "run"
    folder.mkdir()
    path = export(net, "onnx", folder / "policy.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_acts_like(load(path), net)
    assert load_checkpoint(PolicySettings(str(path))).side_files == (folder / "weights",)
    (folder / "weights").rename(tmp_path / "weig")
    with pytest.raises(InputError, match="weights, which is missing"):
        load(path)
    (folder / "weights").symlink_to(tmp_path / "weig")
    with pytest.raises(InputError, match="outside its own folder"):
        load(path)
    path.write_bytes(path.read_bytes().replace(b"\x07weights", b"\x07../weig"))
    with pytest.raises(InputError, match="outside its own folder"):
        load(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = export(mlp(5, 3), "onnx", tmp_path / "policy.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="'onnx' extra"):
        load(path)


@pytest.mark.parametrize("wrap", [lambda net: net, nn.DataParallel, lambda net: {"actor": net, "critic": mlp(5, 1)}])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_stock_module_plays_in_eval_mode(wrap, zipped, save):
    net = nn.Sequential(mlp(5, 16), nn.BatchNorm1d(16), nn.PReLU(), nn.Dropout(), mlp(16, 3), nn.Softmax(1))
    assert_acts_like(load(save(wrap(net), _use_new_zipfile_serialization=zipped)), net.eval())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_pickled_module_of_another_precision(dtype, save):
    net = mlp(5, 16, 3).to(dtype)
    assert_acts_like(load(save(net)), net.float())


def test_a_pickled_chain_around_an_lstm_keeps_its_state(save):
    lstm, head = nn.LSTM(5, 8), nn.Linear(8, 3)
    policy = load(save(nn.Sequential(lstm, head)))
    with torch.no_grad():
        second = policy.act(OBSERVATIONS[1:2], policy.act(OBSERVATIONS[:1], policy.initial_memory(1)).memory)
    torch.testing.assert_close(second.output, head(lstm(OBSERVATIONS[:2])[0][1:]))


def test_a_custom_class_needs_trust_and_is_found_beside_its_file(save, tmp_path, monkeypatch):
    source = tmp_path / "own_actor.py"
    source.write_text("import torch\nclass Own(torch.nn.Linear):\n def forward(self, x): return -super().forward(x)")
    with monkeypatch.context() as patched:
        patched.chdir(tmp_path)
        model = import_user_module("own_actor").Own(5, 3)
    path = save(model)
    del sys.modules["own_actor"]
    with pytest.raises(UntrustedError, match="own_actor.Own"):
        load(path)
    assert "own_actor" not in sys.modules
    assert_acts_like(load(path, trust=True), model)
    source.unlink()
    with pytest.raises(InputError, match="own_actor.Own, which cannot be imported"):
        load(path, trust=True)


def test_outputs_that_never_leave_the_unit_range_of_wider_bounds_get_a_warning(save, cli):
    def warnings(*settings):
        path = save(mlp(3, 8, 1, end=True))
        return " ".join(
            cli("run", "env=pendulum", f"policy={path}", "episodes=2", "--json", *settings).json["warnings"]
        )

    assert "policy.squash" in warnings()
    assert "policy.squash" not in warnings("policy.squash=clip_scale")
