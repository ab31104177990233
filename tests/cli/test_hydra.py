"""What a Hydra user types means what it means to Hydra."""

import json
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml
from omegaconf import OmegaConf

import evalkit
from evalkit.settings.parsing import dotted
from tests.cli.test_out import GATED, says_passed

PROJECT = {
    "config": "defaults: [env: moon, gate: null, _self_]\npolicy: {path: random}\nepisodes: 5\nseed: 1\nout: null",
    "self_first": "defaults: [_self_, env: moon]\nenv: {kwargs: {g: 3, own: 1}}",
    "self_last": "defaults: [env: moon, _self_]\nenv: {kwargs: {g: 3, own: 1}}",
    "no_self": "defaults: [env: moon]\nenv: {kwargs: {g: 3}}",
    "child": "defaults: [config, _self_, override env: mars]\nepisodes: 6",
    "parts": "defaults: [parts/short@_global_, parts/low@env.kwargs, optional gate: absent, _self_]\nseed: ???",
    "follows": "defaults: [env: moon, gate: '${env}', _self_]",
    "several": "defaults: [env: moon, experiment: [quick, long], _self_]",
    "quiet": "defaults: [config, _self_, override hydra/job_logging: disabled]\nhydra: {output_subdir: null}",
    "grid": "defaults: [config, _self_]\nhydra: {mode: MULTIRUN, sweeper: {params: {env: 'moon,mars', seed: 'range(2)',"
    " +env.kwargs.x: 7}}}",
    "parts/short": "episodes: 2\nseed: 9",
    "parts/low": "g: 0.5",
    "env/base": "id: Pendulum-v1\nmax_steps: 9\nwrappers: [{_target_: a.B, name: x}, {_target_: a.C}]",
    "env/moon": "defaults: [base, _self_]\nkwargs: {g: 1.6}",
    "env/mars": "defaults: [_self_, base, kwargs: windy]\nmax_steps: 4\nframe_skip: 2",
    "env/kwargs/windy": "g: 3.7\nwind: ${..max_steps}",
    "env/kwargs/calm": "g: 3.8",
    "gate/moon": "min_return: -5",
    "gate/mars": "min_return: -6",
    "experiment/quick": "# @package _global_\ndefaults: [override /env: mars]\nepisodes: 3\nenv: {max_steps: 7}",
    "experiment/long": "# @package _global_\nepisodes: 900",
}


def write(files, folder="conf"):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, f"{name}.yaml").write_text(text)


def changed(printed, defaults):
    """The settings that are not at their defaults."""
    return {key: value for key, value in dotted(printed).items() if value != dotted(defaults).get(key)}


def shown(cli, *arguments, command="run"):
    ran = cli(command, *arguments, "--cfg", "job")
    assert ran.code == 0, ran.err
    return yaml.safe_load(ran.out)


@pytest.mark.parametrize(
    "typed",
    [
        "config",
        "config env=mars",
        "config env=mars env/kwargs=calm",
        "config gate=moon episodes=8",
        "config +experiment=quick",
        "config +experiment=quick env=moon",
        "config +experiment=[quick,long]",
        "config +experiment=quick env.max_steps=2",
        "config ~env",
        "config ~env.kwargs.g",
        "config ~env.kwargs.g=1.6 ++env.kwargs.g=2",
        "config ~episodes +env.kwargs.a=1 ++seed=4",
        "config env.wrappers.0.name=y +env.wrappers.1.n=[1,2] env.wrappers.1.n.0=5",
        "config env.kwargs={g:2} +env.options={a:{b:1}}",
        "config out=o/${env.id}/s${seed}",
        "config out=${oc.env:PLACE}/${oc.env:UNSET,x}/${now:%Y} +env.kwargs.n=${oc.env:UNSET,7}",
        "self_first",
        "self_first env=mars",
        "self_last",
        "self_last env=mars",
        "no_self",
        "child",
        "child env=moon",
        "parts",
        "follows",
        "follows env=mars",
        "several",
        "quiet",
    ],
)
@pytest.mark.filterwarnings("ignore:.*missing `_self_`")
@pytest.mark.parametrize(
    "naming", ["-cp conf -cn {}", "--config-dir=conf --config-name={}.yaml", "--config conf/{}.yaml"]
)
def test_settings_are_composed_as_hydra_composes_them(cli, monkeypatch, typed, naming):
    write(PROJECT)
    monkeypatch.setenv("PLACE", "here")
    name, *overrides = typed.split()
    ours, defaults = shown(cli, *naming.format(name).split(), *overrides), shown(cli)
    with hydra.initialize_config_dir(str(Path("conf").resolve()), version_base="1.3"):
        theirs = OmegaConf.to_container(hydra.compose(name, overrides), resolve=True)
    assert changed(ours, defaults) == changed({key: item for key, item in theirs.items() if item is not None}, defaults)


def test_a_sweep_in_a_file_has_the_jobs_of_a_hydra_application(cli):
    write(PROJECT)
    arguments = ["-cp", str(Path("conf").resolve()), "-cn", "grid", "seed=3,4", "episodes=2,3"]
    app = subprocess.run([sys.executable, Path(__file__).with_name("hydra_app.py"), *arguments], capture_output=True)
    theirs = [json.loads(line) for line in app.stdout.splitlines() if line.startswith(b"{")]
    ours, defaults = yaml.safe_load_all(cli("run", *arguments, "--cfg").out), shown(cli)
    assert len(theirs) == 8
    assert [changed(each, defaults) for each in ours] == [changed(each, defaults) for each in theirs]


def test_a_sweep_in_a_file_runs_only_as_a_multirun(cli):
    write({"c": "env: cartpole\npolicy: random\nepisodes: 2\nhydra:\n  sweeper: {params: {seed: '0,1'}}"}, ".")
    assert "no effect without -m" in cli("run", "-cn", "c", "-q").err
    for mode in ("-m", "hydra.mode=MULTIRUN"):
        assert len(cli("run", "-cn", "c", mode, "--json").json["rows"]) == 2
    assert len(cli("run", "-cn", "c", "-m", "hydra.sweeper.params.seed=1,2,3", "--json").json["rows"]) == 3


def test_a_users_config_yaml_is_read_only_when_asked_for(cli):
    write({"config": "episodes: 7", "env/moon": "defaults: [pendulum]"})
    assert shown(cli, "--config-dir", "conf", "env=moon")["episodes"] == 100
    assert shown(cli, "-cp", "conf")["episodes"] == shown(cli, "-cd", "conf", "-cn", "config")["episodes"] == 7


def test_a_typed_preset_that_a_file_outdoes_draws_a_warning(cli):
    write(PROJECT)
    assert (
        "replaces the env.kwargs.g of env=moon"
        in cli("run", "-cp", "conf", "-cn", "self_last", "env=moon", "--cfg").err
    )
    assert not cli("run", "-cp", "conf", "-cn", "self_first", "env=moon", "--cfg").err


def test_an_experiment_needs_no_config_file_to_override(cli):
    write(PROJECT)
    env = shown(cli, "-cd", "conf", "+experiment=quick")["env"]
    assert (env["frame_skip"], env["max_steps"]) == (2, 7)
    assert shown(cli, "-cd", "conf", "+experiment=quick", "env=Acrobot-v1")["env"]["frame_skip"] is None


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("hydra/launcher=joblib", "executor=ray"),
        ("-m hydra/launcher=submitit_slurm seed=0,1", "executor=ray"),
        ("hydra.launcher.n_jobs=4", "workers=N"),
        ("--config conf/slurm.yaml", "hydra/launcher=submitit_slurm"),
        ("hydra/sweeper=optuna", "hydra.sweeper.params"),
        ("hydra.job.chdir=true", "hydra.job.chdir"),
        ("hydra.run.dri=o", "Did you mean hydra.run.dir"),
        ("hydra.mode=both", "RUN or MULTIRUN"),
        ("env=[cartpole,acrobot]", "env holds several settings"),
        ("hydra=3", "hydra must be a mapping"),
        ("~env.kwargs.g", "nothing to remove"),
        ("seed=1 ~seed=2", "as seed is 1"),
        ("env.wrappers.0.name=x", "env.wrappers has 0 items"),
        ("-m seed=0,1 ~seed", "is swept, but"),
        ("out=o/${sede}", "cannot resolve out"),
        ("out=o/${env.max_steps}", "env.max_steps"),
        ("out=${oc.env:UNSET}", "UNSET"),
        ("out=o/${seed", "cannot resolve out"),
        ("-cn slurm", "Add --config-path conf"),
        ("-cp conf -cn slurn", "Did you mean slurm?"),
        ("-cp conf -cn loop", "never end"),
        ("-cp conf -cn open", "gate.min_return is ???"),
        ("-cd conf +experiment=headless", "# @package _global_"),
        ("-cd conf +experiment=haedless", "Did you mean headless?"),
        ("--cfg hydra", "Use --cfg job"),
        ("--resolve", "goes with --cfg"),
        ("-m seed=0,1 out=o${seed} --json", "2 folders"),
    ],
)
def test_what_evalkit_would_not_do_is_refused_with_the_fix(cli, typed, expected):
    write({"slurm": "defaults: [override hydra/launcher: submitit_slurm]", "loop": "defaults: [loop]"})
    write({"open": "gate:\n  min_return: ???", "experiment/headless": "episodes: 3"})
    ran = cli("run", "env=cartpole", "policy=random", *typed.split())
    assert (ran.code, ran.out, "Traceback" in ran.err) == (2, "", False)
    assert expected in " ".join(ran.err.split())


@pytest.mark.parametrize(
    ("typed", "key", "expected"),
    [
        ("out=o/${env.id}/s${seed}/${episodes}${device.name}", "out", "o/CartPole-v1/s0/100cpu"),
        ("episodes=${oc.env:UNSET,7}", "episodes", 7),
        ("policy.name=${oc.env:UNSET,'007'}", "policy.name", "007"),
        ("env=${oc.env:UNSET,acrobot}", "env.id", "Acrobot-v1"),
        ("-m policy=${oc.env:UNSET,a.pt}", "policy.path", "a.pt"),
        ("+tag=x out=o/${tag}", "out", "o/x"),
        ("out=o/${hydra:runtime.choices.env}", "out", "o/cartpole"),
        ("hydra.run.dir=o/${hydra.job.override_dirname} seed=2", "out", "o/env=cartpole,seed=2"),
        ("hydra.run.dir=a hydra.sweep.dir=b", "out", "a"),
        ("-m hydra.run.dir=a hydra.sweep.dir=b", "out", "b"),
        ("--config c.yaml", "out", "of_hydra"),
        ("--config c.yaml -m", "out", None),
        ("--config c.yaml out=typed", "out", "typed"),
        ("hydra.verbose=true hydra/job_logging=none hydra.job.chdir=false hydra/launcher=basic", "seed", 0),
        ("policy=${seed}/a.pt", "policy.path", "\\${seed}/a.pt"),
        ("policy=runs/lr=3/*.pt", "policy.path", "runs/lr=3/*.pt"),
        ("runs/lr=3", "policy.path", "runs/lr=3"),
        ("~/a.pt", "policy.path", "~/a.pt"),
    ],
)
def test_what_is_typed_comes_to(cli, typed, key, expected):
    Path("${seed}").mkdir()
    Path("c.yaml").write_text("hydra:\n  run:\n    dir: of_hydra")
    assert dotted(shown(cli, "env=cartpole", *typed.split()))[key] == expected


@pytest.mark.parametrize("asking", ["--cfg", "--cfg job", "--cfg=job", "-c job --resolve", "--cfg all"])
def test_cfg_shows_the_values_in_force(cli, asking):
    printed = yaml.safe_load(cli("run", *asking.split(), "env=cartpole", "policy=demo").out)
    assert (printed["seed"], printed["episodes"], printed["policy"]["path"]) == (0, 100, "demo")


@pytest.mark.parametrize(
    "typed",
    [
        "env=cartpole policy=random",
        "env=cartpole policy=random env_seeds=[4,9]",
        "env=cartpole policy=random baseline=earlier gate.max_drop=500",
        "suite=tasks.yaml policy=random",
        "env=pendulum policy=random episodes=2 scenarios={a:{kwargs:{g:1}},b:{}}",
    ],
)
def test_what_cfg_job_prints_runs_as_the_same_run(cli, typed):
    def played(out, *arguments):
        assert cli("run", *arguments, f"out={out}").code == 0
        return {path.parent.relative_to(out): path.read_text() for path in Path(out).rglob("episodes.csv")}

    cli("run", "env=cartpole", "policy=random", "seed=3", "episodes=30", "out=earlier")
    Path("tasks.yaml").write_text("- {env: cartpole, episodes: 3, low: 0, high: 9}")
    Path("c.yaml").write_text(cli("run", *typed.split(), "--cfg", "job").out)
    assert played("a", *typed.split()) == played("b", "--config", "c.yaml") != {}


def test_each_out_of_a_sweep_gets_what_its_own_command_would_put_there(cli):
    common = ("run", "env=cartpole", "episodes=30", "out=o/s${seed}")
    assert cli(*common, "-m", "policy=random", "seed=0,1").code == 0
    assert [evalkit.load_result(f"o/s{seed}").episodes.env_seed[0] for seed in (0, 1)] == [0, 1_000_000]
    assert cli(*common, "policy=random", "seed=1").code == 0
    assert cli(*common, "-m", "policy=random,demo", "seed=2,3", "gate.min_return=100").code == 1
    assert [len(evalkit.load_sweep(f"o/s{seed}").rows) for seed in (2, 3)] == [2, 2]


@pytest.mark.parametrize("mistake", ["episods=3", "env_seeds=[1", "--jsno", "--config=none.yaml", "hydra/launcher=x"])
@pytest.mark.parametrize(
    "naming",
    [
        "hydra.run.dir=o",
        "-m hydra.sweep.dir=o",
        "out=${oc.env:UNSET,o}",
        "-m +tag=x,o out=${tag}",
        "-cp conf",
        "-cp=conf -cn=child",
        "-cd conf -cn broken",
        "-cd conf +experiment=nightly",
        "--config conf/child.yaml",
        "--config conf/grid.yaml",
    ],
)
def test_no_pass_outlives_a_refused_command_however_it_names_its_out(cli, naming, mistake):
    write(
        {
            "config": "out: o",
            "child": "defaults: [missing, config]",
            "experiment/nightly": "# @package _global_\nout: o",
        }
    )
    write({"broken": "hydra:\n  run:\n    dir: o\nseed: [1", "grid": "hydra: {mode: MULTIRUN, sweep: {dir: o}}"})
    assert cli(*GATED, "out=o").code == 0
    assert cli(*GATED, *naming.split(), mistake).code == 2
    assert not says_passed(cli)


def test_an_out_that_is_replaced_keeps_its_verdict(cli):
    write({"config": "out: o"})
    cli(*GATED, "-cp", "conf")
    for other in ("hydra.run.dir=p", "~out", "--cfg=job"):
        assert cli(*GATED, "-cp", "conf", other, "episods=3").code == 2
        assert says_passed(cli)


def test_train_takes_the_same_habits(cli):
    write({"config": "defaults: [env: cartpole, algo: trpo, _self_]\nhydra.run.dir: runs/${algo.name}_${seed}"})
    printed = shown(cli, "-cp", "conf", "network.hidden.1=5", "algo=reinforce", command="train")
    assert (printed["out"], printed["network"]["hidden"]) == ("runs/reinforce_0", [32, 5])


def test_train_sweeps_into_a_folder_for_each_run(cli):
    assert cli("train", "-m", "env=cartpole", "seed=0,1", "train.steps=200", "out=runs", "-q").code == 0
    weights = [Path(f"runs/seed={seed}/last.pt").read_bytes() for seed in (0, 1)]
    assert weights[0] != weights[1]


def test_null_in_a_file_switches_a_tuning_off(cli):
    Path("c.yaml").write_text("env: cartpole\ntuning: null")
    untuned = shown(cli, "env=cartpole", "tuning=none", command="train")
    assert shown(cli, "--config", "c.yaml", command="train") == untuned != shown(cli, "env=cartpole", command="train")
