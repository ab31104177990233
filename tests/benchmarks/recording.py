"""What recording 10 million steps to Parquet costs in memory and time, beside the same run unrecorded."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pyarrow import parquet

from evalkit import load_result

STEPS = 10_000_000
MAX_EXTRA_MB = 300
# Pendulum's episodes all last 200 steps.
RUN = ["run", "env=pendulum", "policy=random", f"episodes={STEPS // 200}", "--quiet"]


def family(pid):
    """The process, and all that descend from it."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family(child))]


def measure(out, *settings):
    """The result of one run, and the sum in MB of its processes' peak resident memory. Needs Linux."""
    process = subprocess.Popen([sys.executable, "-m", "evalkit_cli", *RUN, f"out={out}", *settings])
    peaks = {}
    while process.poll() is None:
        with suppress(OSError, IndexError):  # a process has just ended
            for pid in family(process.pid):
                peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.05)
    assert process.returncode == 0
    return load_result(out), sum(peaks.values()) * 1024 / 1e6


def check(path, episodes):
    """Every step is there, and each episode's rewards sum to its return."""
    file, returns = parquet.ParquetFile(path), np.zeros(len(episodes))
    for batch in file.iter_batches(columns=["episode", "reward"]):
        np.add.at(returns, batch["episode"].to_numpy(), batch["reward"].to_numpy())
    assert file.metadata.num_rows == STEPS
    assert np.array_equal(returns, episodes.returns)


def main():
    print("| Workers | Unrecorded | To Parquet | Extra memory | File |\n|---:|---:|---:|---:|---:|")
    extras = []
    for workers in (1, 2):
        with TemporaryDirectory() as folder:
            plain, plain_mb = measure(Path(folder, "plain"), f"workers={workers}")
            recorded, recorded_mb = measure(Path(folder, "steps"), f"workers={workers}", "record.steps=parquet")
            path = Path(folder, "steps", "steps.parquet")
            check(path, plain.episodes)
            extras.append(recorded_mb - plain_mb)
            print(
                f"| {workers} | {plain.timing['rollout_s']:.1f} s, {plain_mb:.0f} MB "
                f"| {recorded.timing['rollout_s']:.1f} s, {recorded_mb:.0f} MB "
                f"| {extras[-1]:.0f} MB | {path.stat().st_size / 1e6:.0f} MB |"
            )
    if max(extras) >= MAX_EXTRA_MB:
        sys.exit(f"Recording took {max(extras):.0f} MB more; the target is under {MAX_EXTRA_MB}.")


if __name__ == "__main__":
    main()
