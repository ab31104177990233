"""Results are paired only if they are shown to be of one game against one opponent."""

import re
import shutil
import sys
import threading
from pathlib import Path

import pytest
import torch
from stable_baselines3 import PPO
from torch import nn

import evalkit
from evalkit.policies.fingerprint import fingerprint
from evalkit.stats import intervals
from tests.teams import toys
from tests.teams.test_runs import NIM, TOYS, flat, save_player

GATE = "gate.max_drop=2"


def against(opponent, **settings):
    return evalkit.evaluate(toys.perfect, toys.Nim, opponent=opponent, episodes=6, **settings)


@pytest.mark.parametrize("edited", ["rivals.py", "rival_moves.py", "stones.txt"])
def test_an_opponent_whose_code_or_data_changed_is_another(cli, edited):
    def run(*more):
        for name in ("rivals", "rival_moves"):
            sys.modules.pop(name, None)
        return cli("run", *NIM, "opponent=rivals:make", "opponent.kwargs.file=stones.txt", "episodes=6", *more)

    Path("rival_moves.py").write_text("EXTRA = 0")
    Path("stones.txt").write_text("1")
    Path("rivals.py").write_text(
        "import pathlib, rival_moves\n"
        "def make(file):\n"
        "    stones = int(pathlib.Path(file).read_text())\n"
        "    return lambda observation: stones + rival_moves.EXTRA"
    )
    assert run("out=old").code == run("baseline=old", GATE).code == 0
    Path(edited).write_text(Path(edited).read_text() + " + 1" if edited.endswith(".py") else "2")
    ran = run("baseline=old", GATE)
    assert ran.code == 2 and "Give the baseline as a checkpoint" in flat(ran.err)
    assert f"opponent.{f'code.{edited}' if edited.endswith('.py') else 'files'} differs" in flat(ran.err)
    assert run(f"baseline={TOYS}perfect", GATE).code == 0


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 3))


def closure(stones):
    return lambda observation: stones


def counter(total):
    (player := toys.Takes()).total = total
    return player


def by_a_global(stones):
    return eval("lambda observation: STONES", {"STONES": stones})


@pytest.mark.parametrize("make", [network, closure, counter, by_a_global, {1: toys.perfect, 2: toys.greedy}.get])
def test_a_result_pairs_only_against_the_same_live_opponent(make):
    old = against(opponent := make(1))
    for same in (opponent, make(1)):
        assert against(same, baseline=old, gate__max_drop=2).details["baseline"]["paired"]
    with pytest.raises(evalkit.InputError, match=r"opponent\.sha256 differs"):
        against(make(2), baseline=old, gate__max_drop=2)


def test_a_live_model_is_known_by_its_weights(tmp_path):
    for seed in (0, 1):
        PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu").save(tmp_path / f"{seed}.zip")
    first, again, other = (PPO.load(tmp_path / f"{seed}.zip", device="cpu") for seed in (0, 0, 1))
    again.predict(again.observation_space.sample())
    assert None is not fingerprint(first) == fingerprint(again) != fingerprint(other)
    again.policy.action_net.bias.data += 1
    assert fingerprint(first) != fingerprint(again)


@pytest.mark.parametrize("workers", [1, 2])
def test_an_opponent_that_cannot_be_hashed_pairs_only_within_one_call(workers):
    lock = threading.Lock()

    def opponent(observation):
        with lock:
            return 1

    old = against(opponent, baseline=toys.greedy, gate__max_drop=2, workers=workers)
    assert old.details["baseline"]["paired"]
    with pytest.raises(evalkit.InputError, match="cannot be hashed"):
        against(opponent, baseline=old, gate__max_drop=2)


def test_a_refusal_names_the_setting_that_differs_and_no_more(cli):
    for seed, name in enumerate("ab"):
        save_player(f"{name}.pt", seed)
    run = ["run", "env=tictactoe", "policy=random", "opponent=a.pt", "episodes=4"]
    cli(*run, "out=old")
    error = flat(cli(*run, "baseline=old", GATE, "swap_seats=false").err)
    assert "old: swap_seats differs (true in the baseline, false in the other) hint" in error
    error = flat(cli(*run, "baseline=old", GATE, "opponent=b.pt").err)
    assert re.search(r"old: opponent.sha256 differs \(\w{8} in the baseline, \w{8} in the other\) hint", error)
    assert "one opponent, with the same swap_seats" in error


def test_identical_games_get_no_interval_and_pass_no_gate_in_any_form(cli):
    for out in "ab":
        cli("run", *NIM, f"opponent={TOYS}perfect", "env.kwargs.stones=9", "episodes=5", f"out={out}")
        shutil.copy(f"{out}/episodes.csv", f"{out}.csv")
    for form in ("", "/episodes.csv", ".csv"):
        ran = cli("compare", f"a{form}", f"b{form}", GATE, "--json")
        assert ran.code == 4 and "env.random_openings" in " ".join(ran.json["warnings"])
        assert [(each["size"], each["ci_low"]) for each in ran.json["results"]] == [(5, None)] * 2


def test_a_table_of_games_is_read_with_the_result_beside_it(cli):
    runs = {"a": [], "b": [], "other": [f"opponent={TOYS}greedy"], "fixed": ["swap_seats=false"]}
    for out, more in runs.items():
        policy = "policy=random" if out == "b" else NIM[1]
        cli("run", NIM[0], policy, "opponent=random", "episodes=12", *more, f"out={out}")
        shutil.copy(f"{out}/episodes.csv", f"{out}.csv")
    ran = cli("compare", "a/episodes.csv", "other/episodes.csv", GATE)
    assert ran.code == 2 and "opponent.path differs" in flat(ran.err)
    assert "swap_seats differs" in flat(cli("compare", "a.csv", "fixed.csv", GATE).err)
    first, second = (evalkit.load_result(out).episodes.metrics["win"] for out in "ab")
    shutil.copy("b.csv", "other/episodes.csv")  # it is not of the result that lies there
    for table, is_bare in (("b", False), ("b/episodes.csv", False), ("b.csv", True), ("other/episodes.csv", True)):
        found = cli("compare", "a", table, "--json").json
        assert ("Without its result.json" in " ".join(found["warnings"])) == is_bare
        change = found["comparisons"][0]["metrics"]["win"]
        assert (change["ci_low"], change["ci_high"]) == intervals.share(second - first, floor=-1)[1:]
        assert found["results"][1]["metrics"]["win"]["ci_low"] == intervals.share(second).low
