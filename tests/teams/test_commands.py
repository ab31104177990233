"""The four commands that people ask for, against PettingZoo's own loops, seed for seed."""

import numpy as np
import pytest
import torch
from mpe2 import simple_spread_v4, simple_tag_v4
from pettingzoo.classic.connect_four import connect_four
from torch import nn

import evalkit
from tests.teams.loops import connect_four_model, connect_four_pair, masked, parallel_game, sb3_model

CONNECT_FOUR = "env=pettingzoo.classic.connect_four_v3:env"


@pytest.fixture(scope="module")
def models():
    return {f"{name}.zip": connect_four_model(seed) for seed, name in enumerate("abc")}


@pytest.fixture
def saved(cli, models):
    for name, model in models.items():
        model.save(name)
    return {name: masked(model) for name, model in models.items()}


def test_a_shared_policy_plays_every_agent(cli):
    env = simple_spread_v4.parallel_env()
    model = sb3_model(env.observation_space("agent_0"), env.action_space("agent_0"), 0)
    model.save("shared.zip")
    ran = cli("run", "env=mpe2.simple_spread_v4:parallel_env", "policy=shared.zip", "episodes=8", "--json")
    assert ran.code == 0, ran.err
    for row in ran.json["episodes"]:
        returns, steps = parallel_game(env, row["env_seed"], lambda _, seen: model.predict(seen, deterministic=True)[0])
        assert row["return"] == pytest.approx(np.mean([*returns.values()]), rel=1e-12)
        assert {agent: row["metrics"][f"return_{agent}"] for agent in returns} == returns
        assert (row["length"], row["truncated"], row["capped"]) == (steps, True, False)


def test_chasers_play_against_prey_with_other_spaces(cli):
    torch.manual_seed(0)
    chaser, prey = (nn.Sequential(nn.Linear(size, 16), nn.Tanh(), nn.Linear(16, 5)) for size in (16, 14))
    torch.save(chaser, "chaser.pt")
    torch.save(prey, "prey.pt")
    arguments = [
        "env=mpe2.simple_tag_v4:parallel_env",
        "env.agents=adversary_*",
        "policy=chaser.pt",
        "opponent=prey.pt",
    ]
    ran = cli("run", *arguments, "episodes=12", "--json")
    assert ran.code == 0, ran.err

    def act(agent, seen):
        return int((prey if agent == "agent_0" else chaser)(torch.from_numpy(seen)).argmax())

    for row in ran.json["episodes"]:
        returns, _ = parallel_game(simple_tag_v4.parallel_env(), row["env_seed"], act)
        ours, theirs = np.mean([returns[f"adversary_{i}"] for i in range(3)]), returns["agent_0"]
        assert row["return"] == pytest.approx(ours) and row["metrics"]["return_agent_0"] == theirs
        assert [row["metrics"][name] for name in ("win", "draw", "loss")] == [
            ours > theirs,
            ours == theirs,
            ours < theirs,
        ]
    assert ran.json["env"]["game"]["seats"] == [["adversary_0", "adversary_1", "adversary_2"]]
    assert len({row["metrics"]["return_agent_0"] for row in ran.json["episodes"]}) > 1


@pytest.mark.parametrize("openings", [0, 3])
def test_two_models_meet_in_both_seats(cli, saved, openings):
    arguments = ["policy=a.zip", "opponent=b.zip", "gate.min.win=0.55", f"env.random_openings={openings}"]
    ran = cli("run", CONNECT_FOUR, *arguments, "episodes=20", "--json")
    for row in ran.json["episodes"]:
        pair = np.array(
            connect_four_pair(connect_four.env(), row["env_seed"], saved["a.zip"], saved["b.zip"], openings)
        )
        assert (row["return"], row["metrics"]["win"]) == (pair.mean(), np.mean(pair > 0))
        assert [row["metrics"][f"return_as_player_{seat}"] for seat in (0, 1)] == pair.tolist()
        assert row["metrics"]["illegal_moves"] == row["metrics"]["opponent_illegal_moves"] == 0
    assert (ran.json["summary"]["distinct_episodes"] > 10) == bool(openings)
    assert ran.code in (1, 4) and ("without variety" in ran.json["gate"]["sentence"]) == (not openings)


def test_every_policy_meets_every_opponent(cli, saved):
    arguments = ["policy=a.zip,b.zip,c.zip", "opponent=a.zip,b.zip,c.zip", "env.random_openings=2", "episodes=6"]
    ran = cli("run", "-m", CONNECT_FOUR, *arguments, "out=out", "workers=1")
    assert ran.code == 0, ran.err
    rows = evalkit.load_sweep("out").rows
    assert len(rows) == 9
    for row in rows:
        ours, theirs = (saved[row["settings"][key]] for key in ("policy", "opponent"))
        pairs = np.array([connect_four_pair(connect_four.env(), seed, ours, theirs, 2) for seed in range(6)])
        assert (row["mean"], row["metrics"]["win"]["mean"]) == pytest.approx((pairs.mean(), np.mean(pairs > 0)))
