"""How long whole commands take, start-up included, and how time and memory grow with the work."""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from tests.benchmarks.agents import load_agent

RUNS = 5
EVALKIT = shutil.which("evalkit", path=Path(sys.executable).parent)
SB3_SCRIPT = """
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
print(evaluate_policy(PPO.load("sb3.zip"), gymnasium.make("CartPole-v1"), n_eval_episodes=100))
"""


def measure(command, folder, code=0):
    """Wall seconds, and the peak MB of the largest of the command's processes."""
    # A child inherits its parent's peak, and this process is large. A small one in between starts afresh.
    launcher = "import os, resource, sys; c = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]); "
    launcher += "open('usage', 'w').write(f'{c} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}')"
    started = perf_counter()
    subprocess.run([sys.executable, "-S", "-c", launcher, *command], cwd=folder, capture_output=True, check=True)
    elapsed = perf_counter() - started
    actual, peak_kb = map(int, Path(folder, "usage").read_text().split())
    assert actual == code, (command, actual)
    return elapsed, peak_kb / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        agent = load_agent("CartPole-v1", folder)
        agent.model.save(Path(folder, "sb3.zip"))  # without the old gym's spaces, which SB3 could not load
        run = [EVALKIT, "run", "env=cartpole", f"policy={agent.path}"]
        endless = [EVALKIT, "run", "env=pendulum", "policy=random", "episodes=64", "env.kwargs.max_episode_steps="]
        commands = {
            "import torch": [sys.executable, "-c", "import torch"],
            "import torchrl.envs": [sys.executable, "-c", "import torchrl.envs"],
            "a default SB3 script, 100 episodes": [sys.executable, "-c", SB3_SCRIPT],
            "run, 100 episodes": run,
            "--help": [EVALKIT, "--help"],
            "list": [EVALKIT, "list"],
            "a config error": [*run, "episods=5"],
            "compare": [EVALKIT, "compare", "first", "second"],
            "a finished run repeated": [*run, "out=first"],
            "run, 10,000 episodes": [*run, "episodes=10000"],
            "run, 100,000 episodes": [*run, "episodes=100000"],
        }
        measure([*run, "out=first"], folder)
        shutil.copytree(Path(folder, "first"), Path(folder, "second"))
        samples = {name: [] for name in commands}
        for _, (name, command) in itertools.product(range(RUNS), commands.items()):
            samples[name].append(measure(command, folder, 2 if name == "a config error" else 0))
        short, long = (measure([*endless[:-1], f"{endless[-1]}{steps}"], folder)[1] for steps in (200, 20_000))
    seconds, megabytes = ({name: median(run[i] for run in runs) for name, runs in samples.items()} for i in (0, 1))
    limits = [
        ("run, 100 episodes", "import torchrl.envs", 1),
        ("run, 100 episodes", "a default SB3 script, 100 episodes", 0.2),
        *((name, "import torch", 0.5) for name in ("--help", "list")),
        *((name, "import torch", 1) for name in ("a config error", "compare", "a finished run repeated")),
        ("run, 100,000 episodes", "run, 10,000 episodes", 11),
    ]
    print("| Command | Seconds | Against | Seconds | Ratio | At most |\n|---|---:|---|---:|---:|---:|")
    for name, other, limit in limits:
        ratio = seconds[name] / seconds[other]
        verdict = f"{limit:g}, {'met' if ratio <= limit else 'missed'}"
        print(f"| {name} | {seconds[name]:.2f} | {other} | {seconds[other]:.2f} | {ratio:.2f} | {verdict} |")
    growth = megabytes["run, 100,000 episodes"] - megabytes["run, 10,000 episodes"]
    print(f"\nPeak memory grows by {growth:.0f} MB from 10,000 to 100,000 episodes (at most 150),")
    print(f"and by {long - short:.0f} MB from episodes of 200 steps to ones of 20,000.")


if __name__ == "__main__":
    main()
