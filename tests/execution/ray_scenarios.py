"""Tests on real Ray clusters. test_ray.py runs them in a private network namespace; they refuse to run anywhere else.

The head runs no task, and the worker nodes see an empty folder in place of the one that the tests work in.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

import evalkit
from evalkit import load_result, load_sweep
from evalkit.recording.steps.recorders import MemoryRecorder
from tests.execution.namespace import is_cut_off
from tests.jobs.trouble import wait_until
from tests.toys import mlp

ADDRESS = "127.0.0.1:6379"
ON_RAY = ("executor=ray", f"executor.address={ADDRESS}")
RAY_START = (sys.executable, "-m", "ray.scripts.scripts", "start", "--node-ip-address=127.0.0.1", "--block")

# It logs which node plays each episode, and in the episode with seed 40 does what the test has asked for.
USERS_ENV = """
import os, pathlib, signal, time
import gymnasium, numpy as np

class Walk(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, width=4, scale=None):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (width,))
        self.scale = float(pathlib.Path(scale).read_text()) if scale else 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.steps = seed, 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def step(self, action):
        import lazy_pay
        self.steps += 1
        notes, node = pathlib.Path(os.environ["NOTES"]), os.environ.get("NODE")
        if node and self.steps == 1:
            (notes / f"played-{node}-{self.seed}").touch()
        if node and self.seed == 40 and self.steps == 9 and (notes / "trouble").exists():
            how = (notes / "trouble").read_text()
            if how == "raise":
                raise ValueError("the simulator diverged")
            (notes / "trouble").rename(notes / f"stuck-{node}")
            for _ in range(600):
                time.sleep(0.1)
        reward = self.scale * lazy_pay.pay(self.np_random, action)
        return self.observe(), reward, self.steps > 9 + self.seed % 3, False, {}
"""
WALK = "far.walk:Walk"


def processes():
    """The command line of everything alive in the namespace, by process id."""
    lines = subprocess.check_output(["ps", "-eww", "-o", "pid=,stat=,args="], text=True).splitlines()
    return {int(pid): args for pid, state, args in (line.split(None, 2) for line in lines) if state[0] != "Z"}


def ray_processes():
    return [args for args in processes().values() if "/ray/" in args or args.startswith("ray::")]


@pytest.fixture(scope="module", autouse=True)
def notes():
    """A folder that the nodes and the tests share, and that evalkit knows nothing of."""
    assert is_cut_off(), "run these through test_ray.py"
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "NOTES", "RAY_TMPDIR", "TMPDIR"):
            patch.setenv(name, folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_worker_niceness", "0")
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
        yield Path(folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "far").mkdir()
    (folder / "far/__init__.py").touch()
    (folder / "far/walk.py").write_text(USERS_ENV)
    (folder / "lazy_pay.py").write_text("def pay(rng, action): return rng.normal() + action\n")
    sys.path.append(str(folder))
    return folder


@pytest.fixture(autouse=True)
def in_project(cli, project, notes, monkeypatch):
    monkeypatch.chdir(project)
    shutil.rmtree("out", ignore_errors=True)
    for note in [*notes.glob("played-*"), *notes.glob("stuck-*"), *notes.glob("trouble")]:
        note.unlink()


def test_a_cluster_that_evalkit_starts_stays_on_loopback_and_is_gone_afterwards(cli):
    seen = {}

    class Spy(MemoryRecorder):
        def write(self, record):
            if not seen:
                seen["processes"] = ray_processes()
                seen["sockets"] = subprocess.check_output(["ss", "-Hltn"], text=True).split()[3::5]

    on_sigterm = signal.getsignal(signal.SIGTERM)
    remote = evalkit.evaluate("demo", "cartpole", episodes=3, env__max_steps=20, executor="ray", recorder=Spy())
    assert remote.episodes == evalkit.evaluate("demo", "cartpole", episodes=3, env__max_steps=20).episodes
    assert any("raylet" in args for args in seen["processes"])
    assert not any("dashboard/dashboard.py" in args for args in seen["processes"])
    assert seen["sockets"] and all("127.0.0.1" in address for address in seen["sockets"]), seen["sockets"]
    assert signal.getsignal(signal.SIGTERM) == on_sigterm
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
    wait_until(lambda: not ray_processes())


@pytest.mark.parametrize("address", ["127.0.0.1:9", "nonsense"])
def test_an_address_where_no_cluster_listens_is_refused(cli, address):
    ran = cli("run", "env=cartpole", "policy=random", "executor=ray", f"executor.address={address}", "out=out")
    assert (ran.code, f"cannot join the Ray cluster at {address}" in ran.err, Path("out").exists()) == (2, True, False)


@pytest.fixture(scope="module")
def head(notes):
    quick = {f"RAY_health_check_{name}_ms": "1000" for name in ("initial_delay", "period")}
    options = ("--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false", "--disable-usage-stats")
    process = subprocess.Popen([*RAY_START, *options], env=os.environ | quick, start_new_session=True)
    wait_until(lambda: any("raylet" in args for args in ray_processes()), 120)
    yield
    os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def nodes(head, tmp_path_factory):
    """Two worker nodes of one CPU each, which claim to have a GPU. The tests share one connection, and so workers."""
    import ray

    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path_factory.getbasetemp()]
    options = (f"--address={ADDRESS}", "--num-cpus=1", "--num-gpus=1", "--min-worker-port=0", "--max-worker-port=0")
    ray.init(ADDRESS)
    started = {}
    for name in "ab":  # in turn, or both take the same socket
        env = os.environ | {"NODE": name}
        started[name] = subprocess.Popen([*hide, *RAY_START, *options], cwd="/", env=env, start_new_session=True)
        wait_until(lambda: ray.cluster_resources().get("CPU") == len(started), 120)
    yield started
    ray.shutdown()


def nodes_that_played(notes):
    return {path.name.split("-")[1] for path in notes.glob("played-*")}


def test_joining_a_cluster_whose_nodes_cannot_play_is_refused(cli, head):
    for device, said in (("cpu", "has no CPU"), ("cuda", "has no GPU")):
        ran = cli("run", "-m", "env=cartpole", "policy=random", "seed=0,1", f"device={device}", *ON_RAY)
        assert (ran.code, said in ran.err) == (2, True)


def test_one_job_spreads_over_the_nodes_with_its_files_and_modules(cli, nodes, notes, tmp_path):
    torch.save(mlp(4, 8, 2).state_dict(), tmp_path / "bare.pt")
    (tmp_path / "bare.pt.yaml").write_text("policy: {activation: tanh}")
    Path("scale.txt").write_text("0.5")
    command = ("run", f"env={WALK}", "env.kwargs.scale=scale.txt", f"policy={tmp_path}/bare.pt", "deterministic=false")
    remote = cli(*command, *ON_RAY, "out=out", "--json")
    assert remote.code == 0, remote.err
    local = cli(*command, "workers=1", "--json").json
    assert [remote.json[key] for key in ("episodes", "policy")] == [local[key] for key in ("episodes", "policy")]
    assert (nodes_that_played(notes), remote.json["timing"]["workers"]) == ({"a", "b"}, 2)
    assert "reused 100 episodes" in cli(*command, "episodes=110", "workers=1", "out=out").out
    assert not list(notes.glob("evalkit-*"))


def test_an_agent_with_statistics_beside_it_plays_as_it_does_here(cli, nodes):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("Pendulum-v1"))
    env.obs_rms.mean += 0.5
    Path("sb3").mkdir()
    PPO("MlpPolicy", env, seed=0).save("sb3/model.zip")
    env.save("sb3/vecnormalize.pkl")
    command = ("run", "env=pendulum", "policy=sb3/model.zip", "baseline=sb3/model.zip", "episodes=3", "--json")
    remote, local = cli(*command, *ON_RAY).json, cli(*command, "workers=1").json
    assert list(remote["policy"]["side_files"]) == ["sb3/vecnormalize.pkl"]
    assert (remote["episodes"], remote["details"]) == (local["episodes"], local["details"])


def test_many_small_jobs_spread_over_the_nodes_and_a_bad_one_fails_alone(cli, nodes, notes):
    Path("many").mkdir()
    for seed in range(10):
        torch.save(mlp(4, 8, 2, seed=seed).state_dict(), f"many/{seed}.pt")
    Path("many/3.pt").write_text("damaged")
    command = ("run", f"env={WALK}", "policy=many", "policy.activation=tanh", "episodes=20")
    assert cli(*command, *ON_RAY, "out=out").code == cli(*command, "workers=1", "out=here").code == 3
    rows = load_sweep("out").rows
    assert rows == load_sweep("here").rows
    assert [row["status"] for row in rows].count("complete") == 9
    assert nodes_that_played(notes) == {"a", "b"}


def test_every_player_of_a_game_travels(cli, nodes, tmp_path):
    torch.save(mlp(14, 8, 5).state_dict(), tmp_path / "prey.pt")
    (tmp_path / "prey.pt.yaml").write_text("policy: {activation: tanh}")
    torch.save(mlp(16, 8, 5), "chaser.pt")
    Path("third.py").write_text("def act(observation): return int(observation[2] > 0)")
    players = ("policy=chaser.pt", f"opponent={tmp_path}/prey.pt", "team.adversary_2=third:act")
    command = ("run", "env=simple_tag", "env.agents=adversary_*", *players, "episodes=12", "--json")
    remote, local = cli(*command, *ON_RAY), cli(*command, "workers=1").json
    assert remote.code == 0, remote.err
    assert [remote.json[key] for key in ("episodes", "summary")] == [local[key] for key in ("episodes", "summary")]
    live = {"opponent": lambda seen: int(seen["action_mask"].argmax()), "episodes": 8}
    on_ray = evalkit.evaluate("random", "tictactoe", executor={"name": "ray", "address": ADDRESS}, **live)
    assert on_ray.episodes == evalkit.evaluate("random", "tictactoe", **live).episodes


def test_a_batch_that_is_named_by_its_file_plays_its_waves_on_the_nodes(cli, nodes):
    Path("far/rows.py").write_text(
        "import gymnasium\ndef make(num_envs): return gymnasium.make_vec('CartPole-v1', num_envs)"
    )
    command = ("run", "env=far/rows.py:make", "policy=random", "episodes=70", "num_envs=8", "--json")
    remote, local = cli(*command, *ON_RAY), cli(*command, "workers=1").json
    assert remote.code == 0, remote.err
    assert remote.json["episodes"] == local["episodes"] and remote.json["timing"]["workers"] > 1


def test_a_live_model_travels(nodes):
    model = mlp(4, 8, 2)
    remote = evalkit.evaluate(model, "cartpole", episodes=5, executor="ray")
    assert remote.episodes == evalkit.evaluate(model, "cartpole", episodes=5).episodes


def test_the_device_is_looked_for_on_the_nodes_and_not_here(cli, nodes):
    ran = cli("run", "env=cartpole", "policy=demo", "episodes=2", "device=cuda", *ON_RAY)
    assert ran.code == 0 if torch.cuda.is_available() else "on a Ray node: device cuda is not available" in ran.err


@pytest.mark.parametrize(("trouble", "said"), [("raise", "the simulator diverged"), ("hang", "timeout_s=2")])
def test_an_episode_that_fails_or_hangs_is_named_and_the_run_resumes(cli, nodes, notes, trouble, said):
    command = ("run", f"env={WALK}", "policy=random", "episodes=50", "num_envs=10", "workers=1", *ON_RAY, "out=out")
    (notes / "trouble").write_text(trouble)
    ran = cli(*command, "timeout_s=2")
    assert (ran.code, "episode 40 (env_seed 40)" in ran.err, said in ran.err) == (3, True, True), ran.err
    (notes / "trouble").unlink(missing_ok=True)
    assert cli(*command).code == 0
    assert load_result("out").timing["episodes_reused"] > 10
    assert load_result("out").episodes == evalkit.evaluate("random", WALK, episodes=50).episodes


def when_stuck(notes, act):
    (notes / "trouble").write_text("hang")

    def watch():
        wait_until(lambda: list(notes.glob("stuck-*")), 120)
        act(next(notes.glob("stuck-*")).name.removeprefix("stuck-"))

    threading.Thread(target=watch, daemon=True).start()


def test_a_node_killed_mid_run_costs_no_episode_and_repeats_no_step(nodes, notes):
    def kill(node):
        for pid in processes():
            with suppress(ProcessLookupError):
                if os.getsid(pid) == nodes[node].pid:
                    os.kill(pid, signal.SIGKILL)

    def run(**settings):
        # Observations this wide make a chunk's steps larger than one piece.
        result = evalkit.evaluate("random", WALK, env__kwargs__width=20_000, episodes=60, num_envs=4, **settings)
        return result.episodes, [
            (r["episode"], r["step"], r["observation"].sum()) for r in settings["recorder"].records
        ]

    when_stuck(notes, kill)
    assert run(executor="ray", recorder=MemoryRecorder()) == run(recorder=MemoryRecorder())
    assert {path.name for path in notes.glob("played-*-40")} == {"played-a-40", "played-b-40"}


def test_ctrl_c_ends_a_sweep_with_its_summary_and_frees_the_nodes(cli, nodes, notes):
    import ray

    when_stuck(notes, lambda node: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    ran = cli("run", "-m", f"env={WALK}", "policy=random", "seed=0,1,2", "episodes=50", *ON_RAY, "out=out")
    assert (ran.code, load_sweep("out").status) == (130, "interrupted")
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
