from functools import partial
from operator import attrgetter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import evalkit
from evalkit.envs.batched import BatchedEnv
from evalkit.execution import parallelism, worker_task
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.policies.function import function_policy
from evalkit.policies.network.batching import treats_rows_apart
from evalkit.policies.network.heads import Direct
from evalkit.policies.task import Task
from evalkit.rollout.isolation import isolated
from evalkit.rollout.slots import Slots
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from tests.toys import mlp

TASKS = [
    ("CartPole-v1", 4, 2),
    ("Acrobot-v1", 6, 3),
    ("Pendulum-v1", 3, 1),
    ("MountainCar-v0", 2, 3),
    ("MountainCarContinuous-v0", 2, 1),
]


@pytest.fixture
def arrays_on_torch(monkeypatch):
    """Makes the rollout take the GPU's path, with tensors on the CPU."""

    def switch():
        for module in (worker_task, parallelism):
            monkeypatch.setattr(module, "array_device_for", lambda run, observed: torch.device("cpu"))

    return switch


@pytest.mark.parametrize(("env_id", "inputs", "outputs"), TASKS)
def test_the_torch_path_plays_the_same_episodes(arrays_on_torch, env_id, inputs, outputs):
    settings = {"episodes": 40, "num_envs": 16, "deterministic": False, "env__max_steps": 41, "policy__squash": "tanh"}
    expected = evalkit.evaluate(mlp(inputs, 8, outputs), env_id, **settings).episodes
    arrays_on_torch()
    actual = evalkit.evaluate(mlp(inputs, 8, outputs), env_id, **settings).episodes
    np.testing.assert_allclose(actual.returns, expected.returns, rtol=1e-6)
    for column in ("length", "terminated", "truncated", "capped", "first_obs_hash"):
        assert np.array_equal(getattr(actual, column), getattr(expected, column))


def test_the_torch_path_books_the_policys_time_to_the_policy(arrays_on_torch, monkeypatch):
    """The clock moves by a second for each call of the network, and otherwise stands still."""
    calls = []

    class Ticking(torch.nn.Linear):
        def forward(self, x):
            calls.append(1.0)
            return super().forward(x)

    for module in ("slots", "device_steps"):
        monkeypatch.setattr(f"evalkit.rollout.{module}.perf_counter", lambda: sum(calls))
    arrays_on_torch()
    timing = evalkit.evaluate(Ticking(3, 1), "pendulum", episodes=2, env__max_steps=32, policy__squash="tanh").timing
    assert (timing["policy_s"], timing["env_s"]) == (32, 0)


@pytest.mark.parametrize(("width", "slots"), [(8, 2**18), (256, 2**18), (1024, 2**16)])
def test_a_wide_network_gets_fewer_slots_on_a_device(arrays_on_torch, width, slots):
    arrays_on_torch()
    run = load(RunSpec(from_keywords(RunSettings, {"env": "cartpole"}), mlp(4, width, 2)))
    assert parallelism.auto_slots(run, observed=False) == slots


class Fussy(torch.nn.Linear):
    def forward(self, x):
        assert x.abs().sum(1).all(), "an observation of zeros"
        return super().forward(x)

    def get_extra_state(self):
        return {"no": "tensor"}


def test_a_device_warms_up_on_real_observations(arrays_on_torch):
    arrays_on_torch()
    assert len(evalkit.evaluate(Fussy(4, 2), "cartpole", episodes=3).episodes) == 3


def test_a_function_acts_whatever_the_device():
    """The meta device has no values, so whatever went there would be lost."""
    task = Task("toy", spaces.Box(-1, 1, (2,), np.float64), spaces.Box(-1, 1, (2,), np.float64))
    policy = function_policy(lambda observation: -observation, task, None).prepare(torch.device("meta"))
    observations = np.array([[0.1, 1e-60], [-0.3, 0.4]])
    assert np.array_equal(policy.act(observations, policy.initial_memory(2)).action, -observations)


@pytest.mark.parametrize(("dtype", "device"), [(np.float64, "cpu"), (np.float32, "mps")])
def test_a_float64_action_leaves_metal_before_it_is_widened(dtype, device):
    head = Direct(spaces.Box(-1, 1, (2,), dtype))
    with FakeTensorMode():
        action = head(torch.empty(3, 2, device="mps"), None, None)
    assert (action.device.type, action.dtype) == (device, head.action_dtype)


@pytest.mark.parametrize("chosen", ["", "torch.backends", "torch.backends.cudnn.conv"])
def test_cudnn_keeps_full_precision_for_a_gpu_and_the_callers_choice_comes_back(request, chosen):
    cudnn = torch.backends.cudnn
    if chosen:
        owner = attrgetter(chosen.removeprefix("torch."))(torch)
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = "ieee" if owner is cudnn.conv else "tf32"

    def state():
        return cudnn.deterministic, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    before = state()
    with isolated("cuda"):
        assert (*state(), cudnn.allow_tf32) == (True, "ieee", "ieee", False)
    assert state() == before


def test_the_torch_path_reports_a_nan(arrays_on_torch):
    network = mlp(4, 2)
    torch.nn.init.constant_(network[0].bias, np.nan)
    arrays_on_torch()
    with pytest.raises(evalkit.RunError, match=r"episode \d+ \(env_seed \d+\): an action or a reward was NaN"):
        evalkit.evaluate(network, "cartpole", episodes=4)


class Devices(TorchDispatchMode):
    """Notes where the tensors of every operation are."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.seen |= {leaf.device.type for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)}
        return result


@pytest.mark.parametrize("kind", ["demo", "random", "recurrent"])
@pytest.mark.parametrize(("env_id", "inputs", "outputs"), TASKS)
def test_steps_on_a_device_neither_wait_for_the_host_nor_copy_from_it(monkeypatch, env_id, inputs, outputs, kind):
    """The meta device has no values, so reading one raises."""
    keywords, model = {"env": env_id, "policy": kind, "deterministic": False}, None
    if kind == "recurrent":
        keywords |= {"policy": {"squash": "tanh", "normalizer": "online"}}
        model = torch.nn.Sequential(torch.nn.GRU(inputs, 8), torch.nn.Linear(8, outputs))
    run, meta = load(RunSpec(from_keywords(RunSettings, keywords), model)), torch.device("meta")
    policy = run.policy.to(meta)
    policy.compute_device, policy.batch_sizes = meta, None
    monkeypatch.setattr(BatchedEnv, "_set_specs", lambda self: None)  # TorchRL reads their bounds
    slots = Slots(run.backend.batch(4, meta), policy, max_steps=100)
    slots.begin(*[np.arange(4)] * 3)
    with torch.no_grad(), Devices() as devices:
        slots.step(slice(None))
    assert devices.seen == {"meta"}


@pytest.mark.parametrize(
    ("forward", "apart"), [(torch.tanh, True), (lambda x: x.softmax(0), False), (lambda x: x.view(1, 4), False)]
)
def test_a_module_that_mixes_rows_or_takes_only_one_is_told_from_one_that_batches(forward, apart):
    assert treats_rows_apart(lambda x: (forward(x),), torch.linspace(-1, 1, 64).reshape(16, 4)) == apart


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_missing_device_is_bad_input_and_auto_finds_the_cpu(cli):
    ran = cli("run", "env=cartpole", "policy=random", "device=cuda:1")
    assert ran.code == 2
    assert "device cuda:1 is not available" in ran.err
    assert "policy=random device=cpu" in ran.err
    assert evalkit.evaluate("random", "cartpole", episodes=1, device="auto").timing["device"] in ("cpu", "mps")
