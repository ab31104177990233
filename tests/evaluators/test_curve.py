import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import evalkit
from evalkit._util.files import sha256_of
from evalkit.evaluators.curve import keep_best
from tests.evaluators.checkpoint_folders import ARGUMENTS, SETTINGS, Lottery, save_run, study, weights

CURVE = (*ARGUMENTS, "policy=run", "evaluator=curve", "out=out")


def curve_of(run):
    return [(point["step"], point["mean"]) for point in run["points"]]


def test_the_curve_is_in_step_order_and_the_later_of_equals_wins(tmp_path):
    save_run(tmp_path, {"1k": 8, 20: 3, 100: 5, "2k": 8, 10000: 2})
    torch.save(weights(8), tmp_path / "best.pt")
    sweep = study(tmp_path)
    (run,) = sweep.details["runs"]
    assert curve_of(run) == [(20, 3), (100, 5), (1000, 8), (2000, 8), (10000, 2), (None, 8)]
    assert [point["tied_with_best"] for point in run["points"]] == [False, False, True, True, False, True]
    assert run["best"]["step"] == 2000
    assert {row["step"] for row in sweep.rows} == {20, 100, 1000, 2000, 10000, None}
    assert ["best.pt" in warning for warning in sweep.warnings] == [True]


@pytest.mark.parametrize(("recorded", "expected"), [((900, 300), [(300, 2), (900, 1)]), ((64, 64), [(1, 1), (2, 2)])])
def test_a_recorded_step_beats_the_name_unless_the_count_restarted(tmp_path, recorded, expected):
    for number, step in enumerate(recorded, 1):
        network = torch.nn.Sequential(torch.nn.Linear(1, 1))
        network.load_state_dict(weights(number))
        evalkit.save_policy(network, tmp_path / f"model_{number}.pt", SETTINGS["env"], squash="none", step=step)
    assert curve_of(study(tmp_path).details["runs"][0]) == expected


@pytest.mark.slow
def test_the_winner_among_equally_good_policies_is_unbiased_on_fresh_seeds(tmp_path):
    # With this much luck, a mean of 4 episodes has a standard error of 1.
    save_run(tmp_path, {step: step * 1e-9 for step in range(20)})
    runs = [study(tmp_path, episodes=4, seed=2 * i, env__kwargs={"luck": 2}).details["runs"][0] for i in range(8)]
    assert np.mean([run["best"]["mean"] for run in runs]) > 1.3  # the highest of 20 is expected at 1.87
    assert abs(np.mean([run["best"]["held_out"]["mean"] for run in runs])) < 2 / np.sqrt(len(runs))
    assert np.mean([point["tied_with_best"] for run in runs for point in run["points"]]) > 0.95


def test_fresh_seeds_avoid_the_given_ones(tmp_path):
    out, given = tmp_path / "out", [5, 1_000_001]
    sweep = study(save_run(tmp_path / "run", {1: 1}), env_seeds=given, episodes=None, out=out)
    fresh = evalkit.load_result(out / sweep.details["runs"][0]["best"]["held_out"]["folder"])
    assert fresh.episodes.env_seed.tolist() == [2_000_000, 2_000_001]
    assert len(sweep.rows) == 1


def test_a_crash_on_fresh_seeds_fails_the_run(cli):
    save_run("run", {1: 1})
    ran = cli(*CURVE, "env.kwargs.fails_from_seed=1000")
    assert ran.code == 3
    assert "env_seed 1000000" in ran.err


def test_the_terminal_draws_the_curve_and_names_the_best_with_its_ties(cli):
    save_run("run", {100: 0, 200: 9, 300: 9.01, 400: 4})
    ran = cli(*CURVE, "env.kwargs.luck=0.5")
    best = evalkit.load_sweep("out").details["runs"][0]["best"]
    chart = [line.partition("│")[2] for line in ran.out.splitlines() if "│" in line]
    assert chart[-1].startswith("●")
    assert chart[0].index("*") == {200: 20, 300: 39}[best["step"]]
    assert f"at step {best['step']}. Too close to call: step {500 - best['step']}." in ran.out
    assert f"On fresh seeds it scores {best['held_out']['mean']:.2f} [" in ran.out
    replay = [word for word in shlex.split(ran.out.splitlines()[-1])[1:] if not word.startswith("record.")]
    worst = evalkit.load_result(Path("out", best["folder"])).episodes.returns.min()
    assert cli(*replay, "--json").json["summary"]["return"]["mean"] == worst


def test_each_run_and_each_swept_setting_has_its_own_winner(cli):
    save_run("run/a", {1: 5, 2: 1})
    save_run("run/b", {1: 2, 2: 3})
    ran = cli(*CURVE, "-m", "seed=0,5", "evaluator.keep_best=true")
    best = {run["name"]: run["best"] for run in evalkit.load_sweep("out").details["runs"]}
    assert {name: each["step"] for name, each in best.items()} == {
        f"seed={seed} run/{run}": step for seed in (0, 5) for run, step in (("a", 1), ("b", 2))
    }
    assert all(sha256_of(Path("out", each["kept"])) == sha256_of(Path(each["policy_path"])) for each in best.values())
    assert "On fresh seeds  " in ran.out


def test_a_repeat_plays_only_new_and_rewritten_files(cli):
    save_run("run", {1: 1, 2: 2, 3: 3})
    cli(*CURVE)
    save_run("run", {2: 7, 4: 4})
    summary = cli(*CURVE, "--json").json
    assert [row["episodes_reused"] for row in summary["rows"]] == [20, 0, 20, 0]
    assert curve_of(summary["details"]["runs"][0]) == [(1, 1), (2, 7), (3, 3), (4, 4)]
    assert summary["details"]["runs"][0]["best"]["held_out"]["mean"] == 7


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("step_2.pt", torch.save),
        ("step_2.pth", lambda *arguments: torch.save(*arguments, _use_new_zipfile_serialization=False)),
        ("step_2.safetensors", safetensors.torch.save_file),
    ],
)
def test_a_half_written_file_is_skipped_until_it_is_whole(cli, name, save):
    path = Path(save_run("run", {1: 1}), name)
    save(weights(2), path)
    whole = path.read_bytes()
    for size in (0, 1, 20, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        ran = cli(*CURVE, "--json")
        assert (ran.code, [row["status"] for row in ran.json["rows"]]) == (0, ["complete", "skipped"]), ran.err
        assert f"Skipped {path}" in ran.err
    path.write_bytes(whole)
    assert curve_of(cli(*CURVE, "--json").json["details"]["runs"][0]) == [(1, 1), (2, 2)]


def test_a_folder_with_nothing_whole_yet_is_no_error(cli):
    Path(save_run("run", {}), "step_1.pt").touch()
    ran = cli(*CURVE, "evaluator.keep_best=true")
    assert (ran.code, "1 skipped" in ran.out) == (0, True)


def test_a_file_that_the_trainer_removes_midway_is_skipped(cli, monkeypatch):
    save_run("run", {1: 1, 2: 2})
    step = Lottery.step
    monkeypatch.setattr(Lottery, "step", lambda *both: Path("run/step_2.pt").unlink(missing_ok=True) or step(*both))
    ran = cli(*CURVE, "--json")
    assert (ran.code, [row["status"] for row in ran.json["rows"]]) == (0, ["complete", "skipped"])


def test_a_whole_checkpoint_that_does_not_fit_is_an_error(cli):
    torch.save(torch.nn.Sequential(torch.nn.Linear(3, 1)).state_dict(), Path(save_run("run", {1: 1}), "step_2.pt"))
    ran = cli(*CURVE, "--json")
    assert (ran.code, [row["status"] for row in ran.json["rows"]]) == (3, ["complete", "failed"])


def test_a_mistyped_folder_is_bad_input(cli):
    save_run("runs", {1: 1})
    ran = cli(*CURVE)
    assert (ran.code, "Did you mean runs?" in ran.err) == (2, True)


def test_keep_best_copies_side_files_and_replaces_its_earlier_copy(cli):
    save_run("run", {1: 1, 2: 2})
    Path("run/step_2.pt.yaml").write_text("policy: {squash: none}")
    inside = (*CURVE[:-1], "out=run/out", "evaluator.keep_best=true")
    cli(*inside)
    assert sorted(path.name for path in Path("run/out/best").glob("[!.]*")) == ["step_2.pt", "step_2.pt.yaml"]
    assert evalkit.evaluate("run/out/best/step_2.pt", SETTINGS["env"], episodes=1).summary["return"]["mean"] == 2
    save_run("run", {3: 3})
    assert len(cli(*inside, "--json").json["rows"]) == 3
    assert [path.name for path in Path("run/out/best").glob("[!.]*")] == ["step_3.pt"]


def test_keep_best_never_deletes_the_last_copy_of_a_checkpoint(cli):
    save_run("run", {1: 9, 2: 2})
    cli(*CURVE, "evaluator.keep_best=true")
    best = Path("run/step_1.pt").read_bytes()
    Path("run/step_1.pt").unlink()
    assert "Its copy is now in out/best-1" in cli(*CURVE, "evaluator.keep_best=true").err
    assert Path("out/best-1/step_1.pt").read_bytes() == best
    assert Path("out/best/step_2.pt").exists()


def test_keep_best_never_replaces_the_trainers_own_best_folder(cli):
    save_run("run", {1: 1})
    save_run("out/best", {5: 5})
    assert cli(*CURVE, "evaluator.keep_best=true").code == 2
    assert [path.name for path in Path("out/best").iterdir()] == ["step_5.pt"]


def test_a_file_rewritten_after_it_was_scored_is_not_kept(tmp_path):
    run, out = save_run(tmp_path / "run", {1: 1}), tmp_path / "out"
    rows = study(run, out=out, evaluator__keep_best=True).rows
    scored = sha256_of(run / "step_1.pt")
    save_run(run, {1: -5})
    copies, (warning,) = keep_best.keep(rows, out)
    assert (copies, "has changed" in warning) == ({}, True)
    assert sha256_of(out / "best/step_1.pt") == scored


def test_each_sb3_checkpoint_is_played_and_kept_with_its_own_statistics(cli, corpus):
    shutil.copytree(corpus / "libraries/sb3_checkpoint_series", "run", copy_function=shutil.copyfile)
    Path("run").chmod(0o755)
    command = ("run", "env=cartpole", "policy=run", "evaluator=curve", "episodes=10", "out=out", "workers=1", "--json")
    (run,) = cli(*command, "evaluator.keep_best=true").json["details"]["runs"]
    assert [point["step"] for point in run["points"]] == [2000, 4000, 6000, 8000, 10000]
    for point in run["points"]:
        own = Path(f"run/rl_model_vecnormalize_{point['step']}_steps.pkl")
        assert evalkit.load_result(Path("out", point["folder"])).policy["side_files"] == {str(own): sha256_of(own)}
    kept = evalkit.evaluate(Path("out", run["best"]["kept"]), "cartpole", episodes=10)
    assert kept.summary["return"]["mean"] == run["best"]["mean"]

    for name in ("rl_model_vecnormalize_8000_steps.pkl", "rl_model_10000_steps.zip"):
        Path("run", name).write_bytes(Path("run", name).read_bytes()[:500])
    Path("run/rl_model_vecnormalize_4000_steps.pkl").unlink()
    statuses = [row["status"] for row in cli(*command).json["rows"]]
    assert statuses == ["complete", "failed", "complete", "skipped", "skipped"]
