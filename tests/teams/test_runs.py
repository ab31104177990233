"""What follows from the one loop: gates, resuming, baselines, curves, video and reports."""

import json
import shlex
from pathlib import Path

import imageio_ffmpeg
import jsonschema
import pytest
import torch
from scipy import stats
from torch import nn

import evalkit
from evalkit.reports.commands import repeat_command
from evalkit.stats import intervals
from tests.conftest import ROOT

TOYS = "tests.teams.toys:"
NIM = [f"env={TOYS}Nim", f"policy={TOYS}perfect"]


def save_player(name, seed, bare=False):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(18, 16), nn.Tanh(), nn.Linear(16, 9))
    Path(name).parent.mkdir(exist_ok=True)
    torch.save(network.state_dict() if bare else network, name)


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "gate",
    [
        "gate.min.win=0.1",
        "gate.min.win=0.1 gate.statistic=mean",
        "gate.min.win=0.1 gate.statistic=mean episodes=1",
        "gate.min.win=0.1 gate.statistic=guaranteed",
        "gate.min.win=0.1 gate.inconclusive=pass",
        "gate.min.win=0.1 episodes=auto",
        "gate.min_return=-5 deterministic=false",
        "gate.never=illegal_moves",
        f"gate.max_drop=1 baseline={TOYS}perfect",
    ],
)
def test_without_variety_no_gate_passes(cli, gate):
    arguments = ["run", *NIM, f"opponent={TOYS}perfect", "env.kwargs.stones=9", *gate.split(), "--json"]
    ran = cli(*arguments)
    assert ran.code == 4 and "without variety" in ran.json["gate"]["sentence"]
    assert ran.json["summary"]["episodes"] <= 100 and ran.json["summary"]["return"]["ci_low"] is None
    assert cli(*arguments, "env.random_openings=1", *["episodes=9"] * gate.endswith("episodes=1")).code == 0


def test_a_saved_result_without_variety_passes_no_gate_either(cli):
    for out in "ab":
        cli("run", *NIM, f"opponent={TOYS}perfect", "env.kwargs.stones=9", "episodes=5", f"out={out}")
    assert cli("compare", "a", "b", "gate.min.win=0.1").code == 4
    weak = [f"policy={TOYS}greedy", f"opponent={TOYS}perfect", "env.kwargs.stones=9", "out=c"]
    cli("run", NIM[0], *weak, "episodes=5")
    assert "too close to call" in flat(cli("compare", "a", "c").out)


def test_equal_scores_are_not_taken_for_one_game(cli):
    ran = cli("run", *NIM, "opponent=random", "swap_seats=false", "env.kwargs.stones=9", "gate.min.win=0.9", "--json")
    assert ran.code == 0 and ran.json["summary"]["games"] == 100
    assert ran.json["gate"]["checks"][0]["ci_low"] == pytest.approx(stats.binomtest(100, 100).proportion_ci().low)


def test_a_pair_is_one_draw_and_both_seats_are_shown(cli):
    ran = cli("run", "env=tictactoe", "policy=random", "opponent=random", "episodes=40", "out=out")
    result = evalkit.load_result("out")
    wins = result.episodes.metrics["win"]
    assert (len(wins), set(wins), result.summary["games"]) == (40, {0, 0.5, 1}, 80)
    assert result.summary["metrics"]["win"]["ci_low"] == intervals.share(wins).low
    for part in ("random against random", "40 episodes (80 games)", "All games 80", "As player_1 40", "As player_2 40"):
        assert part in flat(ran.out)
    schema = json.loads((ROOT / "evalkit/results/result.schema.json").read_text())
    jsonschema.validate(json.loads(Path("out/result.json").read_text()), schema)


def test_a_run_resumes_until_a_player_changes(cli):
    save_player("a.pt", 0)
    save_player("b.pt", 1, bare=True)
    run = ["run", "env=tictactoe", "env.random_openings=2", "policy=a.pt", "opponent.activation=tanh", "--json"]
    cli(*run, "opponent=b.pt", "episodes=6", "out=out")
    Path("b.pt").rename("moved.pt")
    run += ["opponent=moved.pt", "episodes=10"]
    resumed, whole = cli(*run, "out=out").json, cli(*run).json
    assert resumed["timing"]["episodes_reused"] == 6 and resumed["policy"] == whole["policy"]
    assert (resumed["episodes"], resumed["summary"]) == (whole["episodes"], whole["summary"])
    assert (
        cli(*shlex.split(repeat_command(evalkit.load_result("out")))[1:], "--json").json["episodes"]
        == whole["episodes"]
    )
    for change in ("opponent.activation=relu", "swap_seats=false", "env.random_openings=3", "env.agents=player_2"):
        assert change.partition("=")[0] in cli(*run, "out=out", change).err
    save_player("moved.pt", 2, bare=True)
    assert "opponent.path has changed" in cli(*run, "out=out").err


def test_a_team_is_written_in_any_form_and_repeated_by_its_command(cli):
    Path("team.yaml").write_text(f"env: {TOYS}Harbour\nteam: {{pilot: {TOYS}steer, tug_0: random, tug_1: random}}\n")
    first = cli("run", "--config", "team.yaml", f"team.tug_1={TOYS}Counter", "episodes=4", "out=out", "--json")
    command = repeat_command(evalkit.load_result("out"))
    assert f"team.tug_1={TOYS}Counter" in command
    assert cli(*shlex.split(command)[1:], "--json").json["episodes"] == first.json["episodes"]
    assert cli(*shlex.split(command)[1:], "out=out", "--json").json["timing"]["episodes_reused"] == 4
    assert cli("run", "-m", "--config", "team.yaml", f"team.tug_1=random,{TOYS}Counter", "episodes=4").code == 0


def test_a_baseline_meets_the_same_opponent_on_the_same_seeds(cli):
    run = ["run", f"env={TOYS}Nim", "opponent=random", "episodes=60", "--json"]
    weak = cli(*run, "policy=random", "out=weak").json
    for baseline in ("random", "weak"):
        ran = cli(*run, f"policy={TOYS}perfect", f"baseline={baseline}", "gate.max_fall.win=0")
        wins = ran.json["details"]["baseline"]["metrics"]["win"]
        assert (ran.code, wins["verdict"]) == (0, "better") and ran.json["details"]["baseline"]["paired"]
        assert wins["difference"] == pytest.approx(
            ran.json["summary"]["metrics"]["win"]["mean"] - wins["baseline_mean"]
        )
        assert wins["baseline_mean"] == pytest.approx(weak["summary"]["metrics"]["win"]["mean"])
    other = cli("run", *NIM, f"opponent={TOYS}perfect", "episodes=60", "baseline=weak", "gate.max_drop=0")
    assert other.code == 2 and "opponent.path differs" in flat(other.err)


def test_a_curve_of_checkpoints_against_one_opponent(cli):
    for step in (10, 20):
        save_player(f"run/step_{step}.pt", step)
    settings = {"opponent": "random", "episodes": 10, "rank_by": "win"}
    curve = evalkit.sweep("run", "tictactoe", evaluator="curve", **settings)
    alone = evalkit.evaluate("run/step_20.pt", "tictactoe", **settings)
    assert [row["step"] for row in curve.rows[:2]] == [10, 20] and curve.rows[1]["metrics"] == alone.means()


def test_a_video_shows_both_games_to_their_ends_and_steps_are_recorded(cli):
    settings = ["episodes=2", "record.video=1", "record.steps=csv", "out=out", "--json"]
    ran = cli("run", "env=tictactoe", "policy=random", "opponent=random", *settings)
    [video], lengths = ran.json["details"]["recordings"]["videos"], [row["length"] for row in ran.json["episodes"]]
    assert video["matches"] and imageio_ffmpeg.count_frames_and_secs(f"out/{video['path']}")[0] == lengths[0] + 2
    assert len(Path("out/steps.csv").read_text().splitlines()) == 1 + sum(lengths)


def test_the_matrix_is_in_the_terminal_and_the_reports(cli):
    for seed, name in enumerate("ab"):
        save_player(f"pool/{name}.pt", seed)
    ran = cli("run", "env=tictactoe", "env.random_openings=2", "policy=pool", "opponent=pool", "episodes=20", "out=out")
    rows = evalkit.load_sweep("out").rows
    wins = [f"{row['metrics']['win']['mean']:.1%}" for row in rows]
    line = flat(next(line for line in ran.out.splitlines() if "%" in line and "b.pt" in line)).split()
    assert "Cross-play" in ran.out and [line[1], line[4]] == wins[2:]
    assert sorted(row["rank"] for row in rows[::2]) == sorted(row["rank"] for row in rows[1::2]) == [1, 2]
    for name in ("report.md", "report.html"):
        assert cli("report", "out", f"out={name}").code == 0
        assert "Cross-play" in (text := Path(name).read_text()) and all(win in text for win in wins)
    listed = evalkit.sweep(["pool/b.pt"], "tictactoe", opponent=["pool/a.pt"], env__random_openings=2, episodes=20)
    assert listed.rows[0]["metrics"] == rows[2]["metrics"]
