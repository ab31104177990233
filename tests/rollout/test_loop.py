from functools import partial

import gymnasium
import numpy as np
import pytest
import torch

import evalkit
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.policies.policy import Decision, Policy
from evalkit.policies.task import Task
from evalkit.rollout.observers import WorkerObserver
from evalkit.settings.run import RunSettings
from tests.toys import Counting, Failing, FixedStart, Leaky, Unseeded, mlp, play_plainly


@pytest.mark.parametrize(("env_id", "sizes"), [("CartPole-v1", (4, 16, 2)), ("Acrobot-v1", (6, 16, 3))])
@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_episodes_equal_a_plain_loops(env_id, sizes, backend):
    network = mlp(*sizes, seed=3)
    episodes = evalkit.evaluate(network, env_id, episodes=4, seed=2, num_envs=3, env__backend=backend).episodes
    assert episodes.env_seed.tolist() == [2_000_000 + i for i in range(4)]
    expected = [
        play_plainly(gymnasium.make(env_id), lambda o: int(network(torch.tensor(o)).argmax()), int(seed))
        for seed in episodes.env_seed
    ]
    assert list(zip(episodes.returns, episodes.length, strict=True)) == expected


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_short_episodes_are_not_oversampled(num_envs):
    episodes = evalkit.evaluate("random", lambda: Counting((1, 100), 1), episodes=10, num_envs=num_envs).episodes
    assert episodes.returns.tolist() == episodes.length.tolist() == [1, 100] * 5


def test_nothing_after_an_end_reaches_a_metric():
    result = evalkit.evaluate("random", lambda: Counting((1, 3), -1), episodes=4, num_envs=3)
    assert result.episodes.returns.tolist() == [-1, -3, -1, -3]
    assert result.summary["return"]["max"] == -1


def test_returns_are_float64_sums():
    result = evalkit.evaluate("random", lambda: Counting((3,), 2.0**30 + 1), episodes=1)
    assert result.episodes.returns[0] == 3 * (2**30 + 1)


def test_an_episode_alone_equals_itself_in_a_full_run():
    full = evalkit.evaluate("random", "pendulum", episodes=10).episodes
    alone = evalkit.evaluate("random", "pendulum", env_seeds=[7]).episodes
    assert next(alone.rows()) | {"index": 7} == list(full.rows())[7]
    other = evalkit.evaluate("random", "pendulum", episodes=10, seed=1).episodes
    assert not set(other.first_obs_hash) & set(full.first_obs_hash)


def test_an_endless_env_stops_at_the_default_cap_and_says_so():
    result = evalkit.evaluate("random", lambda: Counting((10**9, 2), 1), episodes=2)
    assert result.episodes.length.tolist() == [10_000, 2]
    assert result.episodes.capped.tolist() == result.episodes.truncated.tolist() == [True, False]
    assert any("default cap of 10,000 steps" in warning for warning in result.warnings)


@pytest.mark.parametrize(("max_steps", "length", "capped"), [(50, 50, True), (200, 200, False), (300, 200, False)])
def test_capped_means_our_limit_and_not_the_environments(max_steps, length, capped):
    result = evalkit.evaluate("random", "pendulum", episodes=1, env__max_steps=max_steps)
    row = next(result.episodes.rows())
    assert (row["length"], row["capped"], row["truncated"], row["terminated"]) == (length, capped, True, False)
    assert any("no effect" in warning for warning in result.warnings) == (max_steps > 200)


@pytest.mark.parametrize(
    ("env", "warning"), [(Leaky, "carries state"), (Unseeded, "ignores its seed"), (FixedStart, "same trajectory")]
)
def test_an_env_whose_episodes_do_not_follow_from_seeds_is_reported(env, warning):
    assert any(warning in text for text in evalkit.evaluate("random", env, episodes=3).warnings)
    assert not any(warning in text for text in evalkit.evaluate("random", Counting, episodes=3).warnings)


@pytest.mark.parametrize(("instances", "returns"), [("auto", [15, 40, 65]), ("fresh", [15, 15, 15])])
def test_a_leaky_env_leaks_as_in_a_plain_loop_unless_it_is_made_afresh(instances, returns):
    assert evalkit.evaluate("random", Leaky, episodes=3, env__instances=instances).episodes.returns.tolist() == returns


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("raise", "step 2: the environment's step raised ValueError: the simulator diverged"),
        ("exit", "step 2: the environment's step raised SystemExit"),
        ("nan_reward", "step 2: the environment's reward was NaN"),
        ("nan_observation", "step 3: the policy's output was NaN, after an observation that was not finite"),
    ],
)
def test_a_failure_names_its_episode_and_keeps_the_finished_ones(how, reason):
    with pytest.raises(evalkit.RunError, match=rf"episode 7 \(env_seed 7\), {reason}") as caught:
        evalkit.evaluate(mlp(2, 4, 2), lambda: Failing(how), episodes=12, num_envs=3)
    partial = caught.value.result
    assert (partial.status, partial.episodes_planned) == ("failed", 12)
    assert partial.episodes.index.tolist() == [0, 1, 2, 3, 4, 5]


class Collector:
    def __init__(self, setup, send):
        self.send = send

    def observe(self, transition):
        columns = (transition.index, transition.step, transition.observation[:, 0], transition.next_observation[:, 0])
        self.send(np.stack([*columns, transition.reward, transition.terminated], axis=1))

    def close(self):
        pass


@pytest.mark.parametrize("workers", [1, 2])
def test_observers_see_every_step_with_the_true_final_observation(workers):
    evaluation = Evaluation(
        RunSpec(RunSettings(episodes=3, num_envs=2, workers=workers), mlp(2, 2), lambda: Counting((1, 2)))
    )
    seen = []
    evaluation.play(evaluation.plan(), [WorkerObserver(Collector, seen.append)])
    assert sorted(np.concatenate(seen).tolist()) == [
        [0, 0, 0, 1, 1, 1],
        [1, 0, 0, 1, 1, 0],
        [1, 1, 1, 2, 2, 1],
        [2, 0, 0, 1, 1, 1],
    ]


def test_the_callers_random_state_threads_and_module_are_left_alone(request):
    network = torch.nn.Sequential(mlp(4, 8), torch.nn.Dropout(0.5), mlp(8, 2)).train()
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    before = (torch.get_rng_state(), np.random.get_state()[1].copy())
    evalkit.evaluate(network, "cartpole", episodes=3, deterministic=False)
    assert network.training
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("action", [7, -1, 0.4])
@pytest.mark.parametrize("backend", ["auto", "gymnasium"])
def test_an_action_outside_a_discrete_space_is_never_played(action, backend):
    with pytest.raises(evalkit.RunError, match=r"step 0: the policy's action .* is not in the action space"):
        evalkit.evaluate(lambda observation: action, "mountaincar", env__backend=backend)


def test_a_policys_exception_names_the_episode_that_caused_it():
    def picky(observation):
        assert observation[1] != 3
        return 0

    with pytest.raises(evalkit.RunError, match=r"episode 3 \(env_seed 3\), step 0: the policy raised AssertionError"):
        evalkit.evaluate(picky, Counting, episodes=5)


class Counter(Policy):
    """Its memory is a Python list for each slot."""

    def initial_memory(self, slots):
        return {"seen": np.fromiter(([] for _ in range(slots)), object, slots)}

    def act(self, observation, memory, noise=None, mask=None):
        for seen, now in zip(memory["seen"], observation, strict=True):
            seen.append(now[2])
        return Decision(np.array([int(sum(seen[-3:]) > 0) for seen in memory["seen"]]), memory)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_policys_memory_may_be_any_object_and_starts_afresh(num_envs):
    def plainly(seed):
        seen = []
        return play_plainly(env, lambda now: seen.append(now[2]) or int(sum(seen[-3:]) > 0), seed)

    env = gymnasium.make("CartPole-v1")
    policy = Counter(Task("CartPole-v1", env.observation_space, env.action_space))
    episodes = evalkit.evaluate(policy, "cartpole", episodes=9, num_envs=num_envs).episodes
    assert list(zip(episodes.returns, episodes.length, strict=True)) == [plainly(seed) for seed in range(9)]
