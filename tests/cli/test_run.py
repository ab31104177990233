import csv
import json
import shlex

import pytest
import torch
import yaml

import evalkit
from evalkit.settings.presets import PRESETS
from tests.checkpoints.helpers import printed_command
from tests.toys import mlp

DEMO = ("run", "env=cartpole", "policy=demo", "episodes=5", "env.max_steps=20")
RANDOM = ("run", "env=cartpole", "policy=random")


def pasted(ran):
    """The arguments of the last command that an error suggests."""
    return shlex.split([line for line in ran.err.splitlines() if line.startswith("  evalkit ")][-1])[1:]


def test_a_run_prints_its_table_and_writes_both_files(cli, tmp_path):
    ran = cli(*RANDOM, "episodes=30")
    assert ran.code == 0
    (folder,) = (tmp_path / "results").iterdir()
    stored = json.loads((folder / "result.json").read_text())
    for expected in ("CartPole-v1", "30 episodes", "95% interval", "Std", "Median", "Length", "Truncated", "Returns"):
        assert expected in ran.out
    assert f"{stored['summary']['return']['mean']:.1f}" in ran.out
    with (folder / "episodes.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == list(stored["episodes"][0])
    assert [float(row["return"]) for row in rows] == [episode["return"] for episode in stored["episodes"]]


def test_json_is_the_stored_result_and_python_gives_the_same(cli, tmp_path):
    ran = cli(*RANDOM, "episodes=12", "seed=3", "out=r", "--json")
    assert ran.out == (tmp_path / "r" / "result.json").read_text()
    loaded, direct = evalkit.load_result("r"), evalkit.evaluate("random", "cartpole", episodes=12, seed=3)
    assert loaded.episodes == direct.episodes
    assert (loaded.summary, loaded.env, loaded.policy) == (direct.summary, direct.env, direct.policy)


def test_quiet_prints_nothing_and_runs_never_share_a_default_folder(cli, tmp_path):
    assert [cli(*DEMO, "--quiet").out for _ in range(2)] == ["", ""]
    assert len(list(tmp_path.glob("results/*/result.json"))) == 2


def test_what_an_environment_prints_stays_out_of_the_json(cli, tmp_path):
    (tmp_path / "chatty.py").write_text("from tests.toys import Counting\nprint('hello')")
    ran = cli("run", "env=chatty:Counting", "policy=random", "episodes=2", "--json")
    assert ran.json["status"] == "complete"
    assert "hello" in ran.err


@pytest.mark.parametrize(
    "name",
    [
        *("epoch=3-step=100.ckpt", "model (1).zip", "run[1].pt", "a,b.pt", "modèle.pt", "~best.pt", "#1.pt", "1e5"),
        *("100_000", "it's.pt", "${oc.env:HOME}.pt", "[red]x.pt", "=1+1.pt", "null", "random", "a:b"),
    ],
)
def test_any_real_file_name_works_as_typed(cli, tmp_path, name):
    evalkit.save_policy(mlp(4, 2), tmp_path / name, "cartpole")
    for arguments in ([f"policy={name}"], [name]):
        ran = cli("run", *arguments, "episodes=2")
        assert ran.code == 0, ran.err
        assert f"{name} on CartPole-v1" in ran.out
        assert "random actions" not in ran.out
    assert cli("run", "-m", f"policy={name}", "episodes=2", "--json").json["rows"][0]["policy_path"] == name


def test_a_folder_that_shares_a_presets_name_does_not_hide_it(cli):
    assert cli(*DEMO, "out=demo").code == 0
    assert "reused 5 episodes" in cli(*DEMO, "out=demo").out


def test_a_tilde_is_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    evalkit.save_policy(mlp(4, 2), tmp_path / "home" / "p.pt", "cartpole")
    assert cli("run", "policy=~/p.pt", "episodes=2", "out=~/r").code == 0
    assert (tmp_path / "home" / "r" / "result.json").exists()


def test_the_command_that_an_error_suggests_works_once_filled_in(cli, tmp_path):
    torch.save(mlp(3, 8, 1).state_dict(), tmp_path / "my model.pt")
    ran = cli("run", "env=pendulum", "policy=my model.pt", "episodes=2")
    assert ran.code == 2
    assert "policy.activation" in ran.err
    assert "policy.squash" in ran.err
    assert cli(*printed_command(ran.err, "policy.activation=tanh", "policy.squash=clip")).code == 0


def test_outputs_that_stay_within_one_under_wider_bounds_draw_a_warning(cli, tmp_path):
    network = mlp(3, 1)
    for scale, warns in ((0.01, True), (100, False)):
        torch.save({"weight": network[0].weight * scale, "bias": torch.zeros(1)}, tmp_path / "p.pt")
        ran = cli("run", "env=pendulum", "policy=p.pt", "policy.squash=clip", "episodes=2")
        assert ran.code == 0
        assert ("policy.squash=clip_scale" in ran.err) == warns


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["episods=3"], "Did you mean episodes?"),
        (["activation=relu"], "Did you mean policy.activation?"),
        (["env.max_step=3"], "Did you mean env.max_steps?"),
        (["env=cartpol"], "Did you mean cartpole"),
        (["evaluator=rewrd"], "Did you mean reward?"),
        (["policy.activation=rleu"], "Did you mean relu"),
        (["episodes=many"], "episodes must be auto or a whole number"),
        (["episodes=0"], "from 1 to 1,000,000"),
        (["episodes=1000001"], "from 1 to 1,000,000"),
        (["seed=-1"], "seed must be"),
        (["seed=0,1"], "Add -m"),
        (["env_seeds=[1,1]"], "listed once"),
        (["env_seeds=[1,2"], "cannot read the value of env_seeds"),
        (["deterministic=maybe"], "true or false"),
        (["device=gpu"], "cpu, cuda, cuda:N, mps or auto"),
        (["gate=475"], "gate holds several settings"),
        (["env.kwargs.sutton_barto_reward=no"], "env.kwargs.sutton_barto_reward=false"),
        (["env.wrappers=[3]"], "{_target_:module.Other,size:4}"),
        (["acrobot"], "such as env=acrobot"),
        (["out="], "has no value"),
        (["out=/proc/none"], "cannot write results to /proc/none"),
        (["--config", "none.yaml"], "none.yaml does not exist"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_a_bad_setting_exits_2_with_its_cause_and_leaves_nothing(cli, tmp_path, arguments, expected):
    ran = cli(*RANDOM, *arguments)
    assert (ran.code, ran.out) == (2, "")
    assert expected in ran.err
    assert "Traceback" not in ran.err
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize(
    ("content", "expected"), [(None, "does not exist"), (b"", "empty"), (b"not a checkpoint", "p.pt"), ("half", "p.pt")]
)
def test_a_missing_empty_foreign_or_cut_off_file_exits_2(cli, tmp_path, content, expected):
    if content == "half":
        whole = (PRESETS / "policy" / "demo" / "CartPole-v1.pt").read_bytes()
        content = whole[: len(whole) // 2]
    if content is not None:
        (tmp_path / "p.pt").write_bytes(content)
    ran = cli("run", "env=cartpole", "policy=p.pt")
    assert ran.code == 2
    assert expected in ran.err
    assert "Traceback" not in ran.err


def test_a_failure_exits_3_and_keeps_the_finished_episodes_marked_as_partial(cli):
    ran = cli(
        "run", "env=tests.toys:Failing", "env.kwargs.how=raise", "policy=random", "num_envs=2", "workers=1", "out=r"
    )
    assert ran.code == 3
    assert "episode 7 (env_seed 7)" in ran.err
    assert "Traceback" not in ran.err
    assert "PARTIAL (failed): 6 of 100 episodes" in ran.out
    result = evalkit.load_result("r")
    assert (result.status, len(result.episodes), result.gate) == ("failed", 6, None)


def test_another_runs_results_are_overwritten_only_when_asked(cli):
    assert cli(*DEMO, "out=r").code == 0
    before = evalkit.load_result("r")
    refused = cli(*DEMO, "out=r", "seed=1")
    assert refused.code == 2
    assert evalkit.load_result("r") == before
    assert cli(*pasted(refused)).code == 0
    assert evalkit.load_result("r").episodes.env_seed[0] == 1_000_000


def test_users_presets_extend_the_shipped_ones(cli, tmp_path):
    (tmp_path / "conf" / "env").mkdir(parents=True)
    (tmp_path / "conf" / "env" / "moon.yaml").write_text(
        "# Low gravity\ndefaults: [pendulum, _self_]\nkwargs: {g: 1.6}"
    )
    (tmp_path / "conf" / "experiment").mkdir()
    (tmp_path / "conf" / "experiment" / "quick.yaml").write_text("# @package _global_\nepisodes: 2")
    arguments = ("run", "--config-dir", "conf", "policy=random", "+experiment=quick", "--json")
    result = cli(*arguments, "env=moon", "env.kwargs.max_episode_steps=3").json
    assert (result["env"]["id"], result["env"]["kwargs"]) == ("Pendulum-v1", {"g": 1.6})
    assert [episode["length"] for episode in result["episodes"]] == [3, 3]
    assert "Did you mean moon?" in cli(*arguments, "env=mooon").err
    assert "Low gravity" in cli("list", "--config-dir", "conf").out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_lies_between_presets_and_arguments(cli, tmp_path, encoding):
    lines = ["env: pendulum", "policy: random", "episodes: 7", "seed: 2", "out: runs/${seed}", "gate.min_return: 1e3"]
    text = "\r\n".join(lines)
    (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
    settings = yaml.safe_load(cli("run", "--config", "run.yaml", "seed=4", "--cfg").out)
    assert (settings["env"]["id"], settings["episodes"], settings["out"]) == ("Pendulum-v1", 7, "runs/4")
    assert settings["gate"]["min_return"] == 1000


def test_a_preset_in_the_arguments_replaces_the_config_files(cli, tmp_path):
    (tmp_path / "run.yaml").write_text("defaults: [env: atari, _self_]\nenv: {max_steps: 7}")
    env = yaml.safe_load(cli("run", "--config", "run.yaml", "env=cartpole", "--cfg").out)["env"]
    assert (env["id"], env["kwargs"], env["wrappers"], env["max_steps"]) == ("CartPole-v1", {}, None, 7)
    (tmp_path / "run.yaml").write_text("defaults: [base]")
    assert "name base, and there is no such file" in cli("run", "--config", "run.yaml").err


def test_the_printed_config_reads_back_as_itself(cli, tmp_path):
    (tmp_path / "${x}.pt").touch()
    printed = cli("run", "env=atari", "policy=${x}.pt", "gate.max_drop=5%", "baseline=random", "--cfg").out
    (tmp_path / "run.yaml").write_text(printed)
    assert cli("run", "--config", "run.yaml", "--cfg").out == printed


@pytest.mark.parametrize("preset", sorted(PRESETS.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}={path.stem}")
def test_list_describes_every_shipped_preset(cli, preset):
    lines = cli("list", preset.parent.name).out.splitlines()
    assert any(line.split()[0] == preset.stem and len(line.split()) > 2 for line in lines if line.strip())


@pytest.mark.parametrize("shorter", ["env.max_steps=100", "env.kwargs.max_episode_steps=100"])
def test_cutting_episodes_short_never_solves_a_task(cli, shorter):
    ran = cli("run", "env=mountaincar", "policy=random", shorter, "gate.min_return=solved")
    assert ran.code == 2
    assert "shorter step limit" in ran.err


def test_a_verdict_says_that_episodes_were_cut(cli):
    ran = cli("run", "env=mountaincar", "policy=random", "env.max_steps=100", "gate.min_return=-110", "--json")
    assert "100 episodes were cut at 100 steps" in ran.json["gate"]["sentence"]


def test_no_name_is_broken_at_80_columns(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "MountainCarContinuous-v0" in cli("run", "suite=classic_control", "policy=demo", "episodes=3").out
    levels = ("evaluator=robustness", "evaluator.observation_noise=[0.5]")
    assert "  observation_noise " in cli("run", "env=pendulum", "policy=demo", "episodes=3", *levels).out


def test_an_earlier_runs_steps_do_not_pass_for_this_ones(cli):
    assert "earlier run" not in cli(*DEMO, "record.steps=csv", "out=r").err
    assert "steps.csv is from an earlier run" in cli(*DEMO, "episodes=6", "out=r").err


@pytest.mark.parametrize(
    ("names", "seeds", "doubt"),
    [
        (("step_1", "step_2"), (0, 1), "steps of one"),
        (("a", "b"), (0, 0), "copies of"),
        (("seed0", "seed1"), (0, 1), ""),
    ],
)
def test_a_suite_doubts_runs_that_are_not_independent(cli, tmp_path, names, seeds, doubt):
    (tmp_path / "suite.yaml").write_text("- {env: cartpole, low: 0, high: 500}")
    for name, seed in zip(names, seeds, strict=True):
        evalkit.save_policy(mlp(4, 2, seed=seed), tmp_path / "agents" / f"{name}.pt", "cartpole")
    warnings = cli("run", "suite=suite.yaml", "policy=agents", "episodes=3").err
    assert f"look like {doubt}" in warnings if doubt else "look like" not in warnings
