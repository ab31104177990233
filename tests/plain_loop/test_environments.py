"""A user's environment is played as they built it. The expected episodes come from a plain Gymnasium loop."""

import itertools
import os
import shlex
import textwrap

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation

import evalkit
from tests.toys import Counting, codes, mlp, play_plainly, played

HERE = __name__


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def swing(observation):
    return np.clip(observation[2:], -2, 2)


def plainly(env, act, episodes):
    return [play_plainly(env, act, seed) for seed in range(episodes)]


@pytest.fixture
def register():
    def add(entry_point, **more):
        gymnasium.register("Own-v0", entry_point, **more)
        return "Own-v0"

    yield add
    del gymnasium.registry["Own-v0"]


def without_speeds():
    env = gymnasium.make("CartPole-v1")
    return TransformObservation(env, lambda seen: seen * np.float32([1, 0, 1, 0]), env.observation_space)


@pytest.mark.parametrize(
    ("entry_point", "limit", "act"),
    [
        (without_speeds, 500, lean),
        (lambda: gymnasium.make("Pendulum-v1", max_episode_steps=17), None, swing),
        (lambda: gymnasium.wrappers.RescaleAction(gymnasium.make("Hopper-v5"), -4, 4), 30, lambda seen: seen[:3]),
    ],
    ids=["observations", "inner time limit", "actions on MuJoCo"],
)
def test_an_entry_point_keeps_its_wrappers(register, entry_point, limit, act):
    name = register(entry_point, max_episode_steps=limit)
    result = evalkit.evaluate(lambda seen: act(seen.astype(np.float32)), name, episodes=5)
    assert played(result) == plainly(gymnasium.make(name), lambda seen: act(seen.astype(np.float32)), 5)


class Heavy(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.env.g = 30.0


def test_a_wrapper_sets_an_attribute_of_the_layer_beneath():
    from gymnasium.envs.classic_control import PendulumEnv

    wrappers = [{"_target_": f"{HERE}.Heavy"}]
    result = evalkit.evaluate(swing, PendulumEnv, episodes=4, env__wrappers=wrappers, env__max_steps=40)
    assert played(result) == plainly(TimeLimit(PendulumEnv(g=30.0), 40), swing, 4)


class Peek(gymnasium.Wrapper):
    def step(self, action):
        state = self.unwrapped.state
        self.unwrapped.step(-action)
        self.unwrapped.state = state
        return self.env.step(action)


def test_a_look_ahead_earns_nothing():
    result = evalkit.evaluate(swing, "pendulum", episodes=3, env__wrappers=[{"_target_": f"{HERE}.Peek"}])
    assert played(result) == plainly(gymnasium.make("Pendulum-v1"), swing, 3)


class Tiring(Counting):
    """Pays less with each reset of any instance."""

    resets = 0

    def reset(self, **given):
        Tiring.resets += 1
        self.reward = -Tiring.resets
        return super().reset(**given)


def test_a_baseline_finds_the_process_as_the_policy_did():
    result = evalkit.evaluate("random", Tiring, episodes=5, baseline="random", workers="auto")
    assert result.details["baseline"]["difference"] == 0


def test_no_gate_compares_on_a_live_environment_that_has_moved_on():
    with pytest.raises(evalkit.InputError, match="as the policy left it"):
        evalkit.evaluate("random", Tiring(), episodes=5, baseline="random", gate__max_drop=1)


@pytest.mark.parametrize(("policy", "warns"), [(lambda _: 0, True), (mlp(2, 2), False)])
def test_a_function_is_warned_that_observations_take_the_form_of_their_space(policy, warns):
    class Tuples(Counting):
        def observe(self):
            return self.steps, 0

    assert ("converted" in codes(evalkit.evaluate(policy, Tuples, episodes=2))) == warns


WORLD = {}


class Slider(gymnasium.Env):
    """All its instances push the same body."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, WORLD["x"] = 0, self.np_random.uniform(-1, 1)
        return np.float32([WORLD["x"]]), {}

    def step(self, action):
        self.steps += 1
        WORLD["x"] += 0.1 if action else -0.1
        return np.float32([WORLD["x"]]), -abs(WORLD["x"]), False, self.steps == 20, {}


class OnlyOne(Slider):
    def __init__(self):
        assert WORLD.get("owner") != os.getpid(), "the simulator is in use"
        WORLD["owner"] = os.getpid()

    def close(self):
        del WORLD["owner"]


def centre(observation):
    return int(observation[0] < 0)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("kind", [Slider, OnlyOne])
def test_a_shared_simulator_is_found_and_played_alone(kind, workers):
    result = evalkit.evaluate(centre, kind, episodes=30, workers=workers)
    assert played(result) == plainly(Slider(), centre, 30)
    assert codes(result) & {"one_instance", "in_order", "ignores_seed"} == {"one_instance"}


def test_a_population_refuses_a_shared_simulator():
    with pytest.raises(evalkit.InputError, match="disturb each other"):
        evalkit.Population(Slider).evaluate([mlp(1, 2, seed=seed) for seed in range(3)], 1)


def test_a_way_that_is_stated_is_taken_with_no_trial():
    alone = evalkit.evaluate(centre, OnlyOne, episodes=30, workers=2, env__instances="alone")
    assert played(alone) == plainly(Slider(), centre, 30)
    assert (alone.timing["workers"], alone.timing["num_envs"], "one_instance" in codes(alone)) == (2, 2, False)
    assert played(evalkit.evaluate(centre, Slider, episodes=30, env__instances="fresh")) != played(alone)


@pytest.mark.parametrize(("way", "instances"), [("fresh", 12), ("reused", 3), ("alone", 1)])
def test_each_way_makes_so_many_instances(way, instances):
    used = set()

    class Noted(Counting):
        def step(self, action):
            used.add(self)
            return super().step(action)

    evalkit.evaluate("random", Noted, episodes=12, num_envs=3, env__instances=way)
    assert len(used) == instances


class Levels(Counting):
    def __init__(self):
        super().__init__()
        self.levels = np.random.default_rng(4)

    def reset(self, *, seed=None, options=None):
        self.reward = self.levels.uniform()
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.steps, self.reward])


def test_levels_that_follow_the_constructor_are_played_in_order(cli):
    expected = plainly(Levels(), lambda _: 0, 60)
    assert expected[0][0] > 4 > np.mean(expected, 0)[0]
    command = "run", f"env={HERE}:Levels", "policy=random", "gate.min_return=4", "out=o"
    assert [cli(*command, f"episodes={episodes}").code for episodes in (30, 60)] == [1, 1]
    assert "Replay" not in cli(*command, "episodes=60").out
    result = evalkit.load_result("o")
    assert (played(result), "in_order" in codes(result)) == (expected, True)


def test_no_gate_passes_on_the_first_level_of_fresh_instances(cli):
    command = "run", f"env={HERE}:Levels", "policy=random", "env.instances=fresh"
    ran = cli(*command, "gate.min_return=4")
    assert (ran.code, "env.instances=auto" in ran.err) == (2, True)
    assert "same start" in cli(*command).err


def test_a_task_with_one_start_of_its_own_can_pass(cli):
    assert (
        cli("run", "env=tests.toys:FixedStart", "policy=random", "env.instances=fresh", "gate.min_return=4").code == 0
    )


def test_a_map_that_the_constructor_draws_is_said_not_to_repeat(monkeypatch):
    # Chance could draw two maps that play alike, so each of these starts one cell further on.
    starts = itertools.cycle(range(60))
    maps = (textwrap.wrap(("F" * start + "S").ljust(63, "F") + "G", 8) for start in starts)
    monkeypatch.setattr("gymnasium.envs.toy_text.frozen_lake.generate_random_map", lambda: next(maps))
    result = evalkit.evaluate("random", "frozenlake", env__kwargs={"map_name": None}, episodes=200)
    assert "ignores_seed" in codes(result)


class Objectives(Counting):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, -1.0]), *rest


def test_a_vector_reward_is_scored_where_a_wrapper_weighs_it():
    def make():
        weighed = gymnasium.wrappers.TransformReward(Objectives(), lambda parts: parts @ [2, 3])
        return gymnasium.wrappers.ClipReward(weighed, -1, 1)

    assert played(evalkit.evaluate("random", make, episodes=2)) == [(2 * 15 - 3 * 5, 5)] * 2


def test_minus_one_lifts_the_time_limit():
    result = evalkit.evaluate(
        lambda _: 1, "MountainCar-v0", episodes=2, env__kwargs={"max_episode_steps": -1}, env__max_steps=260
    )
    assert played(result) == plainly(TimeLimit(gymnasium.make("MountainCar-v0", -1), 260), lambda _: 1, 2)


def test_a_longer_limit_on_top_is_said_to_have_no_effect():
    longer = [{"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 260}]
    result = evalkit.evaluate(lambda _: 1, "MountainCar-v0", episodes=2, env__wrappers=longer)
    assert (played(result), "no_effect" in codes(result)) == ([(-200, 200)] * 2, True)


@pytest.mark.parametrize("raw_rewards", [True, False])
def test_gymnasiums_life_loss_ends_the_game_only_if_asked(raw_rewards):
    import ale_py  # noqa: F401

    def make(one_life=True):
        game = gymnasium.make("BreakoutNoFrameskip-v4")
        return gymnasium.wrappers.AtariPreprocessing(game, terminal_on_life_loss=one_life)

    result = evalkit.evaluate(lambda _: 1, make, episodes=2, env__raw_rewards=raw_rewards, env__instances="reused")
    assert played(result) == plainly(make(not raw_rewards), lambda _: 1, 2)


@pytest.mark.parametrize(("retired", "inputs", "zeros"), [("Ant-v3", 111, 84), ("Pusher-v2", 23, 0)])
def test_the_advice_for_a_retired_id_gives_the_observations_of_that_time(cli, retired, inputs, zeros):
    refused = cli("run", f"env={retired}", "policy=random")
    advice = shlex.split(refused.err.splitlines()[-1])[1:]
    assert (refused.code, cli(*advice, "episodes=1", "env.max_steps=5", "out=o").code) == (2, 0)
    env, seen = evalkit.load_result("o").env, []
    made = gymnasium.make(env["id"], max_episode_steps=40, **env["kwargs"])
    play_plainly(made, lambda observation: seen.append(observation) or np.zeros(made.action_space.shape), 0)
    assert (len(seen[0]), np.any(np.array(seen)[:, inputs - zeros :])) == (inputs, False)
