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


SCORE_KINDS = {
    "Normal": lambda rng, runs: rng.normal(0.7, 0.3, (5, runs)),
    "Normal, unlike tasks": lambda rng, runs: rng.normal(
        [[0.2], [0.5], [0.7], [0.9], [1.1]], [[0.05], [0.4], [0.1], [0.05], [0.2]], (5, runs)
    ),
    "Skewed": lambda rng, runs: rng.lognormal(-0.5, 0.5, (5, runs)),
    "One run in four fails": lambda rng, runs: (rng.random((5, runs)) > 0.25) * 0.9 + rng.normal(0.05, 0.05, (5, runs)),
}


def across_runs_coverage(draw, runs, trials=4000):
    """For each aggregate over five tasks."""
    rng = np.random.default_rng(runs)
    pool = draw(rng, 200_000)
    truth = {
        "mean": pool.mean(),
        "iqm": stats.trim_mean(pool.ravel(), 0.25),
        "optimality_gap": (1 - pool).clip(0).mean(),
    }
    estimates = [across_runs.aggregates(draw(rng, runs)[..., None], rng) for _ in range(trials)]
    covered = {name: coverage([each[name][1:] for each in estimates], truth[name]) for name in truth}
    alike = ([draw(rng, runs)[..., None] for _ in range(2)] for _ in range(trials // 4))
    chances = [across_runs.probability_of_improvement(*pair, rng)[1:] for pair in alike]
    return covered | {"improvement": coverage(chances, 0.5)}


def across_runs_table():
    print("| Scores on five tasks | Runs of each | Mean | IQM | Optimality gap | Improvement |\n|---|" + "---:|" * 5)
    for name, draw in SCORE_KINDS.items():
        for runs in (2, 3, 5, 10):
            shares = " | ".join(f"{share:.1%}" for share in across_runs_coverage(draw, runs).values())
            print(f"| {name} | {runs} | {shares} |")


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
    print()
    across_runs_table()


if __name__ == "__main__":
    main()
