from pathlib import Path

import pytest
import torch

from evalkit._util.errors import InputError
from evalkit._util.wording import differing_parts
from evalkit.jobs.patterns import captured
from tests.experiments.tree import mean_return, paying, save


def labels(ran, *keys):
    assert ran.code == 0, ran.err
    return [tuple(row[key] for key in keys) for row in ran.json["rows"]]


def run(cli, *settings):
    return cli("run", *settings, "episodes=2", "workers=1", "--json")


@pytest.mark.parametrize(
    ("pattern", "path", "parts"),
    [
        ("logs/{method}/{env}_{run}/*.zip", "logs/ppo/My_Env-v1_2/best_model.zip", "ppo My_Env-v1 2"),
        ("{env}_{method}_{run}.pt", "Hopper-v5_ppo_lstm_3.pt", "Hopper-v5 ppo_lstm 3"),
        ("r/{env}__{method}__{run}__*/m", "r/Ant-v4__ppo_continuous__1__17/m", "Ant-v4 ppo_continuous 1"),
        ("./r/{method}/{run}/{method}_{step}.pt", "r/a_b/x-1/a_b_1.5M.pt", "a_b x-1 1.5M"),
        ("r/{method}/s{run}", "r/a (1)/s0/deep/m.pt", "a (1) 0"),
        ("r/**/s[0-9]_{run}/*.pt", "r/a/b/s1_7/m.pt", "7"),
        ("r/m_{step}.pt", "r/m_20k.pt", "20k r/m_*.pt"),
    ],
)
def test_common_layouts_are_read(pattern, path, parts):
    assert " ".join(captured(pattern, path).values()) == parts


def test_a_name_that_can_be_cut_in_two_ways_is_refused():
    with pytest.raises(InputError, match="could be ppo_lstm or ppo"):
        captured("{method}_*.zip", "ppo_lstm_final.zip")


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["runs/ppo/{env}/seed*.pt", "runs/ppo_lstm/{env}/seed*.pt"], ["ppo", "ppo_lstm"]),
        (["a/{env}/ppo_seed*.pt", "a/{env}/dqn_seed*.pt"], ["ppo", "dqn"]),
        (["a/lr_0.1_s{run}.pt", "a/lr_0.01_s{run}.pt"], ["0.1", "0.01"]),
        (["agents/{env}/*.pt", "random"], ["agents", "random"]),
    ],
)
def test_a_name_is_the_part_of_the_path_that_differs(paths, names):
    assert differing_parts(paths) == names


def test_a_captured_step_goes_over_the_recorded_one_and_what_has_none_is_named(cli):
    for name, step in (("m_2k.pt", 1), ("m_1k.pt", 2), ("m_final.pt", 3)):
        save(f"ppo/{name}", step, step=step)
    ran = run(cli, "policy=ppo/m_{step}.pt")
    assert labels(ran, "method", "run", "step") == [("ppo", "ppo/m_*.pt", 1000), ("ppo", "ppo/m_*.pt", 2000)]
    assert ran.json["left_out"] == ["ppo/m_final.pt"]


def test_env_is_picked_by_the_folder_unless_it_is_given(cli):
    for folder in ("r/Low-v0", "r/High-v0", "s/easy", "s/hard"):
        save(f"{folder}/m.pt", 1)
    assert labels(run(cli, "policy=r/{env}/m.pt"), "env", "env_id") == [("High-v0",) * 2, ("Low-v0",) * 2]
    only = run(cli, "policy=r/{env}/m.pt", "env=High-v0")
    assert (labels(only, "env_id"), "the runs on Low-v0" in only.err) == ([("High-v0",)], True)
    assert "Left out" not in run(cli, "-m", "policy=r/{env}/m.pt", "env=High-v0,Low-v0").err
    named = run(cli, "policy=s/{env}/m.pt", "env=High-v0", "policy.name=mine")
    assert labels(named, "env", "env_id", "method") == [("easy", "High-v0", "mine"), ("hard", "High-v0", "mine")]


def test_a_folder_name_imports_nothing_from_among_the_checkpoints(cli):
    save("r/r.evil:Env/m.pt", 1)
    Path("r/evil.py").write_text("open('ran', 'w')")
    assert (run(cli, "policy=r/{env}/m.pt").code, Path("ran").exists()) == (2, False)


def test_the_weights_of_a_class_may_be_the_pattern(cli):
    for seed, step in ((0, 1), (0, 2), (1, 1), (1, 2)):
        Path(f"w/a/{seed}").mkdir(parents=True, exist_ok=True)
        torch.save(paying(10 * seed + step).state_dict(), f"w/a/{seed}/step_{step}.pt")
    own = ("policy=tests.experiments.tree:paying", "policy.kwargs.amount=0", "policy.squash=none")
    ran = run(cli, "env=Low-v0", *own, "policy.weights=w/{method}/{run}/*.pt", "evaluator=curve", "out=o")
    assert labels(ran, "run", "step") == [("0", 1), ("0", 2), ("1", 1), ("1", 2)]
    (cell,) = cli("compare", "o", "by=method", "--json").json["table"]
    assert (cell["method"], cell["runs"], cell["mean"]) == ("a", 2, pytest.approx(mean_return("Low-v0", 7, range(2))))


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("r/{env}/{method}/seed_{run}/*.pt", "Nothing in r/{env}/{method} is like seed_{run}. There is s0."),
        ("r/{env}/{method}/s{seed}/*.pt", "{seed} is no placeholder"),
        ("r/{env}/{method}/s0/{step}.pt", "A {step} is a number"),
        ("q/{env}/*.pt", "working directory"),
        ("r/{method}/{env}/s0/*.pt", "unknown environment"),
    ],
)
def test_a_pattern_that_does_not_fit_says_where(cli, pattern, said):
    save("r/Low-v0/a/s0/m.pt", 1)
    ran = run(cli, f"policy={pattern}")
    assert (ran.code, said in ran.err) == (2, True)


def test_what_is_uneven_is_said(cli):
    for amount, name in enumerate(("Low-v0/a/0/9", "Low-v0/a/1/5", "Low-v0/b/1/9", "High-v0/a/0/9", "High-v0/a/1/9")):
        save(f"r/{name}.pt", min(amount, 3))
    said = run(cli, "policy=r/{env}/{method}/{run}/{step}.pt").err
    assert "no runs of b on High-v0" in said and "b on Low-v0 has no run 0" in said
    assert "a run 1 on Low-v0 at step 5 of 9" in said and "a: checkpoints for High-v0 look like copies" in said


def test_two_folders_that_count_as_one_run_are_named(cli):
    save("r/s0_monday/m_1.pt", 1)
    save("r/s0_friday/m_2.pt", 2)
    assert "r/s0_friday and r/s0_monday" in run(cli, "policy=r/s{run}_*/*.pt").err


def test_a_name_never_merges_methods_and_a_folder_with_no_match_is_named(cli):
    for amount, folder in enumerate(("r/a/s0", "r/b/s0")):
        save(f"{folder}/m.pt", amount)
    Path("r/c/s0").mkdir(parents=True)
    assert run(cli, "policy=r/{method}/s{run}/m.pt", "policy.name=ours").code == 2
    ran = run(cli, "policy=r/{method}/s{run}/m.pt", "policy.name='big {method}'")
    assert (labels(ran, "method"), "matches: r/c/s0." in ran.err) == ([("big a",), ("big b",)], True)
    assert labels(run(cli, "policy=*/a/s{run}/m.pt"), "method") == [("a",)]
    assert run(cli, "-m", "env=Low-v0", "policy=random", "policy.name=a,b").code == 2


def test_a_plain_curve_takes_a_checkpoints_folder_for_part_of_its_run(cli):
    save("seed_0/checkpoints/step_1.pt", 1)
    save("seed_0/final.pt", 2, step=2)
    (only,) = run(cli, "policy=seed_0", "evaluator=curve").json["details"]["runs"]
    assert [point["step"] for point in only["points"]] == [1, 2]
