import inspect
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, cartpole

from evalkit import InputError
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.envs.opening import open_env
from evalkit.settings.env import EnvSettings, PerturbSettings


def maker(env_id, kwargs=None, **physics):
    return EnvMaker(EnvSettings(env_id, kwargs or {}, perturb=PerturbSettings(physics=physics)))


def trajectory(env, steps=8):
    env.action_space.seed(0)
    return np.array([env.reset(seed=3)[0], *(env.step(env.action_space.sample())[0] for _ in range(steps))])


def test_cartpole_behaves_as_if_its_source_had_those_constants():
    source = inspect.getsource(CartPoleEnv)
    for name, value in (("masspole", 0.4), ("masscart", 0.5), ("length", 1.0)):
        source = re.sub(rf"self\.{name} = [\d.]+", f"self.{name} = {value}", source)
    namespace = dict(vars(cartpole))
    exec(source, namespace)
    changed = maker("CartPole-v1", masspole=4, masscart=0.5, length=2)
    assert np.array_equal(trajectory(changed.make().env), trajectory(namespace["CartPoleEnv"]()))
    assert open_env(changed.settings).name == "vectorised"


@pytest.mark.parametrize(("env_id", "name", "value"), [("Pendulum-v1", "g", 5.0), ("LunarLander-v3", "gravity", -5.0)])
def test_a_factor_does_what_the_environments_own_argument_does(env_id, name, value):
    expected = trajectory(gymnasium.make(env_id, **{name: value}))
    assert np.array_equal(trajectory(maker(env_id, **{name: 0.5}).make().env), expected)


def test_mujoco_behaves_as_if_its_model_had_been_compiled_heavier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file there
    xml = Path(gymnasium.make("HalfCheetah-v5").unwrapped.fullpath).read_text()
    (tmp_path / "heavy.xml").write_text(xml.replace('settotalmass="14"', 'settotalmass="28"'))
    expected = trajectory(gymnasium.make("HalfCheetah-v5", xml_file=str(tmp_path / "heavy.xml")), 20)
    np.testing.assert_allclose(trajectory(maker("HalfCheetah-v5", mass=2).make().env, 20), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("env_id", "names"),
    [
        ("CartPole-v1", "length masspole force_mag masscart gravity tau"),
        ("Acrobot-v1", "LINK_MASS_1 LINK_MASS_2 LINK_LENGTH_1 LINK_COM_POS_1 LINK_COM_POS_2 LINK_MOI"),
        ("Pendulum-v1", "m l g max_torque"),
        ("MountainCar-v0", "force gravity"),
        ("MountainCarContinuous-v0", "power"),
        ("Hopper-v5", "mass friction gravity damping gear"),
        ("BipedalWalker-v3", "gravity"),
    ],
)
def test_each_parameter_in_the_manual_has_an_effect_on_its_own_instance_alone(env_id, names):
    plain = maker(env_id)
    before = trajectory(gymnasium.make(env_id))
    assert [name for name in names.split() if not plain.has_effect(name, 0.5)] == []
    assert np.array_equal(trajectory(plain.make().env), before)


@pytest.mark.parametrize(("env_id", "name"), [("Acrobot-v1", "LINK_LENGTH_2"), ("LunarLander-v3", "wind_power")])
def test_a_parameter_that_changes_nothing_is_refused_even_beside_one_that_does(env_id, name):
    useful = "LINK_MASS_1" if env_id == "Acrobot-v1" else "gravity"
    with pytest.raises(InputError, match=f"multiplying {name} by 2 changed nothing"):
        maker(env_id, **{useful: 0.5, name: 2})


def test_wind_counts_once_it_is_enabled():
    assert maker("LunarLander-v3", {"enable_wind": True}, wind_power=0.5).make().env.unwrapped.wind_power == 7.5
