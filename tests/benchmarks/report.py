"""The size and cost of a report on a sweep of 1,000 jobs, each with its own warning and assumption."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from tests.reports.saved import result_with, save_sweep

JOBS, EPISODES = 1000, 100


def results(environments):
    rng = np.random.default_rng(0)
    for job in range(JOBS):
        name = f"runs/search/trial-{job}/best_model.zip"
        result = result_with(rng.normal(job / 10, 30, EPISODES), name, warnings=[f"A warning about {name} alone."])
        result.policy["assumptions"] = [f"An assumption about {name} alone."]
        result.env["id"] = f"Task{job % environments}-v0"
        yield result


def main():
    print("| Environments | File | Size | Time | Peak memory |\n|---:|---|---:|---:|---:|")
    for environments in (1, 50):
        with TemporaryDirectory() as folder:
            sweep = save_sweep(Path(folder, "sweep"), results(environments))
            for out in (Path(folder, "report.html"), Path(folder, "report.md")):
                command, started = [sys.executable, "-m", "evalkit_cli", "report", sweep, f"out={out}"], perf_counter()
                _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
                assert status == 0
                peak = usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 10**3)
                size, time = out.stat().st_size / 10**6, perf_counter() - started
                print(f"| {environments} | {out.name} | {size:.2f} MB | {time:.1f} s | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
