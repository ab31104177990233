"""What the statistics cost in time, and a comparison of two large results in memory."""

import resource
import subprocess
import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats

from evalkit.metrics.summary import sample_warnings, summarise
from evalkit.results.compare.scores import Scores
from evalkit.results.gates.checks import judge, run_checks
from evalkit.settings.gate import GateSettings
from tests.records import ENV, episodes_of, saved_result


def main():
    rng = np.random.default_rng(0)
    episodes, gate = episodes_of(rng.normal(size=4096)), GateSettings(min_return=0.0)

    def ours():
        checks = run_checks(gate, Scores.of_episodes("run", episodes, ENV))
        return summarise(episodes), sample_warnings(episodes), judge(gate, checks)

    def peer():
        return stats.bootstrap([episodes.returns], np.mean, n_resamples=1000, method="percentile")

    print("| Work | Cost |\n|---|---:|")
    for name, work in (("Summary, warnings and gate", ours), ("SciPy's bootstrap of the mean alone", peer)):
        print(f"| {name}, 4,096 episodes | {1000 * np.median(timeit.repeat(work, number=1, repeat=9)):.1f} ms |")
    with TemporaryDirectory() as folder:
        results = [saved_result(Path(folder, name), rng.normal(size=100_000)) for name in "ab"]
        subprocess.run([sys.executable, "-m", "evalkit_cli", "compare", *results], check=True, capture_output=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"| `evalkit compare`, two results of 100,000 episodes | {peak:.0f} MB at its peak |")


if __name__ == "__main__":
    main()
