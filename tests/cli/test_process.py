"""What only a real process can show: signals, pipes, locales and start-up."""

import os
import signal
import subprocess
import sys
import time

import pytest

import evalkit
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "evalkit_cli"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def run(*arguments, cwd, environment=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([*COMMAND, *arguments], cwd=cwd, env=ENVIRONMENT | (environment or {}), **options)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["--version"], 0),
        (["run", "--help"], 0),
        (["list"], 0),
        (["run", "env=cartpol", "policy=random"], 2),
        (["run", "env=cartpole", "policy=randon"], 2),
        (["run", "env=cartpole", "policy=random", "episods=1"], 2),
    ],
)
def test_help_and_typing_errors_import_no_torch(tmp_path, arguments, code):
    ran = run(*arguments, cwd=tmp_path, environment={"PYTHONPROFILEIMPORTTIME": "1"}, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == code
    assert "typer" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(("number", "code", "workers"), [(signal.SIGINT, 130, 2), (signal.SIGTERM, 143, 1)])
def test_a_signal_keeps_the_finished_episodes_and_leaves_no_process(tmp_path, number, code, workers):
    arguments = ["run", "env=tests.toys:Failing", "env.kwargs.how=hang", "policy=random", "num_envs=2", "out=r"]
    process = subprocess.Popen(
        [*COMMAND, *arguments, f"workers={workers}"], cwd=tmp_path, env=ENVIRONMENT, start_new_session=True
    )
    try:
        deadline = time.monotonic() + 120
        while not (tmp_path / "r" / "resume" / "episodes.bin").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        os.killpg(process.pid, number)
        assert process.wait(60) == code
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)
    finally:
        process.kill()
    result = evalkit.load_result(tmp_path / "r")
    assert result.status == "interrupted"
    assert 0 < len(result.episodes) < 100


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder and a command that repeats the failing gate's run in it, which is quick."""
    folder = tmp_path_factory.mktemp("finished")
    evalkit.evaluate("random", "cartpole", out=folder / "résultat")
    return folder, ["run", "env=cartpole", "policy=random", "out=résultat", "gate.min_return=400"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_changes_no_verdict(finished, flags):
    folder, arguments = finished
    reader, writer = os.pipe()
    os.close(reader)
    ran = run(*arguments, *flags, cwd=folder, stdout=writer)
    os.close(writer)
    assert ran.returncode == 1
    assert b"Pipe" not in ran.stderr


def test_an_ascii_terminal_of_80_columns_without_colour_gets_plain_text_that_fits(finished):
    folder, arguments = finished
    ran = run(*arguments, cwd=folder, environment={"PYTHONIOENCODING": "ascii", "COLUMNS": "80", "NO_COLOR": "1"})
    assert ran.returncode == 1
    lines = ran.stdout.decode("ascii").splitlines()
    assert not any("\x1b" in line or "\\u25" in line for line in lines)
    assert max(len(line) for line in lines if line.startswith("  ") and "evalkit" not in line) <= 80
