"""Every feature that takes ``device=cuda``, against the CPU or the saving library."""

import json

import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from torch import nn

import evalkit
from tests.checkpoints.sb3.models import IMAGE, WIDE, Noise, make_model, saved
from tests.checkpoints.test_corpus import CASES
from tests.envs.batches.simulators import ManiSkillLike
from tests.rollout.test_devices import TASKS
from tests.toys import mlp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

GPU = "cuda"
DEVICES = ("cpu", GPU)


def assert_within_interval(cpu, gpu):
    assert gpu.timing["device"].startswith("cuda (")
    assert np.array_equal(gpu.episodes.first_obs_hash, cpu.episodes.first_obs_hash)
    assert cpu.summary["return"]["ci_low"] <= gpu.summary["return"]["mean"] <= cpu.summary["return"]["ci_high"]


@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
@pytest.mark.parametrize(("env_id", "inputs", "outputs"), [("CartPole-v1", 4, 2), ("Pendulum-v1", 3, 1)])
def test_it_repeats_itself_and_matches_the_cpu(env_id, inputs, outputs, backend):
    settings = {"episodes": 64, "num_envs": 24, "deterministic": False, "env__backend": backend, "env__max_steps": 100}
    cpu, gpu, again = (
        evalkit.evaluate(mlp(inputs, 32, outputs), env_id, **settings, device=device) for device in (*DEVICES, GPU)
    )
    assert_within_interval(cpu, gpu)
    assert gpu.episodes == again.episodes


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("policy", ["demo", "random"])
@pytest.mark.parametrize("env_id", [task[0] for task in TASKS])
def test_captured_steps_match_the_cpu(env_id, policy, deterministic):
    settings = {"episodes": 300, "num_envs": 128, "deterministic": deterministic}
    assert_within_interval(*(evalkit.evaluate(policy, env_id, **settings, device=device) for device in DEVICES))


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_the_zoos_classic_control_agents_play_as_in_sb3(corpus, subtests):
    for name, agent in json.loads((corpus / "zoo/expected.json").read_text()).items():
        if agent["env_id"] in [task[0] for task in TASKS]:
            with subtests.test(name):
                path = corpus / "zoo" / agent["file"]
                result = evalkit.evaluate(path, agent["env_id"], env_seeds=agent["seeds"], device=GPU)
                error = np.std(agent["returns"], ddof=1) / len(agent["seeds"]) ** 0.5
                assert result.episodes.returns.mean() == pytest.approx(np.mean(agent["returns"]), abs=error, rel=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_every_format_plays_as_in_its_library(corpus, cli, tmp_path, monkeypatch, name):
    case = CASES[name]
    monkeypatch.chdir(corpus / "libraries" / name)
    kwargs = [f"env.kwargs.{key}={value}" for key, value in case["env_kwargs"].items()]
    arguments = [f"env={case['env_id']}", *kwargs, f"policy={case['file']}", *case["settings"]]
    ran = cli("run", *arguments, "episodes=20", f"device={GPU}", f"out={tmp_path / 'out'}", "--json")
    assert ran.code == 0, ran.err
    error = np.std(case["returns"], ddof=1) / 20**0.5
    assert ran.json["summary"]["return"]["mean"] == pytest.approx(np.mean(case["returns"]), abs=error + 1e-2)


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, "CnnPolicy"), (RecurrentPPO, "CnnLstmPolicy")])
def test_convolutions_and_memory_keep_float32s_precision(tmp_path, algorithm, policy):
    path = saved(make_model(algorithm, policy, Noise(IMAGE, WIDE)), tmp_path)
    recorders = {device: evalkit.MemoryRecorder() for device in DEVICES}
    for device, recorder in recorders.items():
        evalkit.evaluate(path, lambda: Noise(IMAGE, WIDE), episodes=64, num_envs=64, device=device, recorder=recorder)
    cpu, gpu = ([record["action"] for record in recorder.records] for recorder in recorders.values())
    np.testing.assert_allclose(gpu, cpu, atol=1e-5, rtol=1e-5)


def test_memory_is_cleared_between_captured_episodes(tmp_path):
    torch.manual_seed(0)
    evalkit.save_policy(nn.Sequential(nn.GRU(4, 16), nn.Linear(16, 2)), tmp_path / "gru.pt", "cartpole")
    cpu, gpu = (evalkit.evaluate(tmp_path / "gru.pt", episodes=200, num_envs=16, device=device) for device in DEVICES)
    assert (cpu.episodes.length == gpu.episodes.length).mean() > 0.98


def test_a_nan_is_reported_with_its_episode():
    network = mlp(4, 2)
    nn.init.constant_(network[0].bias, np.nan)
    with pytest.raises(evalkit.RunError, match=r"episode \d+ \(env_seed \d+\).*NaN"):
        evalkit.evaluate(network, "cartpole", episodes=4, device=GPU)


def test_the_callers_module_and_generator_are_left_alone():
    network = mlp(4, 8, 2)
    before = torch.cuda.get_rng_state()
    evalkit.evaluate(network, "cartpole", episodes=4, device=GPU)
    assert network[0].weight.device.type == "cpu"
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_module_that_lives_on_the_gpu_plays_on_either_device():
    network = mlp(4, 8, 2).to(GPU)
    assert_within_interval(*(evalkit.evaluate(network, "cartpole", device=device) for device in DEVICES))
    assert network[0].weight.is_cuda


def test_memory_does_not_grow_with_episodes_or_runs():
    peaks = []
    for episodes in (2000, 2000, 20_000):
        torch.cuda.reset_peak_memory_stats()
        evalkit.evaluate("demo", "acrobot", episodes=episodes, num_envs=1000, device=GPU)
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[2] <= peaks[1] + 2**20


def test_a_function_plays_as_on_the_cpu():
    cpu, gpu = (
        evalkit.evaluate(lambda seen: int(seen[2] > 0), "cartpole", episodes=8, device=name) for name in DEVICES
    )
    assert gpu.episodes == cpu.episodes


def test_a_simulator_on_the_gpu_gets_its_actions_there():
    class OnGpu(ManiSkillLike):
        def reset(self, **arguments):
            observation, info = super().reset(**arguments)
            return observation.to(GPU), info

        def step(self, action):
            assert action.is_cuda
            *columns, info = super().step(action.cpu())
            return *(each.to(GPU) for each in columns), {key: value.to(GPU) for key, value in info.items()}

    settings = {"episodes": 40, "num_envs": 16, "metrics": {"effort": "sum"}}
    cpu = evalkit.evaluate(mlp(1, 8, 2), ManiSkillLike, **settings)
    for device in DEVICES:
        assert evalkit.evaluate(mlp(1, 8, 2), OnGpu, **settings, device=device).episodes == cpu.episodes


def test_workers_share_the_gpu():
    settings = {"episodes": 200, "num_envs": 64, "workers": 2}
    assert_within_interval(*(evalkit.evaluate("demo", "acrobot", **settings, device=device) for device in DEVICES))


def test_a_sweep_with_perturbations_matches_the_cpu():
    evaluator = {"name": "robustness", "sticky_actions": [0.5], "physics": {"length": [2]}}
    cpu, gpu = (evalkit.sweep("demo", "cartpole", evaluator=evaluator, device=device).rows for device in DEVICES)
    assert len(cpu) > 2
    for expected, actual in zip(cpu, gpu, strict=True):
        assert expected["ci_low"] <= actual["mean"] <= expected["ci_high"]


@pytest.mark.parametrize("layer", [nn.Linear, nn.RNN, nn.LSTM])
def test_a_population_scores_as_on_the_cpu(layer):
    network = nn.Sequential(layer(4, 8), nn.Linear(8, 2))
    weights = np.random.default_rng(0).standard_normal((64, sum(each.numel() for each in network.parameters())))
    fitness = []
    for device in DEVICES:
        switches = {"standardize": True, "env_transfer": True, "mem_transfer": True}
        with evalkit.Population("cartpole", eval_num_steps=30, device=device, **switches) as population:
            population.evaluate(network, 1, weights=weights)
            population.evaluate(network, 2, weights=weights)
            fitness.append(population.test(network, weights=weights))
    assert (fitness[0] == fitness[1]).mean() > 0.9


def test_training_resumes_and_its_critic_is_scored(cli):
    train = ["train", "env=cartpole", f"device={GPU}", "out=run", "workers=1"]
    for steps in (4000, 8000):
        ran = cli(*train, f"train.steps={steps}")
        assert ran.code == 0, ran.err
    cpu, gpu = (
        cli("run", "policy=run/best.pt", "evaluator=critic", f"device={device}", "--json").json for device in DEVICES
    )
    expected = cpu["details"]["explained_variance"]
    assert expected["ci_low"] <= gpu["details"]["explained_variance"]["value"] <= expected["ci_high"]


def test_a_card_that_is_not_there_is_bad_input(cli):
    ran = cli("run", "env=cartpole", "policy=random", "device=cuda:99")
    assert ran.code == 2
    assert "device cuda:99 is not available" in ran.err
