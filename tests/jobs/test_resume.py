import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit
from evalkit import load_result
from tests.jobs.trouble import ENV, SERIAL, exit_code, forked, played, wait_until
from tests.toys import mlp

RUN = ("run", ENV, "policy=random", "episodes=12", *SERIAL, "out=out")
MODEL = ("run", "policy=model.pt", "episodes=5", "out=out")
SAMPLES = Path(__file__).parent.parent / "samples"


def unbroken(episodes=12):
    expected = evalkit.evaluate("random", ENV.removeprefix("env="), episodes=episodes).episodes
    played()
    return expected


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_killed_with_sigkill_plays_only_what_is_missing(cli):
    expected = unbroken()
    Path("trouble").write_text("SIGKILL")
    assert exit_code(forked(lambda: cli(*RUN).code)) == -signal.SIGKILL
    assert played() == list(range(7))
    Path("trouble").unlink()
    assert "reused 7 episodes" in cli(*RUN).out
    assert played() == list(range(7, 12))
    assert load_result("out").episodes == expected


def test_an_interrupted_run_says_how_to_resume_and_ends_like_an_unbroken_one(cli):
    expected = unbroken()
    Path("trouble").write_text("interrupt")
    ran = cli(*RUN)
    assert (ran.code, load_result("out").status, len(load_result("out").episodes)) == (130, "interrupted", 7)
    assert "Resume it:" in ran.out
    Path("trouble").unlink()
    assert cli("run", ENV, "policy=random", "episodes=12", "workers=2", "out=out").code == 0
    assert load_result("out").episodes == expected


def test_a_disk_that_fills_up_loses_only_the_torn_record(cli):
    # The limit must leave room for run.json, which has the hash of every test module that is loaded.
    command = (*RUN, "episodes=1600", "env.kwargs.lengths=[2,3]")

    def on_a_small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_011, 100_011))
        ran = cli(*command)
        return ran.code if "cannot write to out" in ran.err and "Traceback" not in ran.err else 99

    assert exit_code(forked(on_a_small_disk)) == 3
    assert not list(Path("out").glob(".*.*"))
    resumed = cli(*command, "--json").json
    header = Path("out/resume/episodes.bin").read_bytes().index(b"\n") + 1
    assert resumed["timing"]["episodes_reused"] == (100_011 - header) // 68
    assert cli(*command, "out=whole", "--json").json["episodes"] == resumed["episodes"]
    assert cli(*command, "--json").json["timing"]["episodes_reused"] == 1600


def test_a_second_process_on_the_same_out_is_refused_and_harms_nothing(cli):
    expected = unbroken()
    Path("trouble").write_text("wait")
    first = forked(lambda: cli(*RUN).code)
    wait_until(Path("waiting").exists)
    for more in ([], ["overwrite=true"], ["-m", "seed=0,1"]):
        second = cli(*RUN, *more)
        assert (second.code, "another evalkit is writing to out" in second.err) == (2, True)
    Path("trouble").unlink()
    assert exit_code(first) == 0
    assert load_result("out").episodes == expected


def test_a_step_that_hangs_ends_at_the_timeout_and_can_be_resumed(cli):
    expected = unbroken()
    Path("trouble").write_text("wait")
    ran = cli(*RUN, "timeout_s=1")
    assert (ran.code, load_result("out").status) == (3, "failed")
    assert "episode 7 (env_seed 7)" in ran.err and "timeout_s=1" in ran.err
    Path("trouble").unlink()
    assert "reused 7 episodes" in cli(*RUN).out
    assert load_result("out").episodes == expected


def test_an_episode_that_never_ends_stops_at_the_cap_and_is_flagged(cli):
    ran = cli("run", "env=tests.toys:Counting", "env.kwargs.lengths=[999999]", "policy=random", "episodes=1", "--json")
    (episode,) = ran.json["episodes"]
    assert (episode["length"], episode["capped"], episode["terminated"]) == (10_000, True, False)
    assert "env.max_steps" in ran.err


def test_more_episodes_extend_a_run_and_fewer_delete_nothing(cli):
    expected = unbroken(20)
    cli(*RUN)
    played()
    cli(*RUN, "episodes=4")
    assert load_result("out").episodes == expected.select(slice(4))
    assert played() == []
    cli(*RUN, "episodes=20")
    assert played() == list(range(12, 20))
    assert load_result("out").episodes == expected


def test_a_repeat_judges_its_own_gate(cli):
    codes = [cli(*RUN, *gate).code for gate in (["gate.min_return=10"], ["gate.min_return=1000"], [])]
    assert codes == [0, 1, 0]
    assert played() == list(range(12))
    assert load_result("out").gate is None


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("deterministic=false", "deterministic was True and is now False"),
        ("env.max_steps=5", "env.max_steps was None and is now 5"),
        ("env.kwargs.sutton_barto_reward=true", "env.kwargs.sutton_barto_reward was None"),
        (lambda: evalkit.save_policy(mlp(4, 2, seed=1), "model.pt", "cartpole"), "the checkpoint has changed"),
        (lambda: Path("model.pt.yaml").write_text("env: {frame_skip: 2}"), "model.pt.yaml is new"),
    ],
)
def test_a_repeat_that_differs_is_refused_with_the_difference(cli, change, said):
    evalkit.save_policy(mlp(4, 2), "model.pt", "cartpole")
    assert cli(*MODEL).code == 0
    before = contents("out")
    command = (*MODEL, change) if isinstance(change, str) else MODEL
    if callable(change):
        change()
    ran = cli(*command)
    assert (ran.code, said in ran.err, "overwrite=true" in ran.err) == (2, True, True)
    assert contents("out") == before
    replaced = cli(*command, "overwrite=true", "--json").json
    assert replaced["timing"]["episodes_reused"] == 0
    assert cli(*command, "--json").json["episodes"] == replaced["episodes"]


def test_another_package_version_is_refused(cli, monkeypatch):
    cli(*RUN)
    monkeypatch.setattr("evalkit.jobs.identity.version_of", lambda package: "99")
    ran = cli(*RUN)
    assert (ran.code, "gymnasium was 1." in ran.err) == (2, True)


def test_a_change_to_a_module_that_the_users_env_imports_is_refused(cli, monkeypatch):
    Path("resumed_pay.py").write_text("PAY = 1\n")
    Path("resumed_env.py").write_text(
        "import resumed_pay\nfrom tests.toys import Counting\ndef make(): return Counting(reward=resumed_pay.PAY)\n"
    )
    command = ("run", "env=resumed_env:make", "policy=random", "episodes=3", "out=out")
    try:
        assert cli(*command).code == 0
    finally:
        del sys.modules["resumed_pay"], sys.modules["resumed_env"]
    Path("resumed_pay.py").write_text("PAY = 2\n")
    ran = cli(*command)
    assert (ran.code, "module resumed_pay.py has changed" in ran.err) == (2, True)


def test_the_same_checkpoint_under_another_name_is_the_same_run(cli):
    evalkit.save_policy(mlp(4, 2), "model.pt", "cartpole")
    cli(*MODEL)
    Path("model.pt").rename("moved.pt")
    result = cli("run", "policy=moved.pt", "episodes=5", "out=out", "num_envs=2", "--json").json
    assert (result["timing"]["episodes_reused"], result["policy"]["path"]) == (5, "moved.pt")


def test_an_env_that_ignores_its_seed_is_not_resumed(cli):
    command = ("run", "env=tests.toys:Unseeded", "policy=random", "out=out")
    cli(*command, "episodes=5")
    before = contents("out")
    ran = cli(*command, "episodes=10")
    assert (ran.code, "no longer gives the first observation" in ran.err) == (2, True)
    assert contents("out") == before


def test_overwriting_with_bad_input_loses_nothing(cli):
    cli(*RUN)
    before = contents("out")
    Path("broken.pt").write_text("no checkpoint")
    assert cli("run", ENV, "policy=broken.pt", "out=out", "overwrite=true").code == 2
    assert contents("out") == before


def test_the_users_own_files_in_out_stay(cli):
    Path("out/resume").mkdir(parents=True)
    Path("out/resume/cv.txt").write_text("mine")
    assert cli(*RUN).code == cli(*RUN, "overwrite=true").code == 0
    assert Path("out/resume/cv.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"format_version": 1, "identity": {}}', '{"format_version": 1}', '{"format_version": 2}']
)
def test_a_damaged_or_newer_run_record_is_refused_until_overwritten(cli, text):
    cli(*RUN)
    Path("out/resume/run.json").write_text(text)
    ran = cli(*RUN)
    assert (ran.code, "run.json" in ran.err, "overwrite=true" in ran.err) == (2, True, True)
    assert cli(*RUN, "overwrite=true").code == 0


def test_repeating_a_finished_run_sweep_or_suite_imports_neither_torch_nor_ray(cli):
    evalkit.save_policy(mlp(4, 2), "model.pt", "cartpole")
    Path("suite.yaml").write_text("- {env: cartpole, low: 0, high: 500}")
    commands = [
        [*MODEL, "baseline=random"],
        ["run", "-m", "policy=model.pt", "seed=0,1", "episodes=5", "out=sweep"],
        ["run", "suite=suite.yaml", "policy=model.pt", "episodes=5", "out=suite"],
    ]
    assert [cli(*command).code for command in commands] == [0, 0, 0]
    script = (
        "import sys; from evalkit_cli.main import run_cli\n"
        f"print([int(run_cli(command)) for command in {commands!r}], sorted({{'torch', 'ray'}} & set(sys.modules)))"
    )
    repeat = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert repeat.stdout.splitlines()[-1] == "[0, 0, 0] []"
    assert repeat.stdout.count("reused") == 3


@pytest.mark.parametrize("sample", ["resume-v1", "resume-v2"])
def test_a_resume_folder_of_each_version_is_still_extended(cli, monkeypatch, sample):
    shutil.copytree(SAMPLES / sample, "out/resume")
    versions = json.loads((SAMPLES / sample / "run.json").read_text())["provenance"]["versions"]
    monkeypatch.setattr("evalkit.jobs.identity.version_of", (versions | {"evalkit": evalkit.__version__}).get)
    result = cli("run", "env=cartpole", "policy=random", "episodes=8", "out=out", "--json").json
    assert (result["timing"]["episodes_reused"], result["versions"]["evalkit"]) == (5, evalkit.__version__)
    assert load_result("out").episodes == evalkit.evaluate("random", "cartpole", episodes=8).episodes
    again = cli("run", "env=cartpole", "policy=random", "episodes=8", "out=out", "--json").json
    assert [sum("from evalkit 0.1.0" in text for text in each["warnings"]) for each in (result, again)] == [1, 1]
