"""A setting means the same, or is refused alike, wherever it is written."""

import shlex
from pathlib import Path

import pytest
import yaml

import evalkit
from tests.toys import mlp

RANDOM = ("run", "policy=random", "episodes=2", "--json")


def written(place, kwargs):
    """The arguments of a Pendulum run whose ``env.kwargs`` are this YAML, kept in that place."""
    section = f"id: Pendulum-v1\nkwargs: {kwargs}\n"
    if place == "arguments":
        return *RANDOM, "env=pendulum", f"env.kwargs={kwargs}"
    if place == "preset":
        Path("conf/env").mkdir(parents=True)
        Path("conf/env/mine.yaml").write_text(section)
        return *RANDOM, "--config-dir", "conf", "env=mine"
    nested = "env:\n" + "".join(f"  {line}\n" for line in section.splitlines())
    if place == "config":
        Path("c.yaml").write_text(nested)
        return *RANDOM, "--config", "c.yaml"
    evalkit.save_policy(mlp(3, 1), "p.pt", "pendulum", squash="tanh")
    Path("p.pt.yaml").write_text(nested)
    return "run", "policy=p.pt", "episodes=2", "--json"


PLACES = ["arguments", "config", "preset", "sidecar"]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("kwargs", "problem"),
    [("{g: 1, g: 2}", "given twice"), ("{render_mode: None}", "ambiguous"), ("{g: [{x: none}]}", "ambiguous")],
)
def test_what_would_be_lost_or_pass_as_text_is_refused(cli, place, kwargs, problem):
    ran = cli(*written(place, kwargs))
    assert (ran.code, problem in ran.err) == (2, True)


@pytest.mark.parametrize("place", PLACES)
def test_numbers_and_quoted_words_are_read_alike(cli, place):
    ran = cli(*written(place, "{g: 98e-1, render_mode: 'None'}"))
    assert ran.json["env"]["kwargs"] == {"g": 9.8, "render_mode": "None"}


@pytest.mark.parametrize("place", PLACES[1:])
@pytest.mark.parametrize(
    "kwargs",
    [
        "[" * 2000 + "]" * 2000,
        "{a0: &a0 [1, 1], " + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}], " for n in range(9)) + "}",
    ],
    ids=["deep", "aliases"],
)
def test_every_file_has_the_same_limits(cli, place, kwargs):
    ran = cli(*written(place, kwargs))
    assert (ran.code, "past the limit" in ran.err) == (2, True)


def test_no_is_refused_only_where_it_would_be_text(cli):
    lake = (*RANDOM, "env=frozenlake")
    assert (
        cli(*lake, "env.kwargs={is_slippery:no}").code == cli(*lake, "-m", "env.kwargs.is_slippery=true,no").code == 2
    )
    Path("c.yaml").write_text("env.kwargs: {is_slippery: no}\npolicy.normalizer: none")
    assert cli(*lake, "--config", "c.yaml").json["env"]["kwargs"]["is_slippery"] is False


def test_a_key_is_given_twice_however_it_is_nested(cli):
    Path("c.yaml").write_text("gate.min_return: 400\ngate: {min_return: 1}\n")
    assert "gate.min_return (line 2) is given twice" in cli(*RANDOM, "env=cartpole", "--config", "c.yaml").err


def test_printed_settings_read_back_with_their_words_as_text(cli):
    printed = cli("run", "env=cartpole", "env.kwargs={a:'None',b:'no',c:'1e3',d:1e-7}", "--cfg").out
    Path("c.yaml").write_text(printed)
    assert cli("run", "--config", "c.yaml", "--cfg").out == printed
    assert yaml.safe_load(printed)["env"]["kwargs"] == {"a": "None", "b": "no", "c": "1e3", "d": 1e-7}


def test_config_files_merge_in_order(cli):
    Path("gate.yaml").write_text("env: atari\nepisodes: 500\ngate: {min_return: 400}")
    Path("local.yaml").write_text("env: cartpole\nepisodes: 30\ngate: {inconclusive: fail}")
    ran = cli("run", "policy=random", "--config", "gate.yaml", "--config=local.yaml", "--json")
    assert (ran.code, ran.json["env"]["wrappers"], len(ran.json["episodes"])) == (1, [], 30)


@pytest.mark.parametrize(
    "arguments",
    [
        ("seed=0,1", "seed=2"),
        ("env.kwargs.g=1,2", "env.kwargs={g:3}"),
        ("env.wrappers.0.skip=2,3", "env.wrappers=[{_target_:gymnasium.wrappers.MaxAndSkipObservation,skip:4}]"),
    ],
)
def test_a_swept_setting_that_is_replaced_is_refused(cli, arguments):
    ran = cli(*RANDOM, "-m", "env=pendulum", *arguments)
    assert (ran.code, "is swept, but" in ran.err) == (2, True)


@pytest.mark.parametrize("gate", ["{min_return: , inconclusive: fail}", "{min_return: }", "", "{floor: 0}"])
def test_a_gate_without_a_bar_draws_a_warning(cli, gate):
    Path("c.yaml").write_text(f"gate: {gate}")
    ran = cli(*RANDOM, "env=cartpole", "--config", "c.yaml")
    assert (ran.code, ran.err.count("The gate has no bar")) == (0, 1)


def test_the_replay_of_a_run_from_a_config_file_runs(cli):
    Path("c.yaml").write_text("env: cartpole\npolicy: demo\nepisodes: 5\nout: o\ngate: {min_return: 1}")
    replay = shlex.split(cli("run", "--config", "c.yaml").out.splitlines()[-1])[1:]
    assert len(cli(*(word for word in replay if not word.startswith("record.")), "--json").json["episodes"]) == 1
    assert evalkit.load_result("o").gate["verdict"] == "pass"
