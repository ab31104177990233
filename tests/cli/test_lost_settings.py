"""No setting is dropped or outdone in silence, and no pass outlives a file that is refused."""

import sys
from pathlib import Path

import pytest

from tests.cli.test_hydra import shown, write
from tests.cli.test_out import GATED, says_passed

FILES = {
    "env/bat": "_target_: one.Battery\nk: 3\nj: ${.k}\nmax_steps: 50\ncell: {a: 1, b: 2}",
    "env/bare": "_target_: one.Battery\nj: ${.k}",
    "experiment/big": "# @package _global_\nenv: {kwargs: {k: 6}}",
    "experiment/gated": "# @package _global_\ngate: {min_return: 5}",
    "gate/hard": "min_return: 100",
    "gate/soft": "min_return: 1",
    "gate/len": "max: {length: 5}",
    "hard": "defaults: [gate: hard, _self_]",
    "two": "defaults: [gate: hard, gate: len]",
    "envs": "defaults: [env: cartpole, env: acrobot]",
    "overriding": "defaults: [hard, override gate: len]",
    "prices": "env: {kwargs: {prices: {0: 1, 17: 3}}}",
    "site": "site: {k: 5, j: 1}\nenv: {kwargs: '${site}'}\npolicy: {kwargs: '${env.kwargs}'}",
    "on_site": "defaults: [site, _self_]\nenv: {kwargs: {j: 4}}",
    "shared": "all: [{_target_: a.B, n: 1, m: 2}]\nenv: {wrappers: '${all}'}",
    "early": "env: {kwargs: '${site}'}",
    "named": "s: acrobot\nenv: ${s}",
}
SCENARIOS = {"fixed": "a: {kwargs: {k: 2}}\nb: {}", "seeded": "a: {kwargs: {k: '${seed}', j: '${tag}'}}"}


@pytest.fixture(autouse=True)
def files(cli):
    write(FILES)
    write(SCENARIOS, ".")


@pytest.mark.parametrize(
    ("typed", "key", "expected"),
    [
        ("env=bat +experiment=big env.k=1", "env.kwargs.k", 1),
        ("env=bat env.kwargs.k=9 env.k=1", "env.kwargs.k", 1),
        ("env=bat env.k=1 env.kwargs.k=9", "env.kwargs.j", 9),
        ("env=bare env.kwargs.k=9", "env.kwargs.j", 9),
        ("env=bat env.kwargs.k=9 out=o${env.k}", "out", "o9"),
        ("env=bat env.k=${seed} seed=4 out=o${env.kwargs.k}", "out", "o4"),
        ("env=bat env.kwargs.cell.a=7", "env.kwargs.cell", {"a": 7, "b": 2}),
        ("env=bat env.kwargs.max_steps=9 env.max_steps=8", "env.kwargs.max_steps", 8),
        ("env=bare env.k=1 env.kwargs.max_steps=9 env.max_steps=8", "env.kwargs.max_steps", 9),
        ("env=bat ~env.kwargs.cell.a", "env.kwargs.cell", {"b": 2}),
        ("-cn hard gate=len", "gate.min_return", None),
        ("-cn hard +gate=soft", "gate.min_return", 1),
        ("-cn two gate=[hard,len]", "gate.min_return", 100),
        ("-cn overriding", "gate.min_return", None),
        ("-cn envs", "env.id", "Acrobot-v1"),
        ("-cn prices env.kwargs.prices.17=5 env.kwargs.prices.18=6", "env.kwargs.prices", {0: 1, 17: 5, 18: 6}),
        ("-cn prices ~env.kwargs.prices.17", "env.kwargs.prices", {0: 1}),
        ("-cn site env.kwargs.j=3", "env.kwargs", {"k": 5, "j": 3}),
        ("-cn site env.kwargs={j:3,k:4}", "env.kwargs", {"k": 4, "j": 3}),
        ("-cn site ~env.kwargs.j site.k=6", "env.kwargs", {"k": 6}),
        ("-cn site policy.kwargs.j=3", "policy.kwargs", {"k": 5, "j": 3}),
        ("-cn site policy.kwargs.j=3", "env.kwargs", {"k": 5, "j": 1}),
        ("-cn on_site", "env.kwargs", {"k": 5, "j": 4}),
        ("-cn shared env.wrappers.0.n=3", "env.wrappers", [{"_target_": "a.B", "n": 3, "m": 2}]),
        ("scenarios=seeded.yaml seed=4 +tag=x", "scenarios.a.kwargs", {"k": 4, "j": "x"}),
        ("scenarios=fixed.yaml", "scenarios", "fixed.yaml"),
        ("suite=${s} +s=classic_control", "suite.name", "classic_control"),
        ("-cn named", "env.id", "Acrobot-v1"),
        ("env=e${seed}/env.py:Battery", "env.id", "e\\${seed}/env.py:Battery"),
        ("env=f${seed}/env.py:Battery", "env.id", "f0/env.py:Battery"),
    ],
)
def test_what_is_typed_comes_to(cli, typed, key, expected):
    Path("e${seed}").mkdir()
    found = shown(cli, "-cd", "conf", *typed.split())
    for name in key.split("."):
        found = found[name]
    assert found == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("-cn two", "gate is chosen twice, as hard and as len, so gate.min_return would be dropped"),
        ("-cn hard +gate=len", "choose [hard,len]"),
        ("+gate=hard +gate=len", "choose [hard,len]"),
        ("+experiment=gated +experiment=big", "gate.min_return would be dropped"),
        ("-cn early env.kwargs.j=3 +site={k:1}", "Give site first"),
        ("-m env=bat env.kwargs.k=7,8 env.k=1", "is swept, but env.k replaces it"),
        ("-m env=bat env.k=7,8 scenarios=fixed.yaml", "env.k is swept, but the scenario a replaces it"),
        ("-m env=cartpole env.kwargs.k=7,8 scenarios=fixed.yaml", "is swept, but the scenario a replaces it"),
        ("-m env=cartpole,acrobot scenarios={a:{id:Pendulum-v1}}", "env is swept, but the scenario a replaces it"),
        ("policy=random out=z/${policy}", "Write ${policy.path}"),
        ("env=cartpole out=z/${env}", "Write ${env.id}"),
        ("-c conf/hard.yaml", "--config FILE"),
        ("--cfg conf/hard.yaml", "--config FILE"),
        ("--cfg=conf/hard.yaml", "--config FILE"),
        ("-c hard", "--config FILE"),
        ("--confg conf/hard.yaml", "--config)"),
    ],
)
def test_what_would_be_lost_is_refused_with_the_fix(cli, typed, expected):
    ran = cli("run", "--cfg", "-cd", "conf", *typed.split())
    assert (ran.code, ran.out) == (2, "")
    assert expected in " ".join(ran.err.split())


def test_a_sweep_beside_scenarios_keeps_its_values(cli):
    ran = cli("run", "--cfg", "-m", "env=cartpole", "env.kwargs.j=7,8", "scenarios=fixed.yaml")
    assert (ran.out.count("j: 7"), ran.out.count("j: 8"), ran.out.count("k: 2")) == (2, 2, 2)


@pytest.mark.parametrize(
    ("options", "fix"),
    [("{load_kw:4}", "Write load_kw: 4,"), ("{x=2}", "Write x: 2,"), ("{x: 1,5}", "1.5"), ("{x, y: 1}", "key: value")],
)
@pytest.mark.parametrize(
    ("naming", "text"),
    [("--config=c.yaml", "env: {options: %s}"), ("scenarios=c.yaml", "a:\n  options: %s"), ("suite=c.yaml", "- %s")],
)
def test_a_key_without_a_colon_is_refused(cli, naming, text, options, fix):
    Path("c.yaml").write_text(text % options)
    ran = cli("run", naming, "--cfg")
    assert (ran.code, fix in " ".join(ran.err.split())) == (2, True)


def test_a_null_may_be_left_empty(cli):
    Path("c.yaml").write_text("env:\n  options: {a: , 'b':, c: &c null, d: *c}\n  kwargs:\n    e: &e\n    f: *e")
    env = shown(cli, "--config", "c.yaml")["env"]
    assert env["options"] | env["kwargs"] == dict.fromkeys("abcdef")


def test_cfg_goes_on_taking_a_policy_or_a_setting_after_it(cli):
    assert "path: model.zip" in cli("run", "--cfg", "model.zip").out
    assert cli("run", "--cfg", "scenarios=fixed.yaml").code == 0


@pytest.mark.parametrize("option", ["-c", "--cfg"])
def test_no_pass_outlives_a_config_file_given_to_cfg(cli, option):
    Path("c.yaml").write_text("out: o")
    assert cli(*GATED, "--config", "c.yaml").code == 0
    assert cli(*GATED, option, "c.yaml").code == 2
    assert not says_passed(cli)


@pytest.mark.parametrize("fault", ["metrics: {a", "workers: 1\nworkers: 1", "metrics:\n\ta: sum", "metrics: {a:sum}"])
@pytest.mark.parametrize(
    "naming",
    [
        "name: o\nout: ${name}",
        "policy:\n  # its folder\n  name: o\n  kwargs: {a\nout: ${policy.name}",
        "defaults: [base]\nout: ${name}",
        "defaults: [base\nout: o",
        "out: ${name}\n name: o",
        "hydra:\n  mode: MULTIRUN\n  sweep: {dir: '${name}'}\n  sweeper:\n    params:\n      +name: n,o",
    ],
)
def test_no_pass_outlives_a_broken_file_whose_out_refers_to_other_keys(cli, naming, fault):
    write({"c": f"{naming}\n{fault}\n", "base": "name: o"}, ".")
    assert cli(*GATED, "out=o").code == 0
    assert cli(*GATED, "--config", "c.yaml").code == 2
    assert not says_passed(cli)


@pytest.mark.parametrize(
    "text", ["seed: 3\nmetrics: {a", "seed: [3", "seed:3", "defaults: [base", "hydra:\n  sweeper: {params: {seed: 3"]
)
def test_a_broken_file_leaves_the_folder_of_another_seed_alone(cli, text):
    Path("c.yaml").write_text(f"out: o/${{seed}}\n{text}\n")
    assert cli(*GATED, "out=o/0").code == 0
    assert cli(*GATED, "--config", "c.yaml").code == 2
    assert says_passed(cli)


def test_the_settings_of_several_runs_are_refused_as_such(cli):
    Path("c.yaml").write_text(cli("run", "-m", "seed=0,1", "--cfg", "job").out)
    assert "Split it at each ---" in cli("run", "--config", "c.yaml").err


def test_a_missing_extra_is_named_though_gymnasium_misses_it_first(cli, monkeypatch):
    import gymnasium

    for name in [name for name in sys.modules if name.startswith(("gymnasium.envs.mujoco", "evalkit.envs.benchmarks"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.delitem(gymnasium.registry, "dmc/cartpole-swingup-v0", raising=False)
    ran = cli("run", "env=dmc/cartpole-swingup-v0", "policy=random", "workers=1")
    assert (ran.code, "the 'dmc' extra" in ran.err) == (2, True)


def test_a_replay_draws_no_advice_to_play_more(cli):
    common = ("run", "env=cartpole", "policy=random")
    assert "Play 30" in cli(*common, "episodes=1").err
    assert not cli(*common, "env_seeds=[3]").err


@pytest.mark.parametrize("command", ["run", "compare", "inspect", "show", "list"])
def test_help_shows_no_python_types(cli, command):
    assert "str" not in cli(command, "--help").out.partition("Options:")[0].partition("Arguments:")[2]
