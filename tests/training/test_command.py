"""``evalkit train``, its settings and the policies that it made for ``policy=demo``."""

import shlex
from pathlib import Path

import pytest
import yaml

import evalkit
from evalkit.settings.presets import PRESETS, from_keywords, preset_names
from evalkit.settings.train import TrainSettings, tuned_settings

TINY = ["env=cartpole", "env.max_steps=20", "train.min_steps=50", "train.steps=1", "train.rescore_episodes=5"]


def settings_of(**keywords):
    return tuned_settings(from_keywords(dict, keywords))


def test_the_plain_command_solves_cartpole_and_prints_how_to_run_it(cli):
    ran = cli("train", "env=cartpole", "algo=ppo", "out=my runs/cp")
    assert ran.code == 0 and "Reached the threshold" in ran.out
    command = shlex.split(ran.out.splitlines()[-1])
    assert command == ["evalkit", "run", "policy=my runs/cp/best.pt"]
    assert cli(*command[1:], "gate.min_return=solved").code == 0


def test_the_printed_command_trains_on_in_the_new_folder(cli):
    lines = cli("train", *TINY).out.splitlines()
    assert "Used up the budget, short of the threshold" in lines[2]
    outcome = cli(*shlex.split(lines[lines.index("Train on:") + 1])[1:], "--json").json
    assert 0 < outcome["resumed_at"] < outcome["steps"] and outcome["summary"]["episodes"] == 5
    assert [folder / "best.pt" for folder in Path("runs").iterdir()] == [Path(outcome["best"])]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("algo=pop", "unknown algo 'pop'"),
        ("algo.name=sac", "reinforce, ppo, trpo"),
        ("algo.max_kl=0.1", "unknown setting algo.max_kl"),
        ("algo.learning_rate=0", "algo.learning_rate must be above 0"),
        ("steps=5", "Did you mean train.steps"),
        ("train.slack_steps=9000000", "the limit is 200,000,000 numbers"),
        ("train.gamma=1.5", "train.gamma must be from 0 to 1"),
        ("train.streams=0", "train.streams must be from 1"),
        ("network.hidden=[0]", "network.hidden must be from 1"),
        ("tuning.pop.x=1", "tuning must be"),
        ("env=cartpol", "Did you mean cartpole"),
        ("env=null", "no environment was given"),
        ("env.kwargs.colour=red", "cannot make CartPole-v1"),
    ],
)
def test_a_bad_setting_is_refused_and_leaves_nothing(cli, setting, message):
    ran = cli("train", "env=cartpole", setting, "out=run")
    assert ran.code == 2 and message in ran.err
    assert not Path("run").exists()


def test_the_printed_settings_read_back_the_same(cli):
    printed = cli("train", "env=pendulum", "algo=trpo", "--cfg").out
    Path("mine.yaml").write_text(printed)
    assert yaml.safe_load(printed)["algo"]["max_kl"] > 0
    assert cli("train", "--config", "mine.yaml", "--cfg").out == printed


def test_a_tuning_follows_the_environment_and_yields_to_given_settings():
    tuned = settings_of(env="pendulum").train
    assert tuned == settings_of(env="Pendulum-v1").train == settings_of(env="hopper", tuning="pendulum").train
    assert tuned != settings_of(env="hopper").train == settings_of(tuning="general").train
    assert settings_of(env="pendulum", train__gamma=0.5).train.gamma == 0.5
    assert settings_of(tuning="none") == TrainSettings()


@pytest.mark.parametrize("tuning", preset_names("tuning"))
def test_every_tuning_suits_every_agent(tuning):
    for group in ("algo", "critic", "network"):
        for name in preset_names(group):
            assert getattr(settings_of(tuning=tuning, **{group: name}), group).name == name


@pytest.mark.parametrize(
    ("env", "bar"),
    [
        ("CartPole-v1", 475),
        ("Acrobot-v1", -100),
        ("Pendulum-v1", -200),
        ("MountainCar-v0", -110),
        ("MountainCarContinuous-v0", 90),
    ],
)
def test_each_demo_policy_is_small_and_solves_its_task(env, bar):
    assert (PRESETS / "policy" / "demo" / f"{env}.pt").stat().st_size < 100_000
    assert evalkit.evaluate("demo", env, episodes=200).summary["return"]["mean"] >= bar
