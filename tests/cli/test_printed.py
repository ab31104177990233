"""What the terminal shows: tables at 80 columns, one message for a cause, commands that run, and ``show``."""

import html
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies as st

import evalkit
from evalkit._util.wording import elided
from evalkit.results.files import load_result
from evalkit.results.names import short_paths
from evalkit_cli.render.console import _wrapped
from tests.conftest import ROOT
from tests.evaluators.checkpoint_folders import ARGUMENTS, save_run, weights
from tests.experiments import tree
from tests.metrics import tank
from tests.toys import mlp

SAMPLES = ROOT / "tests" / "samples"
DEEP = "experiments/2024-05-17/a_long_name_for_the_study"
TOY = [*ARGUMENTS, "env.kwargs.luck=1"]
CARTPOLE = ["run", "env=cartpole", "workers=1", "env.max_steps=12", "episodes=4"]
SEASONS = "env.options={rain:1,season:summer},{rain:2,season:winter}"
KINDS = {
    "one": [*TOY, "it's a/step_1.pt"],
    "drawn": [*CARTPOLE, "demo", "deterministic=false"],
    "swept": [*TOY, "-m", "a/step_100.pt", "deterministic=true,false", "seed=3,4", "episodes=5,6"],
    "gated": [*TOY, "policy=a/*.pt", "gate.min_return=20"],
    "baseline": [*TOY, "a/step_200.pt", "baseline=a/step_300.pt", "gate.max_drop=5%"],
    "configured": ["run", "--config", "run.yaml", "workers=1"],
    "presets": ["run", "-m", "--config-dir", "conf", "env=moon,mars", "policy=demo,random", "episodes=3", "workers=1"],
    "options": [*tank.RUN, "-m", SEASONS, tank.PUMP, "rank_by=-cost", "episodes=5"],
    "never": [*tank.RUN, "random", "scenarios={wet:{options:{rain:5}}}", "metrics.spill=any", "gate.never=spill"],
    "curve": [*TOY, "policy=a/*.pt", "evaluator=curve"],
    "race": [*TOY, "policy=a/*.pt", "evaluator=race"],
    "threshold": [*TOY, "policy=a/*.pt", "evaluator=threshold", "evaluator.reward_threshold=25"],
    "robustness": [*TOY, "a/step_100.pt", "evaluator=robustness", "evaluator.action_noise=[0.1]"],
    "suite": ["run", "suite=tasks.yaml", "demo", "random", "episodes=3", "workers=1", "gate.min_return=99"],
    "experiment": ["run", "policy=runs/{env}/{method}/seed_{run}/*.pt", "episodes=5", "workers=1"],
}


@pytest.fixture
def files(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    save_run("a", {100: 10, 200: 30, 300: 50})
    save_run("it's a", {1: 5})
    Path("conf/env").mkdir(parents=True)
    for name, gravity in {"moon": 1.6, "mars": 3.7}.items():
        Path(f"conf/env/{name}.yaml").write_text(f"id: Pendulum-v1\nkwargs: {{g: {gravity}}}\nmax_steps: 5")
    Path("tasks.yaml").write_text("[{env: pendulum, low: -1200, high: -150, max_steps: 5}]")
    Path("run.yaml").write_text(f"{{env: '{tank.TANK}', policy: random, episodes: 7, gate: {{min_return: -99}}}}")
    for method, amount in {"good": 7, "poor": 1}.items():
        for seed in range(2):
            tree.save(f"runs/Low-v0/{method}/seed_{seed}/final.pt", amount + seed)


def commands_in(text):
    return list(dict.fromkeys(re.findall(r"^ *(evalkit (?:run|train|show|compare|report) .*)$", text, re.MULTILINE)))


def table_rows(text):
    return [line for line in text.splitlines() if line.startswith("  ") and not line.startswith("  evalkit")]


@pytest.mark.parametrize("kind", KINDS)
def test_every_printed_command_runs_and_show_prints_the_same(cli, files, kind):
    ran = cli(*KINDS[kind], "out=out")
    assert ran.code in (0, 1), ran.err
    assert max(map(len, table_rows(ran.out))) <= 80
    again = cli("show", "out")
    assert (again.code, again.out, again.err) == (0, ran.out, ran.err)

    printed = commands_in(ran.out)
    assert printed or kind == "experiment"
    report = cli("report", "out", "out=-")
    assert commands_in(report.out) or kind == "experiment"
    for command in dict.fromkeys([*printed, *commands_in(report.out)]):
        pasted = cli(*shlex.split(command)[1:], "workers=1", "--json")
        assert pasted.code in ((0, 1) if "gate." in command else (0,)), f"{command}\n{pasted.err}"
        assert ("record.video" in command) == ("env_seeds" in command and bool(re.search("CartPole|Pendulum", command)))
        if said := re.search(rf"\((\w+) (\S+)\):\n  {re.escape(command)}\n", ran.out):
            [episode] = pasted.json["episodes"]
            assert (episode | episode.get("metrics", {}))[said[1]] == pytest.approx(float(said[2]), abs=0.051)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "episodes=3"],
        ["run", "-m", "seed=0,1", "episodes=3", "workers=1"],
        ["run", "policy=bare/*.pt", "policy.activation=tanh", "episodes=3"],
        [*TOY, "a/step_100.pt", "out=taken"],
        [*TOY, "policy=a/*.pt", "out=taken"],
        ["inspect", "runs/Low-v0/good/seed_0/final.pt"],
        ["train", "env=cartpole", "train.steps=64", "train.eval_episodes=2", "out=trained"],
    ],
    ids=["no policy", "none in a sweep", "no env", "another run", "another sweep", "inspect", "train"],
)
def test_the_commands_of_hints_run(cli, files, arguments):
    Path("bare").mkdir()
    for seed in range(2):
        torch.save(mlp(4, 8, 2, seed=seed).state_dict(), f"bare/{seed}.pt")
    cli(*TOY, "a/step_300.pt", "out=taken")
    ran = cli(*arguments)
    commands = commands_in(ran.out + ran.err)
    assert commands
    for command in commands:
        pasted = cli(*shlex.split(command)[1:])
        assert pasted.code == 0, f"{command}\n{pasted.err}"


@pytest.mark.parametrize("command", ["", "run", "show", "inspect", "compare", "report", "train", "list"])
def test_help_fits_80_columns_and_cuts_no_sentence(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli(*command.split(), "--help").out.splitlines()
    assert lines[0].startswith("Usage")
    assert [line for line in lines if len(line) > 80 or re.search(r"\w\.\.\.$", line)] == []


def test_a_sweep_says_whose_episode_it_replays_and_a_failed_gate_picks_the_job(cli, files):
    assert "episode of a/step_300.pt (" in cli(*TOY, "policy=a/*.pt").out
    gated = cli(*KINDS["gated"]).out
    assert "episode of a/step_100.pt (" in gated
    assert "Gate: 1 failed, 2 passed." in gated


def test_a_gated_leaderboard_of_long_paths_has_one_line_a_row(cli, files):
    for position, rate in enumerate(("0.001", "0.0003", "0.0001")):
        save_run(f"{DEEP}/learning_rate_{rate}_discount_0.99_entropy_bonus_0.01/checkpoints", {5: 10 * position})
    ran = cli(*TOY, f"policy={DEEP}/*/checkpoints/*.pt", "gate.min_return=10", "env.success_return=15")
    heading, *rows = table_rows(ran.out)
    assert heading.split() == ["Job", "Mean", "95%", "interval", "Gate", "Success"]
    assert [re.search(r"0\.000?\d", row)[0] for row in rows] == ["0.0001", "0.0003", "0.001"]
    assert max(map(len, rows)) <= 80
    assert f"Names are short for {DEEP}/*/checkpoints/step_5.pt" in ran.out

    swept = ["-m", "deterministic=true,false", "seed=0,1", "gate.min_return=10", "episodes=5"]
    heading, *rows = table_rows(cli(*TOY, f"policy={DEEP}/*/checkpoints/*.pt", *swept).out)
    assert heading.split()[:3] + heading.split()[-1:] == ["policy", "deterministic", "seed", "Gate"]
    assert (len({tuple(row.split()[:3]) for row in rows}), len(rows), max(map(len, rows)) <= 80) == (12, 12, True)


def test_each_swept_setting_is_a_column_and_one_that_never_differs_is_not(cli, files):
    heading, *rows = table_rows(cli(*KINDS["swept"]).out)
    assert heading.split()[:4] == ["episodes", "deterministic", "seed", "Mean"]
    assert len({tuple(row.split()[:3]) for row in rows}) == len(rows) == 8
    out = cli(*tank.RUN, tank.PUMP, tank.ALWAYS, "metrics.spill=any").out
    assert "spill" not in table_rows(out)[0]
    assert re.search(r"The same in all: spill 0\.0+, Truncated 100%\.", out)


@pytest.mark.parametrize(
    ("kind", "names"), [("presets", ["moon", "mars"]), ("options", ["rain=1 season=summer", "rain=2 season=winter"])]
)
def test_presets_and_mappings_keep_their_names_in_tables_and_figures(cli, files, kind, names):
    rows = table_rows(cli(*KINDS[kind], "out=out").out)
    assert [row.strip().split("  ")[0] for row in rows[1:3]] == names
    cli("report", "out", "figures=figures")
    drawn = html.unescape(min(Path("figures").glob("*.svg")).read_text())
    assert all(name in drawn for name in names)


def test_an_error_that_every_job_has_is_bad_input_and_said_once(cli, files):
    Path("bare").mkdir()
    for step in range(5):
        torch.save(weights(step), f"bare/step_{step}.pt")
    ran = cli("run", "policy=bare", "workers=1", "out=out")
    assert (ran.code, ran.out, ran.err.count("error:")) == (2, "", 1)
    assert "All 5 jobs fail alike." in ran.err
    with pytest.raises(evalkit.InputError, match="does not fit") as refusal:
        evalkit.sweep("bare", "cartpole")
    assert refusal.value.code == "misfit"

    tree.save("bare/whole.pt", 1)
    ran = cli("run", "policy=bare", "workers=1", "out=out")
    assert (ran.code, ran.err.count("error:"), len(commands_in(ran.err))) == (3, 1, 1)
    assert "Likewise bare/step_1.pt, bare/step_2.pt, bare/step_3.pt and 1 more." in ran.err


def test_warnings_that_differ_only_in_their_numbers_are_one(cli, files):
    err = cli(*KINDS["swept"]).err
    assert err.count("too few") == 1
    assert "and likewise 7 other jobs: 5 episodes are too few" in err
    for step in (100, 200, 300):
        cli(*TOY, f"a/step_{step}.pt", f"out={step}")
    assert cli("compare", "100", "200", "300").err.startswith("warning: every result: 20 episodes are too few")


def test_a_suite_of_several_runs_says_each_doubt_once_and_nothing_of_episodes(cli, files):
    Path("two.yaml").write_text("[{env: Low-v0, low: 0, high: 9}, {env: High-v0, low: 0, high: 90}]")
    for env in tree.TASKS:
        for step in (100, 200):
            tree.save(f"agents/{env}/step_{step}.pt", step / 100, env)
    ran = cli("run", "suite=two.yaml", "policy=agents/{env}/*.pt", "episodes=5", "workers=1")
    few_runs, one_run = ran.err.splitlines()
    assert "with 2 training runs" in few_runs
    assert "checkpoints for Low-v0, High-v0 look like steps of one training run" in one_run


def test_an_interval_that_nothing_shows_needs_no_warning_unless_a_gate_rests_on_it(cli, files):
    assert cli(*KINDS["experiment"], "out=out").err == ""
    assert "too few to trust" not in cli("report", "out", "out=-").out
    assert "too few to trust" in cli(*KINDS["experiment"], "gate.min_return=0").err


@pytest.mark.parametrize("sources", [["old", "new", "gate.max_drop=1"], ["paper", "by=method"]])
def test_show_prints_a_comparison_again_and_gives_no_verdict(cli, files, sources):
    cli(*TOY, "a/step_300.pt", "out=old")
    cli(*TOY, "a/step_100.pt", "out=new")
    cli(*KINDS["experiment"], "out=paper")
    ran = cli("compare", *sources, "out=compared")
    assert ran.code == ("old" in sources)
    before = {path: path.read_bytes() for path in Path("compared").glob("*.*")}
    for name in ("compared", "out=compared", "compared/comparison.json"):
        again = cli("show", name)
        assert (again.code, again.out, again.err) == (0, ran.out, ran.err)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("kind", ["result", "summary", "comparison"])
def test_show_opens_the_files_of_the_first_release(cli, kind):
    file = SAMPLES / f"{kind}-v1.json"
    ran = cli("show", file)
    assert (ran.code, "95% interval" in ran.out) == (0, True)
    assert cli("show", file, "--json").json == json.loads(file.read_text())


def test_show_imports_no_torch(cli, files):
    cli(*KINDS["curve"], "out=out")
    script = (
        "import sys; from evalkit_cli.main import run_cli; sys.exit(run_cli(['show','out']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode == 0


def test_show_tells_why_a_run_stopped_and_does_without_a_jobs_folder(cli, files):
    cli(*TOY, "a/step_100.pt", "env.kwargs.fails_from_seed=7", "num_envs=1", "out=failed")
    ran = cli("show", "failed")
    assert (ran.code, "PARTIAL" in ran.out, load_result("failed").error in ran.err) == (0, True, True)
    cli(*KINDS["gated"], "out=out")
    for folder in Path("out").glob("*step*"):
        shutil.rmtree(folder)
    assert len(table_rows(cli("show", "out").out)) == 4


@pytest.mark.parametrize(
    ("name", "contents", "problem"),
    [
        ("missing", None, "does not exist"),
        (".", None, "holds neither"),
        ("summary.csv", "a,b", "is no JSON file"),
        ("result.json", "{", "not valid JSON"),
        ("result.json", '{"format_version": 99}', "Upgrade"),
        ("other.json", '{"format_version": 1}', "is no result, summary or comparison"),
        ("comparison.json", '{"format_version": 1, "comparisons": [], "warnings": []}', "not as evalkit wrote it"),
    ],
)
def test_show_refuses_what_it_cannot_read(cli, name, contents, problem):
    if contents:
        Path(name).write_text(contents)
    for ran in (cli("show", name), cli("show", name, "--json")):
        assert (ran.code, ran.out, problem in ran.err) == (2, "", True)


NAMES = st.lists(st.lists(st.sampled_from(["seed_", "1", "12/", "rate=", "a", " ", "ppo/"]), max_size=14).map("".join))


@given(NAMES, st.integers(8, 30))
def test_names_that_differ_still_do_when_elided(names, width):
    short = elided(names, width)
    assert len(set(zip(names, short, strict=True))) == len(set(short)) == len(set(names))
    assert all(own == name for own, name in zip(short, names, strict=True) if len(name) <= width)


@given(NAMES)
def test_a_short_path_in_its_pattern_is_the_whole_path(names):
    short, pattern = short_paths(f"some/long/folder/{name}/model.zip" for name in names)
    assert all((pattern or "*").replace("*", own) == path for path, own in short.items())


def test_prose_breaks_neither_a_path_nor_an_interval():
    path = "runs/" + "x" * 30
    assert _wrapped(f"Best: {path} scores a mean of [1.0, 2.0].", 24) == f"Best: {path}\nscores a mean of\n[1.0, 2.0]."
