import time

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from torchrl.envs.utils import check_env_specs

import evalkit
from evalkit.envs.backends.gymnasium.adapter import GymAdapter
from evalkit.envs.backends.mujoco.env import LocomotionEnv
from evalkit.envs.opening import open_env
from evalkit.settings.env import EnvSettings
from tests.toys import mlp

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

NAMES = ["Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d"]
ANY = {"exclude_current_positions_from_observation": False, "ctrl_cost_weight": 0.37, "reset_noise_scale": 0.02}
ENDLESS = {"terminate_when_unhealthy": False, "healthy_reward": 3}
VARIANTS = [
    ("HalfCheetah-v5", ANY | {"forward_reward_weight": 1.7}),
    ("Swimmer-v4", ANY),
    ("Hopper-v4", ENDLESS),
    ("Hopper-v5", {"healthy_state_range": [-6, 6]}),
    ("Walker2d-v5", ANY | ENDLESS),
    ("Walker2d-v4", {"healthy_angle_range": [-0.3, 0.3]}),
    ("Ant-v4", {"use_contact_forces": True, "healthy_z_range": [0.4, 0.9]}),
    ("Ant-v5", ANY | {"include_cfrc_ext_in_observation": False, "main_body": 3, "forward_reward_weight": 2.5}),
    ("Ant-v5", ENDLESS | {"healthy_z_range": [0.5, 0.7], "contact_force_range": [-9, 30]}),
    ("Humanoid-v4", ANY | ENDLESS),
    ("Humanoid-v5", ENDLESS | {"include_cvel_in_observation": False, "contact_cost_range": [0.01, 0.05]}),
]


@pytest.mark.parametrize(("env_id", "kwargs"), [(f"{n}-v{v}", {}) for n in NAMES for v in (4, 5)] + VARIANTS)
def test_steps_match_gymnasium_bit_for_bit(env_id, kwargs):
    """Slots end and restart at different times, and each must be blind to the others in the shared simulator."""
    kwargs = kwargs | {"max_episode_steps": 70}
    env = open_env(EnvSettings(id=env_id, kwargs=kwargs)).batch(3)
    assert isinstance(env, LocomotionEnv)
    references, random = [gymnasium.make(env_id, **kwargs) for _ in range(3)], np.random.default_rng(0)
    ended, endings = np.arange(3), 0
    for _ in range(150):
        if len(ended):
            seeds = random.integers(2**31, size=len(ended))
            expected = [references[row].reset(seed=int(seed))[0] for row, seed in zip(ended, seeds, strict=True)]
            assert np.array_equal(env.reset_slots(ended, seeds), expected)
        rows = np.sort(random.choice(3, random.integers(1, 4), replace=False))
        actions = random.uniform(-1.2, 1.2, (len(rows), *env.action_space.shape)).astype(np.float32)
        step = env.step_slots(rows, np.asfortranarray(actions))
        expected = [references[row].step(action)[:4] for row, action in zip(rows, actions, strict=True)]
        for ours, theirs in zip(step[:4], zip(*expected, strict=True), strict=True):
            assert np.array_equal(ours, theirs)
        ended = rows[step.terminated | step.truncated]
        endings += len(ended)
    assert endings >= 3


def test_its_specs_hold():
    check_env_specs(open_env(EnvSettings(id="Hopper-v5")).batch(3))


def test_perturbed_episodes_are_those_of_gymnasiums_own_step():
    perturb = {"physics": {"mass": 1.5, "friction": 0.5}, "action_noise": 0.2, "action_delay": 1}
    ours, theirs = (
        evalkit.evaluate(mlp(11, 8, 3), "hopper", episodes=5, num_envs=3, env__perturb=perturb, env__backend=backend)
        for backend in ("auto", "gymnasium")
    )
    assert (ours.timing["backend"], theirs.timing["backend"]) == ("vectorised", "gymnasium")
    assert ours.episodes == theirs.episodes


@pytest.mark.parametrize(
    "changes",
    [{"info_keys": ["x_velocity"]}, {"success_key": "reward_survive"}, {"kwargs": {"xml_file": "hopper.xml"}}],
)
def test_what_arrays_cannot_honour_falls_back_to_the_adapter(changes):
    assert isinstance(open_env(EnvSettings(id="Hopper-v5", **changes)).batch(2), GymAdapter)


@pytest.mark.parametrize(
    ("name", "other"), [("control_cost", lambda self, action: 0.0), ("is_healthy", property(lambda self: True))]
)
def test_a_gymnasium_with_other_rules_falls_back_to_the_adapter(monkeypatch, name, other):
    monkeypatch.setattr(HopperEnv, name, other)
    assert isinstance(open_env(EnvSettings(id="Hopper-v5")).batch(2), GymAdapter)


def fail():
    raise mujoco.FatalError("out of arena memory")


@pytest.mark.parametrize(
    ("trouble", "settings", "said"),
    [(fail, {}, r", step 4\d: .*out of arena memory"), (lambda: time.sleep(60), {"timeout_s": 1}, ": .*timeout_s=1")],
)
def test_a_simulator_that_fails_or_hangs_names_the_episode(monkeypatch, trouble, settings, said):
    step = mujoco.mj_step

    def troubled(model, data, nstep):
        if data.time > 2:  # later than the trial goes
            trouble()
        step(model, data, nstep)

    monkeypatch.setattr(mujoco, "mj_step", troubled)
    with pytest.raises(evalkit.RunError, match=rf"episode 0 \(env_seed 0\){said}"):
        evalkit.evaluate("random", "HalfCheetah-v5", episodes=2, **settings)


def test_an_argument_that_only_fails_later_is_reported_as_gymnasiums_own_step_would():
    with pytest.raises(evalkit.RunError, match="the environment's step raised KeyError"):
        evalkit.evaluate("random", "Ant-v5", episodes=1, env__kwargs={"main_body": "nope"})
