"""The command outlives the simulator."""

import faulthandler
import json
import os
import signal
import sys
from pathlib import Path

import pytest

import evalkit
from evalkit._util import heartbeat
from evalkit._util.processes import cpu_count
from evalkit.execution.executors.local import executor
from evalkit_cli import supervisor
from tests.cli.native import start, survivors
from tests.jobs.trouble import exit_code, forked, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")]

RUN = ("run", "env=tests.cli.native:Simulator", "episodes=12", "num_envs=1", "gate.min_return=1", "out=o")


@pytest.fixture(autouse=True)
def in_a_folder(cli, monkeypatch):
    monkeypatch.setattr(heartbeat, "LEAST_LOADING_S", 1.0)
    monkeypatch.setattr(supervisor, "_GRACE_S", 1.5)
    faulthandler.disable()  # it would report each crash that is meant
    yield
    faulthandler.enable(sys.__stderr__)


def trouble(how, where):
    if where in ("policy", "factory"):
        return "policy=tests.cli.native:make_policy", f"policy.kwargs={{how:{how},where:{where}}}"
    return "policy=random", f"env.kwargs.how={how}", f"env.kwargs.where={where}"


@pytest.mark.parametrize("workers", [1, "auto"])
@pytest.mark.parametrize("where", ["constructor", "step", "close", "policy", "factory"])
@pytest.mark.parametrize("how", ["exit", "segfault", "hang"])
def test_whatever_native_code_does_the_exit_code_is_3_and_nothing_is_left(how, where, workers):
    limit = ["timeout_s=1"] * (how == "hang")
    process = start(*RUN, *trouble(how, where), "env.kwargs.server=true", f"workers={workers}", *limit)
    assert exit_code(process) == 3
    said = Path("stderr").read_text()
    assert {"exit": "exited with code 0", "segfault": "killed by signal 11", "hang": "timeout_s=1"}[how] in said
    assert "Traceback" not in said
    assert not survivors()


def test_a_crash_in_a_small_run_leaves_its_finished_episodes_as_a_partial_result():
    assert exit_code(start(*RUN, *trouble("exit", "step"))) == 3
    result = evalkit.load_result("o")
    assert (result.status, result.episodes.env_seed.tolist()) == ("failed", list(range(7)))
    assert "<error" in Path("o/junit.xml").read_text()


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("how", "number", "code"), [("hang", signal.SIGINT, 130), ("swallow", signal.SIGTERM, 143)])
def test_a_signal_ends_code_that_does_not_listen(how, number, code, workers):
    process = start(*RUN, *trouble(how, "step"), "env.kwargs.server=true", f"workers={workers}")
    wait_until(Path("wrong").exists)
    os.kill(process.pid, number)
    assert exit_code(process) == code
    assert not survivors()


def test_stuck_workers_die_with_a_killed_command():
    process = start(*RUN, *trouble("hang", "step"), "workers=2", "num_envs=2")
    wait_until(Path("wrong").exists)
    process.kill()
    wait_until(lambda: not survivors(), 10)


def test_ctrl_c_between_two_jobs_ends_a_sweep(monkeypatch):
    send, calls = executor.Worker.send, iter(range(100))

    def interrupted(worker, message):
        if next(calls) == 3:
            raise KeyboardInterrupt
        send(worker, message)

    monkeypatch.setattr(executor.Worker, "send", interrupted)
    assert exit_code(start(*RUN, "-m", "policy=random", "seed=range(0,8)", "workers=2")) == 130
    assert evalkit.load_sweep("o").status == "interrupted"
    assert not survivors()


def test_in_a_sweep_a_hang_costs_only_its_own_job():
    arguments = ("-m", "policy=random", "env.kwargs.how=hang", "seed=0,1", "workers=1", "timeout_s=1")
    assert exit_code(start(*RUN, *arguments)) == 3
    assert [row["code"] for row in evalkit.load_sweep("o").rows] == ["timeout", None]


@pytest.mark.parametrize("where", ["constructor", "close"])
def test_from_python_too_the_timeout_covers_making_and_closing(where):
    def evaluate():
        with pytest.raises(evalkit.RunError, match=f"{where}.* did not answer within timeout_s=0.5"):
            evalkit.evaluate("random", RUN[1][4:], env__kwargs={"how": "hang", "where": where}, timeout_s=0.5)
        return 42

    assert exit_code(forked(evaluate)) == 42


def test_what_native_code_prints_stays_out_of_the_json():
    assert exit_code(start(*RUN, *trouble("print", "constructor"), "--json")) == 0
    assert json.loads(Path("stdout").read_text())["summary"]["return"]["mean"] == 15
    assert "engine ready" in Path("stderr").read_text()


@pytest.mark.parametrize(("bar", "code", "in_junit"), [(100, 1, "<failure"), (1, 3, "<error")])
def test_a_full_disk_under_stdout_is_a_plain_error_and_no_pass(bar, code, in_junit):
    assert exit_code(start(*RUN, "policy=random", f"gate.min_return={bar}", stdout="/dev/full")) == code
    assert Path("stderr").read_text().endswith("error: cannot write to standard output: No space left on device\n")
    assert in_junit in Path("o/junit.xml").read_text()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"pods/cpu.max": "300000 100000", "pods/ours/cpu.max": "max 100000", "others/cpu.max": "1 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    for name, text in {"../../../proc/self/cgroup": "0::/pods/ours\n", **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cpu_count(tmp_path) == cores
