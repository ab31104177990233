import shlex
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, RescaleAction
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.sb3.side_files import find_side_files
from evalkit.checkpoints.formats.sb3.zoo import ATARI, FRAME_STACK, read_zoo_run
from tests.checkpoints.sb3.models import IMAGE, Noise, build, make_model, saved

TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"


def write_run(folder, arguments=None, **config):
    """The files as the Zoo writes them, in the folder that goes with agent.zip."""
    (folder / "agent").mkdir(exist_ok=True)
    for name, content in (("args.yml", {"env": "Pendulum-v1", **(arguments or {})}), ("config.yml", config)):
        (folder / "agent" / name).write_text(
            yaml.dump(OrderedDict(content, train_freq=(1, "episode"), lr=np.float64(1)))
        )


def zoo_run(folder):
    return read_zoo_run(find_side_files(folder / "agent.zip"))


def pendulum(wrap=lambda env: env, frames=None, **kwargs):
    env = DummyVecEnv([lambda: wrap(gymnasium.make("Pendulum-v1", **kwargs))])
    return VecFrameStack(env, frames) if frames else env


def sb3_return(model):
    env, total, done = model.get_env(), 0.0, False
    env.seed(0)
    observation = env.reset()
    while not done:
        observation, (reward,), (done,), _ = env.step(model.predict(observation, deterministic=True)[0])
        total += reward
    return total


def run_as_told(cli, refused):
    """Run the command that a refusal printed."""
    assert refused.code == 2
    (command,) = [line for line in refused.err.splitlines() if line.strip().startswith("evalkit run")]
    ran = cli(*shlex.split(command)[1:])
    assert ran.code == 0, ran.err
    return ran.json["summary"]["return"]["mean"]


def test_a_zoo_run_needs_no_settings(cli, tmp_path):
    model = make_model(env=pendulum(TimeFeatureWrapper, 3, g=4.0))
    write_run(tmp_path, {"env_kwargs": {"g": 4.0, "render_mode": "human"}}, env_wrapper=TIME_FEATURE, frame_stack=3)
    ran = cli("run", f"policy={saved(model, tmp_path, 'agent.zip')}", "episodes=1", "--json")
    assert ran.json["summary"]["return"]["mean"] == pytest.approx(sb3_return(model), rel=1e-3)


@pytest.mark.parametrize(
    "env",
    [
        lambda: pendulum(frames=4),
        lambda: pendulum(TimeFeatureWrapper),
        lambda: pendulum(TimeFeatureWrapper, 2),
        lambda: pendulum(lambda env: FrameStackObservation(env, 4)),
        lambda: pendulum(lambda env: FlattenObservation(FrameStackObservation(env, 4))),
        lambda: pendulum(lambda env: RescaleAction(env, np.float32(-1), np.float32(1))),
    ],
)
def test_wrappers_that_the_zip_only_implies_are_refused_with_the_command_that_adds_them(env, cli, tmp_path):
    model = make_model(env=env())
    refused = cli("run", f"policy={saved(model, tmp_path)}", "env=Pendulum-v1", "episodes=1", "--json")
    assert run_as_told(cli, refused) == pytest.approx(sb3_return(model), rel=1e-3)


def test_an_unknown_wrapper_is_refused_by_name_with_the_command_that_allows_it(cli, tmp_path):
    model = make_model(env=pendulum(lambda env: gymnasium.wrappers.DelayObservation(env, 2), 2))
    write_run(tmp_path, env_wrapper=[{"gymnasium.wrappers.DelayObservation": {"delay": 2}}], frame_stack=2)
    refused = cli("run", f"policy={saved(model, tmp_path, 'agent.zip')}", "episodes=1", "--json")
    assert "DelayObservation" in refused.err
    assert run_as_told(cli, refused) == pytest.approx(sb3_return(model), rel=1e-3)


@pytest.mark.parametrize(
    "arguments, config",
    [
        ({"env": "trap:Pendulum-v1"}, {}),
        ({"env": "${oc.env:HOME}"}, {}),
        ({"env_kwargs": {"g": "${oc.env:HOME}"}}, {}),
        ({"env_kwargs": {"g": {"_target_": "trap.Wrapper"}}}, {}),
        ({}, {"env_kwargs": {"g": np.float64(1)}}),
        ({}, {"env_wrapper": "trap.Wrapper"}),
        ({}, {"env_wrapper": "trap.TimeFeatureWrapper"}),
        ({}, {"vec_env_wrapper": ["trap.Wrapper"]}),
        ({}, {"env_wrapper": {TIME_FEATURE: {"_target_": "trap.Wrapper"}}}),
        ({}, {"frame_stack": "${oc.env:HOME}"}),
    ],
)
def test_a_config_cannot_name_code(arguments, config, cli, tmp_path):
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    write_run(tmp_path, arguments, **config)
    refused = cli("run", f"policy={saved(make_model(env=pendulum()), tmp_path, 'agent.zip')}")
    assert refused.code == 2
    assert "evalkit run" in refused.err
    assert not (tmp_path / "ran").exists()


def test_python_tags_are_never_run(tmp_path):
    (tmp_path / "config.yml").write_text(f"policy: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\nframe_stack: 2")
    assert zoo_run(tmp_path).env == {"wrappers": [{"_target_": FRAME_STACK, "frames": 2}]}
    assert not (tmp_path / "ran").exists()


def test_the_atari_wrapper_keeps_its_arguments_but_never_clips(tmp_path):
    arguments = {"noop_max": 5, "terminal_on_life_loss": False, "clip_reward": True}
    write_run(tmp_path, env_wrapper=[{"stable_baselines3.common.atari_wrappers.AtariWrapper": arguments}])
    assert zoo_run(tmp_path).env["wrappers"] == [{"_target_": ATARI, "noop_max": 5, "restart_on_life_loss": False}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(encoding, tmp_path):
    write_run(tmp_path, env_wrapper=TIME_FEATURE, normalize=True)
    clean, config = zoo_run(tmp_path), tmp_path / "agent/config.yml"
    config.write_text(config.read_text(), encoding, newline="\r\n")
    assert zoo_run(tmp_path) == clean


@pytest.mark.parametrize(
    "text, problem",
    [
        ("a: [", "not valid YAML"),
        ("a: " + "[" * 5000 + "]" * 5000, "levels"),
        ("", "mapping"),
        ("#" * 300_000, "past the limit"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)), "aliases"),
    ],
    ids=["cut off", "deep", "empty", "large", "aliases"],
)
def test_a_damaged_config_is_never_skipped(text, problem, tmp_path):
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(InputError, match=problem):
        zoo_run(tmp_path)


def test_images_that_were_already_scaled_are_refused(tmp_path):
    path = saved(make_model(env=Noise(IMAGE)), tmp_path)
    with pytest.raises(InputError, match="bytes from 0 to 255"):
        build(path, Noise(gymnasium.spaces.Box(0, 1, IMAGE.shape)))


def test_another_environment_is_a_misfit_with_no_guess(cli, tmp_path):
    refused = cli("run", f"policy={saved(make_model(env=pendulum()), tmp_path)}", "env=CartPole-v1")
    assert refused.code == 2
    assert "shape (3,)" in refused.err and "_target_" not in refused.err
