import copy
import math
import random
import re

import gymnasium
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchrl.envs import GymEnv, TransformedEnv, VecNormV2
from torchrl.record import CSVLogger, TensorboardLogger

import evalkit
from evalkit import Evaluator, InputError, RewardEvaluator, ThresholdEvaluator
from tests.conftest import ROOT
from tests.toys import Counting, PaysItsAction, mlp


class PaysOnce(PaysItsAction):
    action_space = gymnasium.spaces.Box(-100, 100, (1,))
    closed = False

    def __init__(self):
        super().__init__(lengths=(1,))

    def close(self):
        self.closed = True


class Constant(torch.nn.Module):
    def __init__(self, value=0.0):
        super().__init__()
        self.value = torch.nn.Parameter(torch.tensor([float(value)]))

    def forward(self, observation):
        return self.value.expand(len(observation), 1)


class Notes(list):
    def log_scalar(self, name, value, step=None):
        self.append((name, value, step))


def train(evaluator, means):
    """Offer one module that is changed in place, as a trainer's is."""
    policy = Constant()
    for iteration, mean in enumerate(means):
        policy.value.data.fill_(mean)
        policy.iteration = iteration
        evaluator.evaluate(policy, iteration)
    return evaluator


@pytest.mark.parametrize(
    ("eval_freq", "offered", "expected"),
    [
        (1, range(4), [0, 1, 2, 3]),
        (5, range(15), [4, 9, 14]),
        (10, [4, 9, 10, 35, 36, 39], [9, 35, 39]),
        (1000, range(256, 3073, 256), [1024, 2048, 3072]),
    ],
)
def test_a_call_is_due_once_for_each_boundary_passed(eval_freq, offered, expected):
    evaluator = RewardEvaluator(PaysOnce, eval_freq=eval_freq)
    assert [iteration for iteration in offered if evaluator.evaluate(Constant(), iteration)] == expected


def test_is_last_forces_one_evaluation_and_leaves_the_schedule_alone():
    evaluator = RewardEvaluator(PaysOnce, eval_freq=5)
    calls = [(2, True), (2, True), (4, False), (4, True), (9, True), (9, True), (10, False)]
    evaluated = [evaluator.evaluate(Constant(), *call) is not None for call in calls]
    assert evaluated == [True, False, True, False, True, False, True]


def test_the_later_policy_wins_a_tie_and_is_kept_as_it_was():
    evaluator = train(RewardEvaluator(PaysOnce, keep_best=True), [3, 5, 8, 8, 2])
    best = evaluator.get_best_policy()
    assert (evaluator.best_reward, evaluator.best_iteration, best.iteration, best.value.item()) == (8, 3, 3, 8)


def test_the_best_value_is_tracked_without_keep_best():
    evaluator = train(RewardEvaluator(PaysOnce), [-7, -3, -5])
    assert (evaluator.best_reward, evaluator.best_iteration, evaluator.get_best_policy()) == (-3, 1, None)


def test_the_earliest_pass_wins():
    evaluator = train(ThresholdEvaluator(PaysOnce, 5, keep_best=True, logger=Notes()), [3, 5, 8, 8, 2])
    assert (evaluator.best_iteration, evaluator.get_best_policy().value.item()) == (1, 5)
    assert evaluator.logger == [("evaluation_numsteps", 1, iteration) for iteration in (1, 2, 3, 4)]


def test_an_unmet_threshold_logs_and_keeps_nothing():
    evaluator = train(ThresholdEvaluator(PaysOnce, 9, keep_best=True, logger=Notes()), [3, 8])
    assert (evaluator.best_iteration, evaluator.get_best_policy(), evaluator.logger) == (None, None, [])


def test_the_base_evaluator_does_nothing():
    with Evaluator() as evaluator:
        assert evaluator.evaluate(None, 0, is_last=True) is None
        assert evaluator.get_best_policy() is None


def test_csv_and_tensorboard_loggers_get_the_four_scalars_at_the_iteration(tmp_path):
    expected = {"": 3.5, "_std": 2.5, "_max": 6, "_min": 1}
    csv, board = CSVLogger("csv", log_dir=str(tmp_path)), TensorboardLogger("board", log_dir=str(tmp_path))
    for logger in (csv, board):
        evaluator = RewardEvaluator(lambda: Counting((1, 3)), eval_freq=5, num_episodes=2, logger=logger)
        evaluator.evaluate(policy=mlp(2, 2), iteration=4)
    board.experiment.close()
    events = EventAccumulator(str(tmp_path / "board")).Reload()
    for suffix, value in expected.items():
        name = f"evaluation_reward{suffix}"
        assert [(event.step, event.value) for event in events.Scalars(name)] == [(4, value)]
        assert np.loadtxt(tmp_path / "csv" / "scalars" / f"{name}.csv", delimiter=",").tolist() == [4, value]


def test_the_episode_that_counts_is_fixed_by_its_seed_and_not_by_finishing_first():
    evaluator = RewardEvaluator(lambda: Counting((10, 2)), num_envs=2)
    assert evaluator.evaluate(mlp(2, 2), 0).episodes.length.tolist() == [10]


def test_seeds_and_deterministic_reach_the_episodes():
    def play(**settings):
        return RewardEvaluator("cartpole", **settings).evaluate(mlp(4, 2), 0)

    likeliest, sampled = (play(num_episodes=8, seed=2, deterministic=choice) for choice in (True, False))
    assert (likeliest.config["deterministic"], sampled.config["deterministic"]) == (True, False)
    assert likeliest.episodes.returns.tolist() != sampled.episodes.returns.tolist()
    assert sampled.episodes.env_seed.tolist() == list(range(2_000_000, 2_000_008))
    assert play(env_seeds=[7, 3]).episodes.env_seed.tolist() == [7, 3]


def test_random_state_mode_and_buffers_are_untouched():
    class Drawing(Counting):
        def reset(self, **arguments):
            random.random(), np.random.rand(), torch.rand(1)
            return super().reset(**arguments)

    def draws():
        return random.random(), np.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    policy = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout(), torch.nn.Linear(2, 2))
    before = copy.deepcopy(policy.state_dict())
    seed()
    expected = draws()
    seed()
    RewardEvaluator(Drawing, num_episodes=3, deterministic=False, keep_best=True).evaluate(policy, 0)
    assert draws() == expected
    assert all(module.training for module in policy.modules())
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)


def test_a_live_gymnasium_normaliser_is_frozen_only_while_it_is_played():
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    env.reset(seed=0)
    count = env.obs_rms.count
    RewardEvaluator(env, num_episodes=2).evaluate(mlp(4, 2), 0)
    assert env.obs_rms.count == count
    assert env.update_running_mean


def test_a_live_torchrl_normaliser_is_frozen_only_while_it_is_played():
    normaliser = VecNormV2(in_keys=["observation"])
    env = TransformedEnv(GymEnv("CartPole-v1"), normaliser)
    env.rollout(5)
    before = normaliser.loc.clone()
    with RewardEvaluator(env, num_episodes=2) as evaluator:
        evaluator.evaluate(mlp(4, 2), 0)
        assert (normaliser.loc == before).all()
        assert not normaliser.frozen
    evaluator.close()
    assert env.is_closed


def test_close_closes_a_live_environment_and_evaluate_does_not():
    env = PaysOnce()
    with RewardEvaluator(env) as evaluator:
        evaluator.evaluate(Constant(), 0)
        assert not env.closed
    assert env.closed


def test_a_module_that_holds_part_of_a_graph_is_evaluated_and_kept():
    policy = Constant(4)
    policy.latest = policy.value * 2
    evaluator = RewardEvaluator(PaysOnce, keep_best=True)
    evaluator.evaluate(policy, 0)
    assert (evaluator.best_reward, evaluator.get_best_policy().latest.item()) == (4, 8)


def test_keep_best_refuses_a_function_because_training_would_change_it():
    with pytest.raises(InputError, match="cannot copy a function"):
        RewardEvaluator(Counting, keep_best=True).evaluate(lambda observation: 0, 0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"eval_freq": 0},
        {"eval_freq": 2.5},
        {"num_episodes": 0},
        {"reward_threshold": math.inf},
        {"reward_threshold": None},
        {"logger": "csv"},
        {"out": "results"},
        {"seed": -1},
    ],
)
def test_a_bad_argument_is_refused_by_name_before_training_starts(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        ThresholdEvaluator("cartpole", **{"reward_threshold": 1} | arguments)


def test_the_manuals_example_runs_inside_sb3s_learn_and_changes_nothing_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = {}
    guide = (ROOT / "docs/guides/training_loop.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], example)
    logged = np.loadtxt("logs/ppo/scalars/evaluation_reward.csv", delimiter=",")
    assert logged[:, 0].tolist() == [255, 511, 512]
    saved = evalkit.evaluate("best_model.zip", "cartpole", episodes=20)
    assert saved.summary["return"]["mean"] == example["evaluator"].best_reward == logged[:, 1].max()
    alone = example["PPO"]("MlpPolicy", "CartPole-v1", n_steps=256, seed=0).learn(512)
    torch.testing.assert_close(example["model"].policy.state_dict(), alone.policy.state_dict(), rtol=0, atol=0)


def test_an_sb3_models_normaliser_is_left_alone_and_kept_with_the_best_policy():
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("CartPole-v1", seed=0))
    model, evaluator = A2C("MlpPolicy", env, seed=0).learn(50), RewardEvaluator("cartpole", keep_best=True)
    mean = env.obs_rms.mean.copy()
    evaluator.evaluate(model, 0)
    assert env.training
    assert np.array_equal(env.obs_rms.mean, mean)
    model.learn(50)
    best = evaluator.get_best_policy()
    assert np.array_equal(best.get_vec_normalize_env().obs_rms.mean, mean)
    assert evalkit.evaluate(best, "cartpole", episodes=1).summary["return"]["mean"] == evaluator.best_reward
