import shlex
import shutil
import subprocess
from dataclasses import asdict, replace

import pytest
from hypothesis import example, given, strategies as st

from evalkit._util.files import plain
from evalkit.reports.commands import repeat_command, replay_command
from evalkit.results.files import load_result
from evalkit.settings.env import EnvSettings, PerturbSettings
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings
from evalkit_cli.compose import Composer
from tests.reports.saved import result_with

RESULT = result_with([1, 2])
TEXT = st.text("ab1 ,.:=\\'\"${}[]()%*-é", max_size=8) | st.sampled_from(["null", "True", "1e3", "${seed}", "\\${a}"])
VALUES = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "b_c"]), inner),
    max_leaves=4,
)


def pasted(line):
    """The arguments that a real shell hands to evalkit."""
    script = f"evalkit() {{ printf '%s\\0' \"$@\"; }}; {line}"
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


@given(VALUES, TEXT)
@example(["a\\", 'b\\"', "${seed}", "\\${a}", "5%", ""], "${HOME}")
def test_a_command_composes_to_the_settings_that_it_was_built_from(value, name):
    wrappers, perturb = [{"_target_": "my.Wrapper", "size": 2}], PerturbSettings(0.1, physics={"length": 2.0})
    settings = RunSettings(
        env=EnvSettings("my.envs:Maze", {"map": value}, wrappers, perturb=perturb),
        policy=PolicySettings(f"runs/{name}.pt", squash="none"),
        deterministic=False,
        seed=3,
    )
    line = repeat_command(replace(RESULT, config=plain(asdict(settings))))
    assert next(Composer().expand(RunSettings, shlex.split(line)[2:]))[0] == settings


def test_a_pasted_replay_plays_and_films_that_episode(cli, played, tmp_path):
    name = "it's a $HOME; `model` (1).zip"
    shutil.copy(played / "ppo.zip", tmp_path / name)
    settings = "deterministic=false", "env.perturb.action_delay=1", "env.kwargs.sutton_barto_reward=true", "seed=4"
    assert cli("run", "env=cartpole", f"policy={name}", *settings, "episodes=3", "workers=1", "out=run").code == 0
    episode = list(load_result("run").episodes.rows())[2]
    replay = cli(*pasted(replay_command(load_result("run"), episode["env_seed"])), "--json").json
    assert replay["episodes"] == [episode | {"index": 0}]
    assert replay["details"]["recordings"]["videos"][0]["matches"]


@pytest.mark.parametrize("kind", ["gated", "auto", "critic"])
def test_a_pasted_repeat_gives_the_same_result(cli, played, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(played)
    first = load_result(kind)
    cli(*pasted(repeat_command(first)), f"out={tmp_path}/again", "workers=1")
    again = load_result(tmp_path / "again")
    assert (again.episodes, again.gate, again.details) == (first.episodes, first.gate, first.details)
