from pathlib import Path

import pytest
import torch

from tests.evaluators.checkpoint_folders import ARGUMENTS, save_run, study, weights

THRESHOLD = (*ARGUMENTS, "policy=runs", "evaluator=threshold", "out=out")


def test_the_earliest_pass_wins_and_is_kept(cli):
    save_run("runs", dict(enumerate([3, 5, 8, 8, 2])))
    ran = cli(*THRESHOLD, "evaluator.reward_threshold=5", "evaluator.keep_best=true")
    assert (ran.code, "First reaches 5 at step 1:" in ran.out) == (0, True)
    assert [path.name for path in Path("out/best").glob("*.pt")] == ["step_1.pt"]


def test_an_unmet_threshold_is_not_reached_and_another_needs_no_new_episode(cli):
    save_run("runs", {0: 3, 10: 8})
    ran = cli(*THRESHOLD, "evaluator.reward_threshold=9", "evaluator.keep_best=true")
    assert (ran.code, "9 is not reached" in ran.out, Path("out/best").exists()) == (0, True, False)
    for threshold, step in ((9, None), (3, 0)):
        summary = cli(*THRESHOLD, f"evaluator.reward_threshold={threshold}", "--json").json
        assert summary["details"]["runs"][0]["step"] == step
        assert [row["episodes_reused"] for row in summary["rows"]] == [20, 20]


def test_runs_are_ranked_by_their_first_step_and_not_by_their_return(cli):
    runs = {"a": {10: 1, 900: 50}, "b": {10: 1, 900: 2}, "c": {10: 1, 80: 6}, "d": {80: 9, 900: 1}}
    for name, means in runs.items():
        save_run(f"runs/{name}", means)
    ranked = cli(*THRESHOLD, "evaluator.reward_threshold=5", "--json").json["details"]["runs"]
    expected = [("runs/c", 1, 80), ("runs/d", 1, 80), ("runs/a", 3, 900), ("runs/b", None, None)]
    assert [(run["name"], run["rank"], run["step"]) for run in ranked] == expected
    lines = [line.split() for line in cli(*THRESHOLD, "evaluator.reward_threshold=5").out.splitlines()]
    assert ["runs/a", "3", "900", "900", "900"] in lines
    assert ["runs/b", "-", "not", "reached", "-", "-"] in lines


def test_a_pass_within_the_noise_is_bracketed(tmp_path):
    save_run(tmp_path, {1: 0, 2: 5, 3: 10})
    sweep = study(tmp_path, "threshold", evaluator__reward_threshold=5, env__kwargs={"luck": 1})
    (run,) = sweep.details["runs"]
    assert (run["step_low"], run["step_high"]) == (2, 3)


def test_a_deleted_checkpoint_that_may_have_been_first_is_named_on_every_repeat(cli):
    save_run("runs", {1: 9, 2: 9})
    assert "deleted" not in cli(*THRESHOLD, "evaluator.reward_threshold=5").err
    Path("runs/step_1.pt").unlink()
    for _ in range(2):
        assert "left out of these findings: runs/step_1.pt." in cli(*THRESHOLD, "evaluator.reward_threshold=5").err


def test_a_checkpoint_without_a_step_cannot_be_first(cli):
    torch.save(weights(9), Path(save_run("runs", {1: 1}), "final.pt"))
    assert "not reached by a checkpoint with a known step" in cli(*THRESHOLD, "evaluator.reward_threshold=5").out


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ([], "evaluator.reward_threshold"),
        (["evaluator.reward_threshold=inf"], "evaluator.reward_threshold"),
        (["evaluator.reward_threshold=1", "gate.min_return=1"], "gates"),
    ],
)
def test_bad_settings_are_refused(cli, settings, named):
    save_run("runs", {1: 1})
    ran = cli(*THRESHOLD, *settings)
    assert (ran.code, named in ran.err, Path("out").exists()) == (2, True, False)
