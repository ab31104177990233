"""Sweeps beside a shell loop, two workers beside bare ``env.step``, Ray beside local, and 1,000 jobs beside 100.

Name some of ``loop``, ``workers``, ``ray`` and ``scaling`` as arguments to run only those.
"""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evalkit.settings.presets import PRESETS
from tests.execution.namespace import cut_off, why_not_possible

CHEETAH = "HalfCheetah-v5"
SINGLE_RUNS_TIMED = 5
MINUTE_S = 60


def run(*settings, wrap=lambda *command: command):
    """(seconds, peak MB of its largest process, what --json printed) of one whole command."""
    command = wrap(sys.executable, "-m", "evalkit_cli", "run", *settings, "--json")
    started = time.perf_counter()
    with Path("printed").open("w") as printed:
        process = subprocess.Popen(command, stdout=printed, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0, command
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, megabytes, json.loads(Path("printed").read_text())


def cartpole_checkpoints(count):
    """A folder of copies of the demo policy, which plays every episode to the limit."""
    (folder := Path(f"agents{count}")).mkdir()
    for number in range(count):
        shutil.copy(PRESETS / "policy/demo/CartPole-v1.pt", folder / f"{number}.pt")
    return folder


def cheetah_checkpoint():
    import evalkit
    from tests.toys import mlp

    evalkit.save_policy(mlp(17, 64, 64, 6), "cheetah.pt", CHEETAH, squash="tanh")
    return "cheetah.pt"


def loop():
    folder = cartpole_checkpoints(50)
    singles = sum(run(f"policy={folder}/{number}.pt")[0] for number in range(SINGLE_RUNS_TIMED))
    looped, swept = singles * 50 / SINGLE_RUNS_TIMED, run(f"policy={folder}")[0]
    yield (
        "50 CartPole checkpoints, 100 episodes each",
        f"sweep {swept:.1f} s",
        f"shell loop {looped:.0f} s",
        f"{looped / swept:.1f}x faster",
        "at least 10x",
    )


def step_barely(steps):
    import gymnasium
    import mujoco

    mujoco.set_mju_user_warning(lambda message: None)
    env = gymnasium.make(CHEETAH).unwrapped
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(1000)]
    for step in range(steps):
        env.step(actions[step % 1000])


def bare_seconds(processes, steps):
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=step_barely, args=(steps // processes,)) for _ in range(processes)]
    started = time.perf_counter()
    for child in children:
        child.start()
    for child in children:
        child.join()
    return time.perf_counter() - started


def workers(episodes=64, rounds=3):
    import evalkit

    policy = cheetah_checkpoint()

    def both(count):
        ours = evalkit.evaluate(policy, episodes=episodes, workers=count).timing["rollout_s"]
        return ours, bare_seconds(count, 1000 * episodes)

    ours_1, bare_1, ours_2, bare_2 = map(min, zip(*((*both(1), *both(2)) for _ in range(rounds)), strict=True))
    ours, bare = ours_1 / ours_2, bare_1 / bare_2
    yield (
        "Speed-up from a second process, HalfCheetah",
        f"{ours:.2f}x",
        f"bare `env.step` {bare:.2f}x",
        f"{ours / bare:.0%}",
        "at least 90%",
    )


def ray(rounds=3):
    if reason := why_not_possible():
        print(f"Skipped: {reason}", file=sys.stderr)
        return
    policy = f"policy={cheetah_checkpoint()}"
    episodes = round(MINUTE_S * 128 / run(policy, "episodes=128")[2]["timing"]["rollout_s"])
    # Ray keeps its logs and its token in these.
    scratch = ("env", f"HOME={Path.cwd()}", f"RAY_TMPDIR={Path.cwd()}")

    def both():
        local_s, _, local = run(policy, f"episodes={episodes}")
        ray_s, _, remote = run(policy, f"episodes={episodes}", "executor=ray", wrap=lambda *c: cut_off(*scratch, *c))
        assert remote["episodes"] == local["episodes"]
        return local_s, ray_s

    local_s, ray_s = map(median, zip(*(both() for _ in range(rounds)), strict=True))
    yield (
        f"{episodes:,} HalfCheetah episodes",
        f"Ray {ray_s:.1f} s",
        f"local {local_s:.1f} s",
        f"{ray_s / local_s - 1:+.0%}",
        "within 15%",
    )


def scaling():
    (few_s, few_mb, _), (many_s, many_mb, _) = (
        run(f"policy={cartpole_checkpoints(count)}", "episodes=10", "env.max_steps=50") for count in (100, 1000)
    )
    yield (
        "Time of 1,000 small jobs",
        f"{many_s:.1f} s",
        f"100 jobs {few_s:.1f} s",
        f"{many_s / few_s:.1f}x",
        "at most 11x",
    )
    growth = f"{many_mb / few_mb - 1:+.1%}"
    yield "Peak memory of 1,000 small jobs", f"{many_mb:.0f} MB", f"100 jobs {few_mb:.0f} MB", growth, "under 20%"


def main():
    # A child inherits its parent's peak memory, so scaling comes before anything imports torch here.
    parts = [part for part in (loop, scaling, workers, ray) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
    print("| Work | evalkit | Beside | Ratio | Target |\n|---|---:|---:|---:|---:|")
    for part in parts:
        with TemporaryDirectory() as folder, chdir(folder):
            for cells in part():
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
