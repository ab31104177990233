"""Policies with state or preprocessing of their own, and baselines that are not like the policy."""

import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import nn

import evalkit
from tests.checkpoints.helpers import printed_command
from tests.toys import Counting, codes, mlp, play_plainly, played

HERE = __name__
MADE = []


class Pid:
    def __init__(self, kp=0.5):
        self.kp, self.integral = kp, 0.0
        MADE.append(kp)

    def __call__(self, observation):
        self.integral += float(observation[2])
        return np.float32([np.clip(self.kp * observation[2] + 0.02 * self.integral, -2, 2)])


def plainly(make_policy, env=None, episodes=6):
    env = env or gymnasium.make("Pendulum-v1")
    return [play_plainly(env, make_policy(), seed) for seed in range(episodes)]


def test_the_factory_is_called_once_and_a_live_policy_is_left_as_it_was():
    expected, live = plainly(Pid), Pid()
    MADE.clear()
    assert played(evalkit.evaluate(f"{HERE}:Pid", "pendulum", episodes=6)) == expected
    assert played(evalkit.evaluate(live, "pendulum", episodes=6, num_envs=4)) == expected
    assert (len(MADE), live.integral) == (1, 0)


def test_a_model_that_is_loaded_on_first_use_is_loaded_once():
    loads, network = [], None

    def act(observation):
        nonlocal network
        if network is None:
            loads.append(1)
            network = mlp(3, 1)
        return network(torch.tensor(observation)).detach().numpy()

    assert played(evalkit.evaluate(act, "pendulum", episodes=6)) == plainly(lambda: act)
    assert loads == [1]


def test_a_module_that_keeps_nothing_still_takes_whole_batches():
    rows = []

    class Own(nn.Module):
        def forward(self, observation):
            rows.append(len(observation))
            return observation[:, 2:]

    evalkit.evaluate(Own(), "pendulum", episodes=64, env__max_steps=3)
    assert min(rows[-3:]) >= 64


class Gait:
    def __init__(self):
        self.reset()

    def reset(self):
        self.turns = itertools.cycle([2, 2, -2])

    def __call__(self, observation):
        return np.float32([next(self.turns)])


def test_state_that_only_reset_can_reach_is_played_one_episode_at_a_time():
    result = evalkit.evaluate(Gait(), "pendulum", episodes=6, num_envs=4)
    assert (played(result), result.timing["num_envs"]) == (plainly(Gait), 1)


class Observer:
    """Holds a simulator, which either remembers or is scratch space. Its actions seldom show which."""

    def __init__(self, remembers=True):
        import mujoco

        body = '<body><joint type="slide" damping="1"/><geom size=".1"/></body>'
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
        self.data, self.advance = mujoco.MjData(self.model), mujoco.mj_step if remembers else mujoco.mj_kinematics

    def __call__(self, observation):
        self.data.qfrc_applied[0] = 100 * observation[2]
        self.advance(self.model, self.data)
        return int(observation[2] + 0.3 * observation[3] + self.data.qvel[0] > 0)


def test_state_in_a_compiled_object_is_made_anew_or_refused():
    env = gymnasium.make("CartPole-v1")
    assert played(evalkit.evaluate(f"{HERE}:Observer", "cartpole", episodes=6)) == plainly(Observer, env)
    assert played(evalkit.evaluate(Observer(False), "cartpole", episodes=6)) == plainly(lambda: Observer(False), env)
    with pytest.raises(evalkit.InputError, match="MjData"):
        evalkit.evaluate(Observer(), "cartpole")


class Shielded(PPO):
    def predict(self, observation, *given, **named):
        action, state = super().predict(observation, *given, **named)
        return np.clip(action - observation[2:], -2, 2), state


@pytest.mark.parametrize("part", [lambda model: model, lambda model: model.policy], ids=["subclass", "its module"])
def test_an_objects_own_predict_acts(part):
    agent = part(Shielded("MlpPolicy", "Pendulum-v1", seed=0))
    expected = plainly(lambda: lambda observation: agent.predict(observation, deterministic=True)[0], episodes=2)
    assert played(evalkit.evaluate(agent, "pendulum", episodes=2)) == expected


def test_the_same_factory_as_the_baseline_has_its_own_arguments():
    result = evalkit.evaluate(f"{HERE}:Pid", "pendulum", episodes=6, policy__kwargs={"kp": -3}, baseline=f"{HERE}:Pid")
    assert mean_of_baseline(result) == pytest.approx(np.mean(plainly(Pid), 0)[0])


def test_a_generator_with_no_seed_is_seeded_for_each_episode():
    def dice():
        generator = np.random.default_rng()
        return lambda _: generator.integers(2)

    first, second = (evalkit.evaluate(dice(), "cartpole", episodes=30, num_envs=size) for size in (1, 8))
    assert played(first) == played(second)
    assert len(set(played(first))) > 5


class Flipped(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Thrice(gymnasium.Wrapper):
    """It would play on past the end, and pays nothing."""

    def step(self, action):
        for _ in range(3):
            observation, *_ = self.env.step(action)
        return observation, 0.0, False, False, {}


FLIPPED = [{"_target_": f"{HERE}.Flipped"}]


def test_a_policys_wrappers_reach_the_policy_alone():
    result = evalkit.evaluate(Pid(), "pendulum", episodes=6, policy__wrappers=FLIPPED, baseline=Pid(kp=-1))
    rule = evalkit.evaluate(Pid(kp=-1), "pendulum", episodes=6)
    expected = plainly(Pid, Flipped(gymnasium.make("Pendulum-v1")))
    assert played(result) == expected
    assert (result.env, list(result.episodes.first_obs_hash)) == (rule.env, list(rule.episodes.first_obs_hash))
    assert mean_of_baseline(result) == pytest.approx(np.mean(plainly(lambda: Pid(kp=-1)), 0)[0])
    assert result.details["baseline"]["paired"]


def test_the_score_is_taken_beneath_a_policys_wrappers():
    result = evalkit.evaluate("random", Counting, episodes=2, policy__wrappers=[{"_target_": f"{HERE}.Thrice"}])
    assert played(result) == [(15, 2)] * 2


def mean_of_baseline(result):
    return result.summary["return"]["mean"] - result.details["baseline"]["difference"]


def test_a_baseline_takes_settings_of_its_own(cli):
    ran = cli(
        *("run", "env=pendulum", "policy=demo", f"baseline={HERE}:Pid", "baseline.kwargs.kp=6", "episodes=6"),
        *(f"baseline.wrappers=[{{_target_:{HERE}.Flipped}}]", "out=o"),
    )
    expected = plainly(lambda: Pid(kp=6), Flipped(gymnasium.make("Pendulum-v1")))
    assert (ran.code, mean_of_baseline(evalkit.load_result("o"))) == (0, pytest.approx(np.mean(expected, 0)[0]))


class Mine(nn.Sequential):
    pass


@pytest.mark.parametrize(
    ("saved", "setting"),
    [(mlp(4, 8, 2).state_dict(), "baseline.activation"), (Mine(nn.Linear(4, 2)), "baseline.trust")],
)
def test_advice_about_the_baseline_names_its_settings_and_runs(cli, saved, setting):
    torch.save(saved, "old.pth")
    refused = cli("run", "env=cartpole", "policy=demo", "baseline=old.pth", "episodes=3")
    advice = printed_command(refused.err, "baseline.activation=tanh")
    assert (refused.code, advice[-1].startswith(setting), cli(*advice).code) == (2, True, 0)


def test_a_result_is_a_baseline_in_python():
    earlier = evalkit.evaluate(Pid(), "pendulum", episodes=7, seed=3)
    result = evalkit.evaluate("demo", "pendulum", baseline=earlier, gate__max_drop=0)
    assert (list(result.episodes.env_seed), result.gate["verdict"]) == (list(earlier.episodes.env_seed), "pass")
    with pytest.raises(evalkit.InputError, match="cannot reach"):
        evalkit.evaluate("demo", "pendulum", baseline=earlier, baseline__kwargs={"kp": 1})


@pytest.mark.parametrize(
    ("wrapper", "baseline", "warns"),
    [
        (f"{HERE}.Flipped", f"{HERE}:Pid", True),
        (f"{HERE}.Flipped", "demo", False),
        ("gymnasium.wrappers.RecordEpisodeStatistics", f"{HERE}:Pid", False),
    ],
)
def test_a_baseline_of_another_kind_behind_the_tasks_wrappers_is_warned_of(wrapper, baseline, warns):
    result = evalkit.evaluate("demo", "pendulum", episodes=3, env__wrappers=[{"_target_": wrapper}], baseline=baseline)
    assert any("policy.wrappers" in warning for warning in result.warnings) == warns


def test_a_live_factory_gets_the_frame_skip_that_the_checkpoint_records(tmp_path):
    evalkit.save_policy(mlp(4, 2), tmp_path / "skips.pt", {"id": "CartPole-v1", "frame_skip": 4})
    named, live = (
        evalkit.evaluate(tmp_path / "skips.pt", env) for env in (None, lambda: gymnasium.make("CartPole-v1"))
    )
    assert played(live) == played(named)
    assert all(score > length for score, length in played(live))


class Signs(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (3,)), spaces.MultiBinary(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.signs, {}

    def step(self, action):
        return self.signs, float(np.sum(action == (self.signs > 0))), True, False, {}


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()], ids=["logits", "probabilities"])
def test_bits_are_read_from_logits_or_probabilities(last):
    layer = nn.Linear(3, 3, bias=False)
    layer.weight.data = torch.eye(3)
    assert played(evalkit.evaluate(nn.Sequential(layer, last), Signs, episodes=20)) == [(3, 1)] * 20


@pytest.mark.parametrize("context", [lambda: torch.autocast("cpu", torch.bfloat16), lambda: torch.device("meta")])
def test_the_callers_torch_state_changes_nothing(context):
    with context():
        within = evalkit.evaluate("demo", "pendulum", episodes=5)
    assert played(within) == played(evalkit.evaluate("demo", "pendulum", episodes=5))
    assert codes(within) <= {"few_episodes"}
