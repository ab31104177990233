import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import torch

import evalkit
from evalkit._util.errors import InputError, RunError
from evalkit.training.agent import EMPTY_BATCH, Agent
from tests.training.toys import Corridor

pytestmark = pytest.mark.slow

SAMPLE = Path(__file__).parent.parent / "samples" / "training-v1.pt"
TINY = {
    "tuning": "none",
    "network__hidden": [8],
    "network__gru_size": 4,
    "critic__steps": 2,
    "train__min_steps": 100,
    "train__slack_steps": 0,
    "train__streams": 5,
    "train__normalize": True,
    "train__steps": 500,
    "train__eval_freq": 200,
    "train__eval_episodes": 3,
    "train__rescore_episodes": 3,
    "env__max_steps": 30,
}


def train(out, env="cartpole", **settings):
    return evalkit.train(env, out, **TINY | settings)


def checkpoints(out):
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*.pt") if path.stem != "last"}


def logged(out, name):
    lines = (out / "logs" / "scalars" / f"{name}.csv").read_text().split()
    return {int(step): float(value) for step, value in (line.split(",") for line in lines)}, len(lines)


def test_a_run_evaluates_on_schedule_and_keeps_the_best(tmp_path):
    training = train(tmp_path, algo__learning_rate=0.05)
    assert (training.stopped, training.steps, training.updates) == ("budget", 500, 5)
    assert set(checkpoints(tmp_path)) == {"best.pt", *(f"steps/step_{step}.pt" for step in (200, 400, 500))}
    returns, rows = logged(tmp_path, "evaluation_reward")
    assert rows == 3 and training.best_step == max(reversed(returns), key=returns.get)
    assert training.best.read_bytes() == (tmp_path / "steps" / f"step_{training.best_step}.pt").read_bytes()
    assert list(logged(tmp_path, "critic/loss")[0]) == [100, 200, 300, 400, 500]

    chosen = evalkit.evaluate(training.best, seed=2000, episodes=3, env__max_steps=30)
    assert chosen.summary["return"]["mean"] == training.best_return
    rescored = evalkit.evaluate(training.best, seed=2001, episodes=3, env__max_steps=30)
    assert rescored.episodes == training.result.episodes == evalkit.load_result(tmp_path / "rescore").episodes
    assert evalkit.evaluate(training.last, episodes=1, env__max_steps=1).policy["step"] == 500


def test_a_run_stops_at_the_first_evaluation_that_reaches_the_threshold(tmp_path):
    training = train(tmp_path, Corridor, train__threshold=5)
    assert (training.stopped, training.steps, training.best_return) == ("threshold", 200, 5)
    assert logged(tmp_path, "evaluation_numsteps") == ({200: 200}, 1)
    assert train(tmp_path, Corridor, train__threshold=5.1).stopped == "budget"


@pytest.mark.parametrize(("env", "network"), [("pendulum", "mlp"), ("acrobot", "gru"), ("blackjack", "mlp")])
def test_the_weights_depend_on_the_seed_and_not_on_workers(tmp_path, env, network):
    for name, settings in {"one": {}, "three": {"workers": 3}, "other": {"seed": 1}}.items():
        train(tmp_path / name, env, network=network, train__steps=200, **settings)
    assert checkpoints(tmp_path / "one") == checkpoints(tmp_path / "three") != checkpoints(tmp_path / "other")


@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_a_run_interrupted_within_an_update_resumes_to_the_same_weights(tmp_path, monkeypatch, algo):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(whole, "pendulum", algo=algo)
    update, calls = Agent.update, iter(range(100))

    def interrupted(agent, batch):
        logs = update(agent, batch)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return logs

    monkeypatch.setattr(Agent, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(broken, "pendulum", algo=algo)
    assert train(broken, "pendulum", algo=algo).resumed_at == 200
    assert checkpoints(broken) == checkpoints(whole)
    assert logged(broken, "critic/loss") == logged(whole, "critic/loss")


def test_repeating_a_finished_run_trains_and_logs_nothing(tmp_path):
    first = train(tmp_path)
    files, returns = checkpoints(tmp_path), logged(tmp_path, "evaluation_reward")
    again = train(tmp_path)
    assert (again.resumed_at, again.steps, again.best_step) == (500, 500, first.best_step)
    assert (checkpoints(tmp_path), logged(tmp_path, "evaluation_reward")) == (files, returns)


def test_another_runs_folder_is_refused_and_overwrite_removes_only_that_run(tmp_path):
    train(tmp_path)
    (tmp_path / "logs" / "notes.txt").write_text("mine")
    files = checkpoints(tmp_path)
    with pytest.raises(InputError, match="algo.learning_rate was 0.001 and is now 0.1"):
        train(tmp_path, algo__learning_rate=0.1)
    with pytest.raises(InputError, match="cannot make"):
        train(tmp_path, env__kwargs={"gravity": 1}, overwrite=True)
    assert checkpoints(tmp_path) == files
    train(tmp_path, train__steps=100, overwrite=True)
    assert set(checkpoints(tmp_path)) == {"best.pt", "steps/step_100.pt"}
    assert logged(tmp_path, "critic/loss")[1] == 1 and (tmp_path / "logs" / "notes.txt").exists()


@pytest.mark.parametrize("name", ["best.pt", "last.pt"])
def test_somebody_elses_checkpoint_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(InputError, match="no last.pt that training can resume from"):
        train(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_the_kept_version_1_state_resumes(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "last.pt")
    training = train(tmp_path, train__steps=200)
    assert (training.resumed_at, training.updates) == (100, 2)


def test_a_newer_state_is_refused(tmp_path):
    payload = torch.load(SAMPLE, weights_only=True)
    payload["training"]["version"] = 2
    torch.save(payload, tmp_path / "last.pt")
    with pytest.raises(InputError, match="newer evalkit"):
        train(tmp_path)


def test_a_loss_that_is_not_finite_stops_the_run_with_the_last_good_checkpoint(tmp_path):
    class Exploding(Corridor):
        def step(self, action):
            self.reward = 1e30 if (tmp_path / "steps").exists() else 1.0
            return super().step(action)

    with pytest.raises(RunError, match="diverged: the critic's loss is inf"):
        train(tmp_path, Exploding)
    last, good = (torch.load(tmp_path / name, weights_only=True) for name in ("last.pt", "steps/step_200.pt"))
    for key in ("layers", "critic_layers"):
        torch.testing.assert_close(
            *([layer["weights"] for layer in file[key]] for file in (last, good)), rtol=0, atol=0
        )


@pytest.mark.parametrize(("fail", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(7), "code 7")])
def test_a_failure_in_a_worker_is_reported(tmp_path, fail, message):
    class Failing(Corridor):
        def step(self, action):
            fail()

    with pytest.raises(RunError, match=f"batch 0, .*{message}"):
        train(tmp_path, Failing, workers=2)


def test_an_empty_batch_ends_the_run_with_a_notice(tmp_path):
    training = train(tmp_path, train__min_steps=0)
    assert (training.stopped, training.updates, training.warnings[0]) == ("empty batch", 0, EMPTY_BATCH)


def test_one_live_environment_is_refused(tmp_path):
    with pytest.raises(InputError, match="Pass a function"):
        train(tmp_path, gymnasium.make("CartPole-v1"))


def test_tensorboard_gets_the_logs(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tmp_path, train__logger="tensorboard", train__steps=200)
    scalars = events.EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("policy/entropy")
    assert [scalar.step for scalar in scalars] == [100, 200]


def test_training_leaves_the_callers_generator_alone(tmp_path):
    state = torch.get_rng_state()
    with torch.no_grad():
        train(tmp_path, train__steps=100)
    assert torch.equal(torch.get_rng_state(), state)


def test_ctrl_c_exits_130_and_prints_the_command_that_resumes(tmp_path):
    (tmp_path / "impatient.py").write_text(
        "import os, pathlib, signal\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Env(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        if pathlib.Path('run/best.pt').exists():\n"
        "            os.kill(os.getpid(), signal.SIGINT)\n"
        "        return super().step(action)\n"
    )
    settings = ["env=impatient:Env", "train.min_steps=50", "train.eval_freq=50", "train.eval_episodes=1", "out=run"]
    command = [sys.executable, "-m", "evalkit_cli", "train", *settings]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 130
    assert f"evalkit train {' '.join(settings)}" in ran.stderr and "Traceback" not in ran.stderr
    assert torch.load(tmp_path / "run" / "last.pt", weights_only=True)["training"]["updates"] == 1


def test_a_run_stored_before_a_setting_existed_resumes_at_its_default(tmp_path):
    payload = torch.load(SAMPLE, weights_only=True)
    del payload["training"]["settings"]["algo.clip"]
    torch.save(payload, tmp_path / "last.pt")
    with pytest.raises(InputError, match="algo.clip was 0.2 and is now 0.3"):
        train(tmp_path, algo__clip=0.3)
    assert train(tmp_path, train__steps=100).resumed_at == 100


def test_a_write_that_fails_is_a_plain_error_and_its_update_is_logged_once(tmp_path, monkeypatch):
    train(tmp_path / "whole")
    write, calls = Path.write_bytes, iter(range(100))

    def filling_up(path, data):
        if path.name.endswith("last.pt") and next(calls) == 2:
            raise OSError(28, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", filling_up)
    with pytest.raises(RunError, match="cannot write.*No space left"):
        train(tmp_path / "broken")
    train(tmp_path / "broken")
    for name in ("critic/loss", "evaluation_reward"):
        assert logged(tmp_path / "broken", name) == logged(tmp_path / "whole", name)


def test_not_even_overwrite_replaces_somebody_elses_checkpoint(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "best.pt")
    with pytest.raises(InputError, match="evalkit did not write it"):
        train(tmp_path, overwrite=True)
