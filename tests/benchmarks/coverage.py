"""How often the 95% intervals hold the truth, by simulation."""

import numpy as np
from scipy import stats

from evalkit.stats import across_runs, intervals
from tests.benchmarks import return_pools

TRIALS = 20_000
OTHER_STATISTICS = {"Median": intervals.median, "IQM": intervals.iqm, "Worst 10%": intervals.worst_tenth_mean}


def samples(pool, size, trials=TRIALS):
    return np.random.default_rng(size).choice(pool, (trials, size))


def coverage(bounds, truth):
    low, high = np.transpose(bounds)
    return np.mean((low <= truth) & (truth <= high))


def mean_against_t(pool, size, trials=TRIALS):
    """The coverage of evalkit's interval and of Student's, and the ratio of their average widths."""
    drawn = samples(pool, size, trials)
    ours = np.array([intervals.mean(sample)[1:] for sample in drawn])
    student = np.transpose(stats.t.interval(0.95, size - 1, drawn.mean(axis=1), stats.sem(drawn, axis=1)))
    return coverage(ours, pool.mean()), coverage(student, pool.mean()), np.diff(ours).mean() / np.diff(student).mean()


def other_coverage(statistic, pool, size, trials=TRIALS):
    return coverage([statistic(sample)[1:] for sample in samples(pool, size, trials)], statistic(pool).value)


def across_runs_coverage(runs, trials=1000):
    """For the mean over five tasks whose runs' scores are normal."""
    rng = np.random.default_rng(runs)
    return coverage([across_runs.aggregates(rng.normal(size=(5, runs, 1)), rng)["mean"][1:] for _ in range(trials)], 0)


def main():
    print(f"| Returns | Episodes | Mean | Student's t | Width against t | {' | '.join(OTHER_STATISTICS)} |")
    print("|---|" + "---:|" * 7)
    for name, pool, sizes in [
        ("Normal", return_pools.normal(), (5, 10, 30, 100)),
        ("PPO Pendulum", return_pools.zoo("Pendulum-v1"), (30, 100)),
        ("PPO Acrobot", return_pools.zoo("Acrobot-v1"), (30, 100, 1000)),
    ]:
        for size in sizes:
            ours, student, width = mean_against_t(pool, size)
            others = [
                "none" if np.isnan(statistic(pool[:size]).low) else f"{other_coverage(statistic, pool, size):.1%}"
                for statistic in OTHER_STATISTICS.values()
            ]
            print(f"| {name} | {size:,} | {ours:.1%} | {student:.1%} | {width:.2f} | {' | '.join(others)} |")
    print("\n| Runs on each of 5 tasks | Mean across runs |\n|---:|---:|")
    for runs in (3, 5, 10, 20):
        print(f"| {runs} | {across_runs_coverage(runs):.1%} |")


if __name__ == "__main__":
    main()
