import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given, settings, strategies as st
from torchrl.envs.utils import check_env_specs

from evalkit.envs.backends.classic.env import ClassicEnv
from evalkit.envs.backends.classic.seeding import first_uniforms
from evalkit.envs.backends.classic.squares import pow2
from evalkit.envs.backends.gymnasium.adapter import GymAdapter
from evalkit.envs.opening import open_env
from evalkit.settings.env import EnvSettings

IDS = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
VARIANTS = [
    ("CartPole-v1", {"sutton_barto_reward": True}),
    ("CartPole-v1", {"max_episode_steps": 7}),
    ("Pendulum-v1", {"g": 3.7}),
    ("MountainCar-v0", {"goal_velocity": 0.03}),
    ("MountainCarContinuous-v0", {"goal_velocity": 0.03}),
]


def lively_actions(env, observation, random):
    """Mostly pushing with the motion, which reaches the walls, the goals and the speed limits; partly at random."""
    push = np.sign(observation[:, -1]) * np.where(random.random(len(observation)) < 0.85, 1, -1)
    space = env.action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return np.where(push > 0, space.n - 1, random.integers(space.n - 1, size=len(push)) * (push == 0))
    return ((push + random.normal(0, 0.3, len(push))) * space.high)[:, None].astype(np.float32)


@pytest.mark.parametrize(("env_id", "kwargs"), [(env_id, {}) for env_id in IDS] + VARIANTS)
@settings(max_examples=3)
@given(seeds=st.lists(st.integers(0, 2**31 - 1), min_size=13, max_size=13))
def test_steps_match_gymnasium_bit_for_bit(env_id, kwargs, seeds):
    env = open_env(EnvSettings(id=env_id, kwargs=kwargs)).batch(len(seeds))
    assert isinstance(env, ClassicEnv)
    references = [gymnasium.make(env_id, **kwargs) for _ in seeds]
    rows, random = np.arange(len(seeds)), np.random.default_rng(seeds)
    observation = env.reset_slots(rows, np.array(seeds))
    assert np.array_equal(observation, [each.reset(seed=seed)[0] for each, seed in zip(references, seeds, strict=True)])
    while len(rows):
        actions = lively_actions(env, observation, random)
        step = env.step_slots(rows, actions)
        expected = zip(
            *(references[row].step(action)[:4] for row, action in zip(rows, actions, strict=True)), strict=True
        )
        for ours, theirs in zip(step[:4], expected, strict=True):
            assert np.array_equal(ours, theirs)
        going = ~(step.terminated | step.truncated)
        rows, observation = rows[going], step.observation[going]


@given(st.lists(st.integers(0, 2**32 - 1), min_size=30, max_size=40))
def test_batched_seeding_draws_what_numpy_draws(seeds):
    seeds += [0, 2**32 - 1]
    assert np.array_equal(first_uniforms(np.array(seeds), 4).T, [np.random.default_rng(s).random(4) for s in seeds])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_squares_round_as_scalar_powers_do(dtype):
    random = np.random.default_rng(0)
    values = (random.uniform(-2, 2, 200_000) * 10.0 ** random.integers(-6, 1, 200_000)).astype(dtype)
    expected = [value**2 for value in values]
    assert np.array_equal(pow2(np, values), expected)
    assert np.array_equal(pow2(np, values[:1000]), expected[:1000])


@pytest.mark.parametrize("env_id", IDS)
def test_torch_dynamics_follow_numpys(env_id):
    backend = open_env(EnvSettings(id=env_id))
    on_numpy, on_torch = backend.batch(32), backend.batch(32, torch.device("cpu"))
    rows, random = np.arange(32), np.random.default_rng(0)
    observation = on_numpy.reset_slots(rows, rows)
    on_torch.reset_slots(rows, rows)
    for _ in range(60):
        actions = lively_actions(on_numpy, observation, random)
        expected, actual = (
            on_numpy.step_slots(slice(None), actions)[:4],
            on_torch.step_slots(slice(None), torch.tensor(actions))[:4],
        )
        for ours, theirs in zip(actual, expected, strict=True):
            assert ours.numpy().dtype == theirs.dtype
            np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-5, atol=1e-5)
        observation = expected[0]


@pytest.mark.parametrize("env_id", IDS)
def test_specs_hold_and_torchrl_resets_are_seeded(env_id):
    env = open_env(EnvSettings(id=env_id)).batch(3)
    check_env_specs(env)
    env.queue_seeds([5, 6, 7])
    assert np.array_equal(env.reset()["observation"][1], gymnasium.make(env_id).reset(seed=6)[0])


@pytest.mark.parametrize(
    "changes",
    [
        {"backend": "gymnasium"},
        {"frame_skip": 2},
        {"wrappers": [{"_target_": "gymnasium.wrappers.FlattenObservation"}]},
    ],
)
def test_what_arrays_cannot_honour_falls_back_to_the_adapter(changes):
    assert isinstance(open_env(EnvSettings(id="CartPole-v1", **changes)).batch(2), GymAdapter)


def test_a_gymnasium_with_other_physics_falls_back_to_the_adapter(monkeypatch):
    step = CartPoleEnv.step

    def with_friction(self, action):
        self.state[1] *= 1 - 1e-12
        return step(self, action)

    monkeypatch.setattr(CartPoleEnv, "step", with_friction)
    assert isinstance(open_env(EnvSettings(id="CartPole-v1")).batch(2), GymAdapter)
