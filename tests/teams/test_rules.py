"""How games start, and how unusual ones are scored."""

import pytest

from tests.teams.test_runs import TOYS, flat

MIRROR = [f"policy={TOYS}perfect", f"opponent={TOYS}perfect", "episodes=12"]


def test_the_two_games_of_a_pair_start_alike(cli):
    run = ["run", f"env={TOYS}Alternating", *MIRROR]
    ran = cli(*run, "gate.min.win=0.55")
    assert ran.code == 2 and "who moves first" in flat(ran.err) and "swap_seats=false" in ran.err
    assert cli(*run, "swap_seats=false").code == 0
    assert cli(*run, "env.instances=fresh", "--json").json["summary"]["metrics"]["win"]["mean"] == 0.5
    late = cli(*run, "env.kwargs.after=3")
    assert late.code == 3 and "env_seed 3" in flat(late.err) and "who moves first" in flat(late.err)
    assert "raised" not in late.err


@pytest.mark.parametrize("workers", [1, 2])
def test_a_seed_that_outlasts_no_opening_is_played_without_one(cli, workers):
    ran = cli("run", f"env={TOYS}Sudden", *MIRROR, "env.random_openings=2", f"workers={workers}", "--json")
    assert ran.code == 0 and "no_opening" in ran.json["warning_codes"]
    assert (ran.json["episodes"][5]["length"], ran.json["episodes"][5]["metrics"]["win"]) == (2, 0.5)


def test_an_opening_longer_than_any_game_is_bad_input(cli):
    ran = cli("run", f"env={TOYS}Nim", *MIRROR, "env.random_openings=30")
    assert ran.code == 2 and "env.random_openings=30 leaves nothing to play" in flat(ran.err)


@pytest.mark.parametrize("quiet", ["false", "true"])
def test_success_needs_both_games_and_says_so(cli, quiet):
    run = ["run", f"env={TOYS}Flagged", f"env.kwargs.quiet={quiet}", "policy=random", "opponent=random", "episodes=30"]
    assert "a success only if both games are" in flat(cli(*run).out)
    found = cli(*run, "metrics.solved={key:is_success,reduce:sum}", "--json").json["episodes"]
    assert {each["metrics"]["win"] for each in found} >= {0.5, 1}
    assert all(bool(each["success"]) == (each["metrics"]["win"] == 1) for each in found)
    assert all(each["metrics"]["solved"] == each["metrics"]["win"] for each in found)


def test_a_game_that_is_cut_short_is_decided_by_its_returns_so_far(cli):
    run = ["run", f"env={TOYS}Nim", *MIRROR, "env.kwargs.stones=20", "env.max_steps=3"]
    assert cli(*run, "--json").json["summary"]["metrics"]["draw"]["mean"] == 1
    assert "In 12 episodes, env.max_steps cut a game short" in flat(cli(*run).out)


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ("env=simple_tag", True),
        ("env=simple_tag env.agents=adversary_0", False),
        ("env=simple_tag team.adversary_1=random team.adversary_2=random", False),
        ("env=tictactoe", False),
    ],
)
def test_a_default_that_splits_a_team_is_pointed_out(cli, settings, warns):
    found = cli("run", *settings.split(), "policy=random", "opponent=random", "episodes=2", "--json").json
    assert ("split_team" in found["warning_codes"]) == ("env.agents=adversary_*" in str(found["warnings"])) == warns
