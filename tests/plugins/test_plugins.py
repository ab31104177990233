import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import evalkit
from evalkit._util import processes
from evalkit.execution import versions
from tests.conftest import ROOT
from tests.plugins.conftest import BALANCES
from tests.toys import mlp, play_plainly

POLE = ("run", "env=cartpole", "policy=pole.linear.json", "episodes=6", "env.max_steps=80", "out=out")
CORRIDOR = ("run", "env=corridor", "policy=right.linear.json", "episodes=8", "out=out")


def balance(observation):
    return int(np.argmax(np.array(BALANCES) @ observation))


def plainly(steps=80):
    return [play_plainly(gymnasium.make("CartPole-v1", max_episode_steps=steps), balance, s)[0] for s in range(6)]


def returns(ran):
    assert ran.code == 0, ran.err
    return [episode["return"] for episode in ran.json["episodes"]]


def add_broken_plugin(site):
    (site / "evalkit_broken.py").write_text("import evalkit\nevalkit.register_format('all', bool, print)\n1 / 0")
    (info := site / "evalkit_broken-2.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: evalkit-broken\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text("[evalkit.plugins]\nbroken = evalkit_broken\n")


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.slow
def test_a_plugins_format_scores_as_a_plain_loop_in_workers(cli, installed, monkeypatch, start):
    if start == "spawn":
        monkeypatch.setattr(processes, "other_threads", lambda: {"another"})
    ran = cli(*POLE, "workers=2", "--json")
    assert returns(ran) == plainly()
    assert (ran.json["policy"]["format"], ran.json["versions"]["evalkit-corridor"]) == ("linear", "1.0")


@pytest.mark.slow
def test_a_format_that_a_script_registers_reaches_spawned_workers(cli, monkeypatch):
    Path("p.txt").write_text("anything")
    evalkit.register_format("mine", matches=lambda path: path.suffix == ".txt", load=lambda path, *spaces: balance)
    monkeypatch.setattr(processes, "other_threads", lambda: {"another"})
    result = evalkit.evaluate("p.txt", "cartpole", episodes=6, workers=2, env__max_steps=80)
    assert (result.policy["format"], result.episodes.returns.tolist()) == ("mine", plainly())


@pytest.mark.parametrize("named", ["runs", "runs/*"])
def test_a_sweep_finds_a_plugins_files_though_their_suffix_is_a_side_files(cli, installed, named):
    Path("runs").mkdir()
    Path("runs/config.json").write_text("{}")
    for name in ("a", "b"):
        shutil.copy("pole.linear.json", f"runs/{name}.linear.json")
    rows = cli("run", "env=cartpole", f"policy={named}", "episodes=6", "env.max_steps=80", "--json").json["rows"]
    assert [(row["policy_path"], row["mean"]) for row in rows] == [
        (f"runs/{name}.linear.json", np.mean(plainly())) for name in "ab"
    ]


def test_inspect_names_the_format_and_its_side_file(cli, installed):
    facts = cli("inspect", "right.linear.json", "--json").json
    assert (facts["format"], facts["side_files"]) == ("linear", ["right.linear.bias"])


def test_a_run_that_needs_no_plugin_imports_none(cli, installed):
    ran = cli("run", "env=CartPole-v1", "policy=demo", "episodes=2", "evaluator=reward", "--json")
    assert ran.code == 0 and "evalkit_corridor" not in sys.modules


def test_a_plugin_that_was_only_asked_is_not_in_the_result(cli, installed):
    torch.save(mlp(4, 2), "m.pt")
    ran = cli("run", "env=cartpole", "policy=m.pt", "episodes=2", "--json")
    assert "evalkit_corridor" in sys.modules and "evalkit-corridor" not in ran.json["versions"]


@pytest.mark.parametrize("change", ["version", "code", "side file", "uninstalled"])
def test_episodes_are_not_reused_once_what_played_them_has_changed(cli, installed, monkeypatch, change):
    assert cli(*POLE).code == 0
    assert cli(*POLE, "--json").json["timing"]["episodes_reused"] == 6
    if change == "version":
        [file] = installed.glob("*.dist-info/METADATA")
        file.write_text(file.read_text().replace("Version: 1.0", "Version: 1.1"))
    elif change == "code":
        (installed / "evalkit_corridor" / "linear.py").write_text("# another")
    elif change == "side file":
        Path("pole.linear.bias").write_text("5 0")
    else:
        monkeypatch.setattr(sys, "path", sys.path[1:])
    versions.version_of.cache_clear()
    ran = cli(*POLE)
    versions.version_of.cache_clear()
    assert ran.code == 2 and "holds a different run" in ran.err


def test_a_plugin_that_fails_to_import_is_named_and_the_rest_works(cli, installed):
    add_broken_plugin(installed)
    ran = cli(*POLE, "--json")
    assert returns(ran) == plainly()
    assert "broken" in ran.err and "ZeroDivisionError" in ran.err and "plugin" in ran.json["warning_codes"]
    listed = cli("list", "plugins")
    assert listed.code == 0 and "ZeroDivisionError" in listed.err
    assert [" ".join(line.split()) for line in listed.out.splitlines()[1:]] == [
        "broken evalkit-broken 2.0 nothing: it cannot be imported",
        "corridor evalkit-corridor 1.0 format linear, backend corridor, evaluator delay, presets",
    ]
    assert "ZeroDivisionError" in cli("run", "env=cartpole", "policy=random", "evaluator=nope").err


@pytest.mark.parametrize("sidecar", ["env: {backend: corridor}", "policy: {format: linear}", "evaluator: delay"])
def test_a_checkpoints_own_files_choose_no_plugin(cli, installed, sidecar):
    torch.save(mlp(4, 2), "m.pt")
    Path("m.pt.yaml").write_text(sidecar)
    ran = cli("run", "env=cartpole", "policy=m.pt")
    assert ran.code == 2 and "cannot be set here" in ran.err


def test_two_claims_are_refused_and_a_failing_one_is_a_warning(cli, installed):
    evalkit.register_format("fussy", matches=lambda path: path.read_text().index("fussy"), load=print)
    ran = cli(*POLE, "--json")
    assert returns(ran) == plainly() and "The format fussy could not tell" in ran.err
    evalkit.register_format("greedy", matches=lambda path: True, load=print)
    assert "greedy both claim" in cli(*POLE, "overwrite=true").err
    assert cli("run", "env=cartpole", "policy=demo", "episodes=1").code == 0


def test_a_file_that_its_plugin_cannot_load_is_bad_input(cli, installed):
    Path("pole.linear.json").write_text("[[")
    ran = cli(*POLE)
    assert ran.code == 2 and "pole.linear.json is damaged or cut off (JSONDecodeError" in ran.err
    Path("pole.linear.json").write_text("[[1], [1, 2]]")
    assert "loading pole.linear.json as linear failed: ValueError" in cli(*POLE).err


@pytest.mark.parametrize("name", ["onnx", "random", "two words", ""])
def test_a_name_that_is_taken_or_cannot_be_typed_is_refused(name):
    with pytest.raises(evalkit.InputError):
        evalkit.register_format(name, matches=bool, load=print)


def test_a_plugins_backend_plays_what_was_worked_out_on_paper(cli, installed):
    ran = cli(*CORRIDOR, "workers=2", "--json")
    assert returns(ran) == [seed - 8 for seed in range(8)]
    assert (ran.json["timing"]["backend"], ran.json["env"]["time_limit"]) == ("corridor", 50)
    assert evalkit.evaluate("right.linear.json", "corridor_long", episodes=1).episodes.returns[0] == -16


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("env.frame_skip=2", "cannot honour env.frame_skip"),
        ("env.perturb.physics.length=2", "cannot honour env.perturb.physics"),
        ("env.id=Maze", "the only id is Corridor"),
        ("env.backend=coridor", "Did you mean corridor?"),
        ("gate.min_success=0.5", "needs a success flag"),
    ],
)
def test_what_a_plugins_backend_cannot_do_is_refused(cli, installed, setting, said):
    ran = cli(*CORRIDOR, setting)
    assert ran.code == 2 and said in ran.err


def test_results_of_different_backends_do_not_pair(cli, installed):
    assert cli(*CORRIDOR).code == 0
    data = json.loads(Path("out/result.json").read_text())
    del data["env"]["backend"]
    Path("other.json").write_text(json.dumps(data))
    ran = cli("compare", "other.json", "out", "gate.max_drop=1")
    assert ran.code == 2 and "env.backend differs" in ran.err


def test_a_plugins_suite_runs_and_is_listed(cli, installed):
    ran = cli("run", "suite=corridors", "policy=right.linear.json", "episodes=16", "--json")
    [agent] = ran.json["details"]["suite"]["agents"]
    assert [task["return"]["value"] for task in agent["tasks"]] == [-4.5, -8.5]
    assert "corridor_long" in cli("list", "env").out and "delay" in cli("list", "evaluator").out


def test_a_plugins_evaluator_is_shown_gated_resumed_and_reported_without_it(cli, installed, monkeypatch):
    command = ("run", "env=cartpole", "policy=demo", "episodes=6", "env.max_steps=80", "out=out", "evaluator=delay")
    ran = cli(*command, "evaluator.steps=6", "gate.min_return=100")
    assert ran.code == 1 and "A delay hurts." in ran.out
    late = evalkit.evaluate("demo", "cartpole", episodes=6, env__max_steps=80, env__perturb__action_delay=6)
    result = evalkit.load_result("out")
    assert result.details["delay"] == {"steps": 6, "worse": (late.episodes.returns < 80).sum(), "episodes": 6}
    assert result.versions["evalkit-corridor"] == "1.0"
    assert "A delay hurts." in (cli("report", "out", "out=r.md").code or Path("r.md").read_text())
    monkeypatch.setattr("evalkit.execution.evaluation.load", None)
    assert cli(*command, "evaluator.steps=6").code == 0
    monkeypatch.setattr(sys, "path", sys.path[1:])
    assert cli("report", "out").code == 0


def test_without_plugins_the_list_says_so(cli):
    assert cli("list", "plugins").out == "No plugins are installed.\n"


def test_the_manual_shows_this_plugins_backend():
    [shown] = re.findall(r"(?ms)^```py\n(.*?)^```", (ROOT / "docs" / "extending.md").read_text())
    assert shown in (Path(__file__).with_name("package") / "evalkit_corridor" / "simulator.py").read_text()


@pytest.mark.parametrize("settings", ["env=corridor evaluator=delay evaluator.steps=3", "suite=corridors"])
def test_a_plugins_parts_work_together(cli, installed, settings):
    assert cli("run", "policy=right.linear.json", *settings.split()).code == 0


def test_an_evaluator_may_replace_a_live_policy_and_environment():
    def measure(play, settings):
        return [play(policy="random").returns.tolist(), play(env__id="CartPole-v0").length.max()]

    evalkit.register_evaluator("others", measure)
    result = evalkit.evaluate(balance, lambda: gymnasium.make("CartPole-v1"), evaluator="others", episodes=3)
    assert result.details["others"] == [
        evalkit.evaluate("random", "cartpole", episodes=3).episodes.returns.tolist(),
        200,
    ]


def test_a_folder_above_the_checkpoint_is_a_side_file_that_is_hashed_and_kept(cli):
    def shards(path):
        return path.parent.parent / "shards"

    def load(path, *spaces):
        action = int((shards(path) / "0").read_text())
        return lambda observation: action

    evalkit.register_format("sharded", lambda path: path.suffix == ".sh", load, side_files=lambda path: [shards(path)])
    for name in ("run/steps/step_1.sh", "run/shards/0"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("0")
    curve = evalkit.sweep("run/steps", "cartpole", evaluator="curve", evaluator__keep_best=True, episodes=2, out="c")
    assert evalkit.evaluate(Path("c", curve.details["runs"][0]["best"]["kept"]), "cartpole", episodes=1)
    command = ("run", "env=cartpole", "policy=run/steps/step_1.sh", "episodes=2", "out=out")
    assert cli(*command).code == 0
    Path("run/shards/0").write_text("1")
    assert "has changed" in cli(*command).err


def test_a_name_that_two_modules_register_stands_for_neither(cli, installed):
    evalkit.register_format("linear", matches=lambda path: True, load=lambda *_: lambda observation: 0)
    ran = cli(*POLE)
    assert ran.code == 2 and "both add the format linear" in ran.err
    assert cli("run", "env=corridor", "policy=random", "episodes=1").code == 0


def test_a_backends_stated_limit_is_enforced_and_its_replay_runs(cli, installed):
    from evalkit_corridor.simulator import Corridors

    class Endless(Corridors):
        max_episode_steps = np.int64(7)

        def step(self, rows, actions):
            return *super().step(rows, 0 * actions)[:3], np.zeros(len(rows), bool)

    evalkit.register_backend("endless", Endless)
    ran = cli("run", "env=Corridor", "env.backend=endless", "policy=random", "episodes=3", "out=out")
    assert evalkit.load_result("out").episodes.length.tolist() == [7] * 3
    assert cli(*shlex.split(ran.out.splitlines()[-1])[1:]).code == 0
