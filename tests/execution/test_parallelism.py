import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import evalkit
from evalkit.execution.executors.local import play as local
from evalkit.execution.workers import process_context
from tests.toys import Counting, Failing, GloballySeeded, HoldsAFile, mlp

pytestmark = pytest.mark.slow

SPREADS = [{"num_envs": 1, "workers": 1}, {"num_envs": 3, "workers": 2}, {"num_envs": "auto", "workers": 1}]


@pytest.fixture(params=["made", "zoo"])
def policy_for(request, tmp_path):
    def policy(env_id, sizes, zoo_file):
        if request.param == "zoo":
            return request.getfixturevalue("corpus") / "zoo" / "ppo" / zoo_file
        box = {"squash": "clip", "log_std": -1.0} if sizes[-1] > 2 else {}
        evalkit.save_policy(mlp(*sizes), tmp_path / "policy.pt", env_id, **box)
        return tmp_path / "policy.pt"

    return policy


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("env_id", "sizes", "zoo_file", "episodes"),
    [
        ("CartPole-v1", (4, 30, 30, 2), "CartPole-v1_1/CartPole-v1.zip", 40),
        ("HalfCheetah-v4", (17, 50, 50, 6), "HalfCheetah-v3_1/HalfCheetah-v3.zip", 5),
        ("BipedalWalker-v3", (24, 33, 33, 4), "BipedalWalker-v3_1/BipedalWalker-v3.zip", 5),
    ],
)
def test_records_are_identical_at_any_spread(policy_for, env_id, sizes, zoo_file, episodes, deterministic):
    policy = policy_for(env_id, sizes, zoo_file)
    settings = {"episodes": episodes, "deterministic": deterministic, "env__max_steps": 60}
    first, *others = (evalkit.evaluate(policy, env_id, **settings, **spread) for spread in SPREADS)
    assert [result.timing["workers"] for result in others] == [2, 1]
    assert all(result.episodes == first.episodes for result in others)


def test_large_batches_change_nothing_on_a_chaotic_task():
    settings = {"episodes": 7000, "policy__squash": "tanh", "env__max_steps": 30}
    network = mlp(3, 64, 64, 1)
    first, *others = (evalkit.evaluate(network, "pendulum", **settings, num_envs=n) for n in (333, 3500, 7000))
    assert all(result.episodes == first.episodes for result in others)
    few = evalkit.evaluate(network, "pendulum", **settings | {"episodes": 20})
    assert few.episodes == first.episodes.select(slice(20))


def test_spawned_workers_give_the_same_records(monkeypatch):
    expected = evalkit.evaluate(mlp(4, 8, 2), "cartpole", episodes=20, deterministic=False).episodes
    monkeypatch.setattr(local, "process_context", lambda *where: multiprocessing.get_context("spawn"))
    assert evalkit.evaluate(mlp(4, 8, 2), "cartpole", episodes=20, deterministic=False, workers=2).episodes == expected


def test_a_process_with_another_thread_is_not_forked():
    assert process_context().get_start_method() == "fork"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert process_context().get_start_method() == "spawn"


def test_auto_uses_workers_only_where_they_pay(monkeypatch):
    monkeypatch.setattr("evalkit.execution.parallelism.cpu_count", lambda: 2)
    small, large = (evalkit.evaluate("random", "cartpole", episodes=n, workers="auto") for n in (100, 5000))
    assert (small.timing["workers"], large.timing["workers"]) == (1, 2)


@pytest.mark.parametrize(("episodes", "side_by_side"), [(3, 4), (64, 64), (70, 70), (100, 50), (1000, 64)])
def test_auto_fills_its_last_round_of_slots(episodes, side_by_side):
    result = evalkit.evaluate("random", Counting, episodes=episodes, workers=2)
    assert result.timing["num_envs"] == side_by_side


@pytest.mark.parametrize(
    ("how", "settings", "message"),
    [
        ("raise", {"workers": 2}, r"episode 7 \(env_seed 7\), step 2: .* diverged"),
        ("kill", {"workers": 2}, r"killed by signal 9 .* episode 7 \(env_seed 7\)"),
        ("hang", {"timeout_s": 0.5}, r"episode 7 \(env_seed 7\): .* within timeout_s=0.5"),
    ],
)
def test_a_workers_failure_names_the_episode_and_leaves_no_process(how, settings, message):
    with pytest.raises(evalkit.RunError, match=message) as caught:
        evalkit.evaluate("random", lambda: Failing(how), episodes=12, num_envs=2, **settings)
    finished = caught.value.result.episodes
    assert len(finished) >= 5
    assert 7 not in finished.index
    assert not multiprocessing.active_children()


def test_workers_share_no_environment_and_close_theirs_even_when_stopped(tmp_path):
    settings = {"episodes": 8, "num_envs": 4, "workers": 2}
    result = evalkit.evaluate("random", lambda: HoldsAFile(tmp_path), **settings)
    assert result.episodes.returns.tolist() == [5 * seed for seed in range(8)]
    with pytest.raises(evalkit.RunError):
        evalkit.evaluate("random", lambda: HoldsAFile(tmp_path, fail_at=5), **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("num_envs", [1, 4])
def test_an_env_that_seeds_a_global_generator_has_it_to_itself(num_envs):
    returns = evalkit.evaluate("random", GloballySeeded, episodes=4, num_envs=num_envs).episodes.returns
    assert returns.tolist() == [sum(np.random.RandomState(seed).rand(5)) for seed in range(4)]


def test_a_policy_that_draws_from_a_global_generator_is_seeded_by_the_episode():
    def mostly_lean(observation):
        return random.randrange(2) if random.random() < 0.3 else int(observation[2] > 0)

    alone, together = (evalkit.evaluate(mostly_lean, "cartpole", episodes=4, num_envs=n) for n in (1, 4))
    assert alone.episodes == together.episodes
