import csv
import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch

import evalkit
from evalkit import load_result, load_sweep
from evalkit.checkpoints.questions import OPEN
from tests.jobs.trouble import ENV, SERIAL, exit_code, forked, played, wait_until
from tests.toys import mlp

SAMPLE = Path(__file__).parent.parent / "samples" / "summary-v1.json"
FRAGILE = ("run", "-m", ENV, "policy=random", "seed=1,0,2", "episodes=9", "out=out")


def balancer():
    network = mlp(4, 2)
    network[0].weight.data = torch.tensor([[0.0, 0, 0, 0], [0.1, 0.5, 5, 1]])
    network[0].bias.data.zero_()
    return network


@pytest.fixture
def runs(cli):
    """Three checkpoints, of which the second balances the pole."""
    paths = [f"runs/{name}/model.pt" for name in ("2", "9", "10")]
    for path, network in zip(paths, (mlp(4, 2), balancer(), mlp(4, 2, seed=1)), strict=True):
        Path(path).parent.mkdir(parents=True)
        evalkit.save_policy(network, path, "cartpole")
    return paths


def statuses():
    return [row["status"] for row in load_sweep("out").rows]


def pasted(text):
    text = text.replace(OPEN["policy.activation"], "tanh")
    return [shlex.split(line)[1:] for line in text.splitlines() if line.startswith("  evalkit ")]


@pytest.mark.parametrize("workers", ["1", "2"])
def test_two_envs_by_two_seeds_give_the_records_of_four_separate_runs(cli, workers):
    common = ("policy=random", "episodes=6", "env.max_steps=30")
    ran = cli("run", "-m", "env=cartpole,acrobot", "seed=range(2)", *common, f"workers={workers}", "out=out")
    assert ran.code == 0
    assert ran.out.count("CartPole-v1, 6 episodes each") == ran.out.count("Acrobot-v1, 6 episodes each") == 1
    with Path("out/summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["env"], row["seed"]) for row in rows] == [(e, s) for e in ("cartpole", "acrobot") for s in "01"]
    for row in rows:
        alone = cli("run", f"env={row['env']}", f"seed={row['seed']}", *common, "--json").json
        assert json.loads(Path("out", row["folder"], "result.json").read_text())["episodes"] == alone["episodes"]
        assert float(row["mean"]) == alone["summary"]["return"]["mean"]


def test_a_glob_a_folder_repeats_and_bare_paths_name_the_same_sweep(cli, runs):
    Path("runs/2/notes.json").write_text("{}")
    for way in (["policy=runs/*/*"], ["policy=runs"], [f"policy={path}" for path in runs], runs, [*runs, "runs"]):
        rows = cli("run", *way, "episodes=3", "out=out", "--json").json["rows"]
        assert [row["settings"] for row in rows] == [{"policy": path} for path in runs]
    assert [row["episodes_reused"] for row in rows] == [3, 3, 3]


def test_hydras_glob_chooses_among_presets(cli):
    rows = cli("run", "-m", "env=glob(frozen*)", "policy=random", "episodes=2", "--json").json["rows"]
    assert [row["settings"]["env"] for row in rows] == ["frozenlake", "frozenlake8x8"]


def test_the_leaderboard_tells_ties_from_clear_gaps(cli, runs):
    evalkit.save_policy(balancer(), "runs/twin.pt", "cartpole")
    ran = cli("run", "policy=runs", "episodes=30", "env.max_steps=60", "out=out")
    rows = load_sweep("out").rows
    assert [row["tied_with_best"] for row in rows] == [False, True, False, True]
    assert [row["rank"] == 1 for row in rows] == [False, True, False, True]
    assert rows[0]["gap_to_best"] == pytest.approx(rows[0]["mean"] - 60)
    assert "Best: runs/9/model.pt; 1 of the other 3 is too close to call." in ran.out


def test_one_bad_file_of_three_is_an_error_row_and_a_repeat_plays_only_that_one(cli, runs):
    good = Path(runs[0]).read_bytes()
    Path(runs[0]).write_bytes(good[:100])
    command = ("run", "policy=runs", "episodes=4", "out=out")
    ran = cli(*command, "gate.min_return=400")
    assert (ran.code, statuses()) == (3, ["failed", "complete", "complete"])
    assert f"error: {runs[0]}" in ran.err and "Traceback" not in ran.err
    Path(runs[0]).write_bytes(good)
    assert cli(*command).code == 0
    assert [row["episodes_reused"] for row in load_sweep("out").rows] == [0, 4, 4]


def test_a_checkpoint_that_appears_later_joins_the_sweep(cli, runs):
    command = ("run", "policy=runs", "episodes=4", "out=out", "--json")
    cli(*command)
    evalkit.save_policy(mlp(4, 2), "runs/new.pt", "cartpole")
    assert [row["episodes_reused"] for row in cli(*command).json["rows"]] == [4, 4, 4, 0]


@pytest.mark.parametrize(("bars", "code"), [("10,20", 0), ("10,78", 4), ("78,999,10", 1)])
def test_each_job_has_its_gate_and_the_worst_verdict_is_the_exit_code(cli, bars, code):
    assert cli("run", "-m", ENV, "policy=random", "episodes=30", f"gate.min_return={bars}", "out=out").code == code
    assert Path("out/junit.xml").read_text().count("<testcase") == len(bars.split(","))


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("env=cartpole,cartpol policy=random", "unknown environment cartpol"),
        ("env=cartpole policy=random episodes=5,0", "episodes must be"),
        ("env=pendulum,cartpole policy=random env.kwargs.g=9", "cannot make CartPole-v1"),
        ("env=cartpole,pendulum policy=random gate.min_return=solved", "Pendulum-v1 registers none"),
        ("env=cartpole policy=random seed=0,1 baseline=gone.pt", "gone.pt does not exist"),
        ("env=cartpole,acrobot", "no policy"),
        ("env=cartpole policy=runs/*.pt", "no checkpoint matches"),
        ("env=cartpole policy=random evaluator=reward,critic", "cannot mix evaluators"),
        ("env=cartpole policy=random seed=0,1 executor.address=auto", "only to Ray"),
        ("env=cartpole policy=random seed=range(10001)", "more than 10,000 jobs"),
        ("env=cartpole policy=random seed=range(9999) episodes=range(1,9999)", "more than 10,000 jobs"),
    ],
)
def test_one_bad_setting_refuses_the_whole_sweep(cli, settings, said):
    ran = cli("run", "-m", *settings.split(), "out=out")
    assert (ran.code, said in ran.err, Path("out").exists()) == (2, True, False)


def test_a_changed_checkpoint_replays_its_own_job(cli, runs):
    cli("run", "policy=runs", "episodes=4", "out=out")
    evalkit.save_policy(mlp(4, 2, seed=5), runs[2], "cartpole")
    rows = cli("run", "policy=runs", "episodes=8", "out=out", "--json").json["rows"]
    assert [row["episodes_reused"] for row in rows] == [0 if path == runs[2] else 4 for path in runs]
    assert load_result(Path("out", rows[2]["folder"])).episodes == evalkit.evaluate(runs[2], episodes=8).episodes


def test_a_sweep_and_a_single_run_do_not_share_an_out(cli):
    single = ("run", ENV, "policy=random", "episodes=2")
    for first, second in ((single, FRAGILE), (FRAGILE, single)):
        assert cli(*first, "out=out", "overwrite=true").code == 0
        assert cli(*second, "out=out").code == 2


def test_another_sweep_is_refused_the_same_out(cli):
    cli(*FRAGILE)
    ran = cli(*(word for word in FRAGILE if not word.startswith("seed=")), "seed=5,6")
    assert (ran.code, "already holds the results of other runs" in ran.err) == (2, True)


def test_a_curve_goes_on_after_its_trainer_has_deleted_every_earlier_checkpoint(cli):
    for steps in ((100, 200), (300, 400)):
        shutil.rmtree("run", ignore_errors=True)
        Path("run").mkdir()
        for step in steps:
            evalkit.save_policy(mlp(4, 2, seed=step), f"run/step_{step}.pt", "cartpole", step=step)
        assert cli("run", "policy=run", "evaluator=curve", "episodes=2", "out=out").code == 0


def test_a_fix_that_every_job_needs_is_printed_once_as_the_whole_command(cli):
    for name in "ab":
        torch.save(mlp(4, 8, 2).state_dict(), f"{name} 1.pt")
    (command,) = pasted(cli("run", "env=cartpole", "policy=*.pt", "episodes=2", "out=out").err)
    assert (cli(*command).code, statuses()) == (0, ["complete", "complete"])


def test_a_fix_that_one_job_needs_is_printed_as_a_command_for_that_job(cli, runs):
    torch.save(mlp(4, 8, 2).state_dict(), "runs/bare.pt")
    (command,) = pasted(cli("run", "env=cartpole", "policy=runs", "episodes=2", "out=out").err)
    assert cli(*command, "--json").json["policy"]["path"] == "runs/bare.pt"


@pytest.mark.parametrize(("trouble", "said"), [("SIGKILL", "killed by signal 9"), ("wait", "timeout_s=1")])
def test_a_job_that_dies_or_hangs_fails_alone(cli, trouble, said):
    Path("trouble").write_text(trouble)
    for _ in range(2):  # the second time it is the only job left
        ran = cli(*FRAGILE, *(["timeout_s=1"] if trouble == "wait" else []))
        assert (ran.code, statuses(), said in ran.err) == (3, ["complete", "failed", "complete"], True)


def test_an_interrupted_sweep_writes_its_summary_and_resumes(cli):
    Path("trouble").write_text("interrupt")
    assert (cli(*FRAGILE, *SERIAL).code, statuses()) == (130, ["complete", "interrupted", "interrupted"])
    Path("trouble").unlink()
    assert "reused 16 episodes" in cli(*FRAGILE).out


def test_a_sweep_killed_with_sigkill_leaves_no_worker_and_resumes(cli):
    Path("trouble").write_text("wait")
    sweep = forked(lambda: cli(*FRAGILE, "workers=2", "num_envs=1").code)
    wait_until(lambda: Path("waiting").exists() and len(list(Path("out").glob("*/result.json"))) == 2)
    sweep.kill()
    assert exit_code(sweep) == -signal.SIGKILL
    played()
    # The waiting worker holds the job's lock for as long as it lives.
    wait_until(lambda: "reused" in cli(*FRAGILE, "episodes=7").out and statuses() == ["complete"] * 3)
    Path("trouble").unlink()
    assert cli(*FRAGILE).code == 0
    assert played() == [7, 8]


def test_a_file_name_stays_text_in_the_table_and_the_csv(cli):
    for name in ("=SUM(1)[red].pt", "b.pt"):
        evalkit.save_policy(mlp(4, 2), name, "cartpole")
    assert "=SUM(1)[red].pt" in cli("run", "policy=*.pt", "episodes=2", "out=out").out
    assert ",'=SUM(1)[red].pt," in Path("out/summary.csv").read_text()


def test_from_python_a_sweep_needs_no_folder(runs):
    sweep = evalkit.sweep(runs[:2], episodes=3, env__max_steps=40)
    assert [row["rank"] for row in sweep.rows] == [2, 1]
    assert [path.name for path in Path().iterdir()] == ["runs"]
    with pytest.raises(evalkit.InputError, match="evalkit.sweep"):
        evalkit.evaluate("runs")


def test_a_live_state_dict_is_not_taken_for_settings():
    with pytest.raises(evalkit.InputError, match="Pass the module itself"):
        evalkit.evaluate(mlp(4, 2).state_dict(), "cartpole")


def test_a_version_1_summary_still_opens_and_a_newer_one_is_refused(tmp_path):
    sweep = load_sweep(SAMPLE)
    assert [(row["settings"]["env"], row["status"]) for row in sweep.rows][:2] == [
        ("cartpole", "complete"),
        ("acrobot", "complete"),
    ]
    assert sweep.details["suite"]["agents"][0]["aggregates"].keys() == {"iqm", "mean", "optimality_gap"}
    (tmp_path / "summary.json").write_text('{"format_version": 2}')
    with pytest.raises(evalkit.InputError, match="Upgrade"):
        load_sweep(tmp_path)
