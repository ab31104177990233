import itertools

import gymnasium
import mujoco
import numpy as np
import pytest
from torch import nn

import evalkit
from evalkit.envs.backends.gymnasium.single_env import SlotEnv
from tests.evaluators.population.toys import Ramp, affine, seeded

MUJOCO = "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Pusher Reacher Swimmer Walker2d"  # noqa: E501
CLASSIC = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
OTHERS = ["LunarLander-v3", "BipedalWalker-v3", "FrozenLake-v1", "Blackjack-v1"]
BUDGET, GENERATIONS = 31, 4


def steering(space):
    """An agent whose every action depends on every bit of the observation."""

    def act(observation):
        mixed = np.sin(1e6 * np.sum(observation, dtype=np.float64) + np.arange(gymnasium.spaces.flatdim(space)))
        return (0.4 * mixed).astype(np.float32) if space.shape else int(mixed.argmax())

    return act


def unbroken(make, agent):
    """Each generation's fitness, on a Gymnasium environment that is never saved."""
    env, fitness = make(), [0.0] * GENERATIONS
    observation = env.reset(seed=1)[0]
    for generation, _ in itertools.product(range(GENERATIONS), range(BUDGET)):
        observation, reward, terminated, truncated, _ = env.step(agent(observation))
        fitness[generation] += float(reward)
        if terminated or truncated:
            env = make()
            observation = env.reset(seed=generation + 1)[0]
    return fitness


def through_a_file(env, agent, path):
    fitness = []
    for generation in range(1, GENERATIONS + 1):
        with evalkit.Population(env, eval_num_steps=BUDGET, env_transfer=True) as population:
            if generation > 1:
                population.load(path)
            fitness.append(population.evaluate([agent], generation).fitness[0])
            population.save(path)
    return fitness


@pytest.mark.parametrize("env_id", [*CLASSIC, *OTHERS, *(f"{name}-v5" for name in MUJOCO.split())])
def test_env_transfer_through_a_file_equals_unbroken_play_bit_for_bit(env_id, tmp_path):
    def make():
        return gymnasium.make(env_id, max_episode_steps=100)

    agent = steering(make().action_space)
    env = {"id": env_id, "kwargs": {"max_episode_steps": 100}}
    assert through_a_file(env, agent, tmp_path / "state.json") == unbroken(make, agent)


@pytest.mark.parametrize("env_id", ["Ant-v5", "BipedalWalker-v3"])
def test_an_agent_and_its_copy_both_go_on_exactly(env_id):
    agent = steering(gymnasium.make(env_id).action_space)
    expected = unbroken(lambda: gymnasium.make(env_id), agent)
    with evalkit.Population(env_id, eval_num_steps=BUDGET, env_transfer=True) as population:
        population.evaluate([agent, "random"], 1)
        for generation, parents in ((2, [0, 0]), (3, [1, 1]), (4, None)):
            fitness = population.evaluate([agent, agent], generation, parents=parents).fitness
            assert fitness.tolist() == [expected[generation - 1]] * 2


@pytest.mark.parametrize(
    "env",
    [
        {"id": "HalfCheetah-v5", "frame_skip": 2, "kwargs": {"max_episode_steps": 247}},
        {"id": "HalfCheetah-v5", "wrappers": [{"_target_": "gymnasium.wrappers.NormalizeObservation"}]},
        {"id": "Pendulum-v1", "perturb": {"action_delay": 2, "observation_noise": 0.1}},
        {"id": "Pendulum-v1", "backend": "gymnasium", "max_steps": 124},
        {"id": "Humanoid-v5", "backend": "gymnasium", "kwargs": {"terminate_when_unhealthy": False}},
    ],
)
def test_wrappers_frame_skip_and_perturbations_are_restored_too(env, tmp_path):
    agent = steering(gymnasium.make(env["id"]).action_space)
    whole = evalkit.Population(env, eval_num_steps=BUDGET * GENERATIONS).evaluate([agent], 1)
    assert sum(through_a_file(env, agent, tmp_path / "state.json")) == pytest.approx(whole.fitness[0], rel=1e-12)


@pytest.mark.parametrize(
    ("env_id", "parents", "stepper"),
    [
        ("HalfCheetah-v5", [0, 0], (mujoco, "mj_step")),
        ("Reacher-v5", [0, 0], (mujoco, "mj_step")),
        ("BipedalWalker-v3", [1, 0], (SlotEnv, "step")),
    ],
)
def test_a_late_generation_of_one_episode_takes_no_more_steps_than_its_budget(env_id, parents, stepper, monkeypatch):
    env = gymnasium.make(env_id)
    agents = seeded(lambda: nn.Linear(*env.observation_space.shape, *env.action_space.shape), 2)
    population = evalkit.Population(env_id, eval_num_steps=3, env_transfer=True)
    population.evaluate(agents, 1)
    steps, step = itertools.count(), getattr(*stepper)
    monkeypatch.setattr(*stepper, lambda *arguments, **named: (next(steps), step(*arguments, **named))[1])
    assert not any("score" in population.evaluate(agents, g, parents=parents).log for g in range(2, 10))
    assert next(steps) == 8 * 2 * 3


def test_an_environment_that_does_not_replay_is_an_error_and_never_a_wrong_score():
    lengths = itertools.count()

    def unseeded():
        offset = next(lengths)
        return gymnasium.wrappers.TransformObservation(Ramp(), lambda seen: seen + offset, None)

    population, agents = evalkit.Population(unseeded, eval_num_steps=2, env_transfer=True), [affine(0, 0)] * 2
    population.evaluate(agents, 1)
    with pytest.raises(evalkit.RunError, match="agent 1: the same seed and actions led somewhere else"):
        population.evaluate(agents, 2, parents=[0, 0])
