"""Damaged, foreign, oversized and hostile files: a clean error or a load."""

import io
import os
import pickle
import random
import zipfile

import numpy as np
import pytest
import torch
import torch.utils.serialization
from gymnasium.wrappers.utils import RunningMeanStd
from safetensors.torch import save_file

from evalkit._util.errors import InputError
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.unpickle import UntrustedError, load_pickle, load_torch
from tests.checkpoints.helpers import assert_acts_like, load, mlp
from tests.checkpoints.test_whole_models import export, rewritten

pytestmark = pytest.mark.filterwarnings("ignore")

TRIALS = int(os.environ.get("EVALKIT_DAMAGE_TRIALS", 40))


def write(kind, path):
    net = mlp(5, 4, 3)
    state = {"model": net.state_dict(), "obs_rms": RunningMeanStd(shape=(5,)), "best": np.float32(1)}
    if kind in ("torch", "legacy", "module"):
        torch.save(net if kind == "module" else state, path, _use_new_zipfile_serialization=kind != "legacy")
    elif kind == "pickle":
        path.write_bytes(pickle.dumps(state, 5))
    elif kind == "safetensors":
        save_file(net.state_dict(), path)
    elif kind == "npz":
        with path.open("wb") as file:
            np.savez(file, **net.state_dict())
    elif kind == "torchrl":
        from torchrl.checkpoint import Checkpoint

        Checkpoint(format="archive", policy=net).save(path)
    else:
        export(net, kind, path)


def damaged(data, chance):
    if chance.random() < 0.25:
        return data[: chance.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        changed[chance.randrange(len(data))] ^= chance.choice([1 << chance.randrange(8), chance.randrange(1, 256)])
    return bytes(changed)


def outcome(path):
    try:
        load(path, activation="tanh")
    except InputError:
        return "refused"
    return "loaded"


@pytest.mark.parametrize(
    "kind", ["torch", "legacy", "pickle", "module", "safetensors", "npz", "torchrl", "script", "export", "onnx"]
)
def test_cut_and_flipped_bytes_give_an_error_or_a_load(kind, tmp_path):
    path, chance = tmp_path / "policy", random.Random(0)
    write(kind, path)
    whole = path.read_bytes()
    assert outcome(path) == "loaded"
    outcomes = set()
    for _ in range(TRIALS):
        path.write_bytes(damaged(whole, chance))
        outcomes.add(outcome(path))
    assert "refused" in outcomes


@pytest.mark.parametrize(
    ("kind", "member"),
    [("torch", "data.pkl"), ("module", "data.pkl"), ("torchrl", ".json"), ("export", ".json"), ("script", ".py")],
)
def test_damage_under_a_valid_checksum_gives_an_error_or_a_load(kind, member, tmp_path):
    path, chance = tmp_path / "policy", random.Random(0)
    write(kind, path)
    whole, outcomes = path.read_bytes(), set()
    for _ in range(TRIALS):
        path.write_bytes(whole)
        rewritten(path, member, lambda data: damaged(data, chance) if chance.random() < 0.7 else data)
        outcomes.add(outcome(path))
    assert "refused" in outcomes


def test_a_flipped_weight_fails_its_checksum(save):
    net = mlp(5, 16, 3)
    path, weights = save(net.state_dict()), net[0].weight.detach().numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, b"\0" + weights[1:]))
    with pytest.raises(InputError, match="damaged"):
        load(path, activation="tanh")


def test_a_file_without_checksums_or_zipped_again_loads(save):
    net = mlp(5, 16, 3)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert_acts_like(load(save(net.state_dict()), activation="tanh"), net)
    path = save(net.state_dict())
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_acts_like(load(path, activation="tanh"), net)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\x1f\x8b\x08\0", "Unpack"),
        (b"episode,return\n", "not a checkpoint"),
        (b"PK\x03\x04 and no more", "cut off"),
        (pickle.dumps({"scores": [1, 2]}), "no network"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(content, words, tmp_path):
    (tmp_path / "policy.pt").write_bytes(content)
    with pytest.raises(InputError, match=words):
        load(tmp_path / "policy.pt")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("container", ["zip", "legacy", "pickle"])
def test_a_name_off_the_list_is_refused_by_name_and_runs_only_with_trust(container, save, tmp_path):
    net, marker = mlp(5, 16, 3), tmp_path / "ran"
    payload = {"model": net.state_dict(), "extra": MakesFolder(marker)}
    path = save(payload, _use_new_zipfile_serialization=container == "zip")
    if container == "pickle":
        path.write_bytes(pickle.dumps(payload))
    with pytest.raises(UntrustedError, match=r"\.mkdir") as caught:
        load(path, activation="tanh")
    assert caught.value.retry_with == ("policy.trust=true",) and not marker.exists()
    assert_acts_like(load(path, activation="tanh", trust=True), net)
    assert marker.exists()


def test_a_stand_in_keeps_its_arguments_and_runs_nothing(tmp_path):
    stand_in = load_pickle(io.BytesIO(pickle.dumps(MakesFolder(tmp_path / "ran"))), [r"\w+\.mkdir"])
    assert stand_in.args == (str(tmp_path / "ran"),) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("module", [b"numpy._core", b"numpy.core"])
def test_numpy_values_come_back_as_they_were(protocol, module):
    values = [np.arange(6.0).reshape(2, 3).T, np.float32(2), np.arange(3, dtype=">i4"), np.array([1, "a"], object)]
    data = pickle.dumps(values, protocol)
    data = data.replace(b"numpy._core", module) if protocol == 2 else data
    for loaded, value in zip(load_pickle(io.BytesIO(data)), values, strict=True):
        assert type(loaded) is type(value) and np.array_equal(loaded, value)


def test_tensors_come_back_as_torch_loads_them(save):
    base = torch.arange(24.0).reshape(4, 6)
    path = save([base.t(), base[1:, 2:], torch.zeros(0), base.bfloat16(), base > 3, base.to(torch.uint16)])
    for loaded, expected in zip(load_torch(path), torch.load(path), strict=True):
        assert loaded.dtype == expected.dtype and loaded.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "opcodes",
    [
        b"]" * 101 + b"]" + b"a" * 101,
        b"]" * 10**6,
        b"(" * 10**6,
        b")" + b"\x85" * 10**6,
        b"})" + b"2\x86" * 90 + b"Ns",
    ],
    ids=["lists", "many lists", "marks", "tuples", "doubling key"],
)
def test_nesting_past_the_limit_is_refused(opcodes):
    with pytest.raises(InputError, match="nested past the limit"):
        load_pickle(io.BytesIO(b"\x80\x02" + opcodes + b"."))


def test_an_archive_that_swells_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "policy.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("policy/data.pkl", bytes(archives.RATIO_APPLIES_ABOVE_BYTES + 1))
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match="past the limit"):
        load(tmp_path / "policy.pt")


def test_a_tensor_far_larger_than_its_data_is_refused(save):
    with pytest.raises(InputError, match="larger than its data"):
        load(save({"weight": torch.zeros(1).expand(10**6, 10**6)}))
