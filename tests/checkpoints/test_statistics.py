import pickle
import sys
import types

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from gymnasium.wrappers.utils import RunningMeanStd

from evalkit._util.errors import InputError
from evalkit.policies.network.running_moments import OnlineStandardize
from tests.checkpoints.helpers import CONTINUOUS, assert_acts_like, load, mlp

MEAN, VARIANCE = torch.arange(5.0).double(), torch.tensor([1, 4, 0.01, 9, 2]).double()
RAW = {"activation": "tanh", "squash": "none"}


def standardized(net, epsilon=1e-8, clip=np.inf):
    return lambda x: net(((x - MEAN) / (VARIANCE + epsilon).sqrt()).clamp(-clip, clip).float())


def gymnasium_statistics():
    statistics = RunningMeanStd()
    statistics.mean, statistics.var = MEAN.numpy(), VARIANCE.numpy()
    return statistics


@pytest.mark.parametrize(
    "statistics",
    [
        {"obs_rms": gymnasium_statistics(), "ret_rms": RunningMeanStd(shape=(1,))},
        {"obs_rms": {"mean": MEAN.numpy(), "var": VARIANCE.numpy(), "count": 9}},
        {"obs_mean": MEAN.tolist(), "obs_std": VARIANCE.sqrt().tolist()},
        {"normalizer": {"running_mean": MEAN[None], "running_var": VARIANCE[None]}},
    ],
)
def test_statistics_beside_the_weights_are_applied_and_reported(statistics, save):
    net = mlp(5, 16, 2)
    policy = load(save({"model": net.state_dict(), **statistics}), CONTINUOUS, **RAW)
    assert_acts_like(policy, standardized(net))
    assert any("normalised" in line and "epsilon" in line for line in policy.assumptions)


def test_tianshou_s_statistics_bring_their_own_epsilon_and_clip(save, monkeypatch):
    net, name = mlp(5, 16, 2), "tianshou.utils.statistics"
    statistics = type("RunningMeanStd", (), {"__module__": name})()
    vars(statistics).update(mean=MEAN.numpy(), var=VARIANCE.numpy(), clip_max=2.0, eps=0.1)
    with monkeypatch.context() as patched:
        for module in ("tianshou", name):
            patched.setitem(sys.modules, module, types.SimpleNamespace(RunningMeanStd=type(statistics)))
        path = save({"model": net.state_dict(), "obs_rms": statistics})
    assert_acts_like(load(path, CONTINUOUS, **RAW), standardized(net, 0.1, 2.0))


def test_statistics_beside_a_whole_module_are_applied(save):
    net = mlp(5, 16, 2)
    path = save({"model": net, "obs_rms": gymnasium_statistics()})
    assert_acts_like(load(path, CONTINUOUS, squash="none"), standardized(net))


@pytest.mark.parametrize(
    "extra",
    [
        {"obs_mean": MEAN},
        {"obs_rms": (MEAN, VARIANCE)},
        {"state_normalizer": {"low": MEAN, "high": VARIANCE}},
        {"obs_rms": {"mean": MEAN[:3], "var": VARIANCE[:3]}},
        {"args": {"normalize_obs": True}},
    ],
)
def test_what_looks_like_a_normaliser_is_never_dropped_unasked(extra, save):
    net = mlp(5, 16, 2)
    path = save({"model": net.state_dict(), **extra})
    with pytest.raises(InputError, match=next(iter(extra))) as caught:
        load(path, CONTINUOUS, **RAW)
    assert caught.value.retry_with == ("policy.normalizer=<FILE|none>",)
    assert_acts_like(load(path, CONTINUOUS, normalizer="none", **RAW), net)


def test_statistics_that_are_not_finite_are_refused(save):
    path = save({"model": mlp(5, 16, 2).state_dict(), "obs_rms": {"mean": MEAN, "var": -VARIANCE}})
    with pytest.raises(InputError, match="NaN"):
        load(path, CONTINUOUS, **RAW)


@pytest.mark.parametrize("name", ["obs_rms.pkl", "obs_rms.npz", "obs_rms.pt"])
def test_a_statistics_file_is_pointed_out_and_applied_on_request(name, save, tmp_path):
    net, file = mlp(5, 16, 2), tmp_path / name
    path = save(net.state_dict())
    if name.endswith(".pkl"):
        file.write_bytes(pickle.dumps(gymnasium_statistics()))
    elif name.endswith(".npz"):
        np.savez(file, mean=MEAN, var=VARIANCE)
    else:
        save({"mean": MEAN, "var": VARIANCE}, name)
    assert any(name in warning for warning in load(path, CONTINUOUS, **RAW).warnings)
    policy = load(path, CONTINUOUS, normalizer=str(file), **RAW)
    assert_acts_like(policy, standardized(net))
    assert not policy.warnings


def test_a_file_without_statistics_is_no_normaliser(save):
    path = save(mlp(5, 16, 3).state_dict())
    with pytest.raises(InputError, match="no observation statistics"):
        load(path, activation="tanh", normalizer=str(path))


def test_online_statistics_follow_gymnasium_s_wrapper():
    raw, wrapped = gymnasium.make("Pendulum-v1"), NormalizeObservation(gymnasium.make("Pendulum-v1"))
    normalizer = OnlineStandardize(3)
    memory = normalizer.initial_memory()[None]
    for step in range(200):
        seen, expected = (env.step([0.5])[0] if step else env.reset(seed=0)[0] for env in (raw, wrapped))
        normalized, memory = normalizer(torch.from_numpy(seen)[None], memory)
        np.testing.assert_allclose(normalized[0], expected.clip(-10, 10), atol=1e-5)


@pytest.mark.parametrize(
    "entries",
    [
        {"obs_mu": MEAN, "obs_sigma": VARIANCE},
        {"means": MEAN, "stds": VARIANCE},
        {"norm": (MEAN, VARIANCE)},
        {"running_state": {"_M": MEAN, "_S": VARIANCE}},
        {"stats": {"mean": MEAN, "m2": VARIANCE, "n": 4}},
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_vaguely_named_vectors_as_wide_as_the_input_are_not_dropped(save, entries, whole):
    net = mlp(5, 8, 2)
    with pytest.raises(InputError, match="suggests that observations were normalised"):
        load(save({"model": net if whole else net.state_dict(), **entries}), CONTINUOUS, **({} if whole else RAW))


def test_vaguely_named_logs_are_no_statistics(save):
    net = mlp(5, 8, 2)
    saved = {"model": net.state_dict(), "running_avg": np.arange(30.0), "mean": np.float32(3)}
    assert_acts_like(load(save(saved), CONTINUOUS, **RAW), net)
