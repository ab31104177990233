import gymnasium
import pytest

import evalkit
from evalkit.envs import lookup
from evalkit.settings.presets import preset_names

OWN_ENV = """
import gymnasium
from tests.toys import Counting

gymnasium.register("Own-v0", lambda **kwargs: Counting(**kwargs), max_episode_steps=3, kwargs={"lengths": [9]})

def make(reward):
    return Counting(reward=reward)
"""


@pytest.mark.parametrize("preset", [name for name in preset_names("env") if not name.startswith(("atari", "minigrid"))])
def test_every_preset_plays(preset):
    result = evalkit.evaluate("random", preset, episodes=1, env__max_steps=2)
    assert result.env["id"] in gymnasium.registry or "game" in result.env
    assert 1 <= result.episodes.length[0] <= 2


@pytest.mark.parametrize(
    ("env_id", "named", "offered"),
    [
        ("HalfCheetah-v3", "HalfCheetah-v4, HalfCheetah-v5", "env=HalfCheetah-v4"),
        ("LunarLander-v2", "LunarLander-v3", "env=LunarLander-v3"),
        ("CartPole", "CartPole-v0, CartPole-v1", "env=CartPole-v1"),
    ],
)
def test_a_retired_id_is_never_upgraded_quietly(cli, env_id, named, offered):
    ran = cli("run", f"env={env_id}", "policy=random")
    assert ran.code == 2
    assert f"it has {named}" in ran.err
    assert f"evalkit run policy=random {offered}" in ran.err


def test_a_missing_engine_names_its_extra(cli, monkeypatch):
    monkeypatch.setattr(lookup, "find_spec", lambda name: None)
    ran = cli("run", "env=hopper", "policy=random")
    assert ran.code == 2
    assert "'mujoco' extra" in ran.err
    assert 'pip install "gymnasium[mujoco]"' in ran.err


def test_a_users_module_in_the_working_directory_gives_an_id_or_a_factory(cli, tmp_path):
    (tmp_path / "own_env.py").write_text(OWN_ENV)
    by_id = cli("run", "env=own_env:Own-v0", "policy=random", "episodes=1", "--json").json["episodes"][0]
    assert (by_id["return"], by_id["truncated"], by_id["capped"]) == (6, True, False)
    by_factory = cli("run", "env=own_env:make", "env.kwargs.reward=2", "policy=random", "episodes=1", "--json").json
    assert by_factory["episodes"][0]["return"] == 10


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["env=no_such_module:Env-v0"], "cannot import no_such_module"),
        (["env=cartpole", "env.kwargs.gravity=3"], "unexpected keyword argument 'gravity'"),
        (["env=cartpole", "env.wrappers=[{_target_:gymnasium.wrappers.ClipActon}]"], "Did you mean ClipAction"),
        (["env=tests.toys:Countin"], "Did you mean Counting"),
        (["env=envs/mine:Mine"], "by its file, as envs/mine.py."),
        (["env=os:getcwd"], "is not an environment"),
    ],
)
def test_an_environment_that_cannot_be_made_is_bad_input(cli, settings, cause):
    ran = cli("run", "policy=random", *settings)
    assert ran.code == 2
    assert cause in ran.err
