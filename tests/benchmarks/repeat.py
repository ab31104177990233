"""Repeating a finished curve over many checkpoints, beside the command's start alone."""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from stable_baselines3 import PPO

RUNS = [f"runs/CartPole-v1/method{method}/seed_{seed}" for method in range(4) for seed in range(5)]
RUN = ["run", "policy=runs/{env}/{method}/seed_{run}/*.zip", "evaluator=curve", "env.max_steps=5", "out=paper"]


def seconds(folder):
    started = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("evalkit"), *RUN], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


def main():
    print("| Checkpoints | A finished repeat |\n|---:|---:|")
    with TemporaryDirectory() as folder:
        PPO("MlpPolicy", "CartPole-v1").save(model := Path(folder, "model.zip"))
        for count in (20, 1000, 10_000):
            for run, step in ((Path(folder, run), step) for run in RUNS for step in range(count // len(RUNS))):
                run.mkdir(parents=True, exist_ok=True)
                if not (file := run / f"rl_model_{step + 1}000_steps.zip").exists():
                    shutil.copy(model, file)
            seconds(folder)
            print(f"| {count:,} | {statistics.median(seconds(folder) for _ in range(3)):.1f} s |", flush=True)


if __name__ == "__main__":
    main()
