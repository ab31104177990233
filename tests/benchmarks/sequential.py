"""How often ``episodes=auto`` decides wrongly, and how soon it decides, by simulation."""

import numpy as np

from evalkit.results.gates.checks import overall, run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.settings.gate import GateSettings
from evalkit.stats.planning import looks
from tests.benchmarks import return_pools
from tests.records import ENV, episodes_of

TRIALS = 10_000


def simulate(pool, bar, min_episodes, trials=TRIALS):
    """The share of runs that pass, the share that fail, and how many episodes they play on average."""
    gate = GateSettings(min_return=bar, min_episodes=min_episodes)
    rule = StoppingRule(gate, looks(gate.min_episodes, gate.max_episodes))
    rng = np.random.default_rng(0)
    run = episodes_of(np.zeros(gate.max_episodes))
    verdicts, played = [], []
    for _ in range(trials):
        run.returns[:] = rng.choice(pool, gate.max_episodes)
        for count in rule.looks:
            episodes = run.select(slice(count))
            checks = run_checks(gate, episodes, ENV, confidence=rule.confidence)
            if rule.reason_to_stop(episodes, checks):
                break
        verdicts.append(overall(gate, checks))
        played.append(count)
    return verdicts.count("pass") / trials, verdicts.count("fail") / trials, np.mean(played)


def main():
    print(
        "| Returns | `gate.min_episodes` | False passes | False fails | Episodes, 1 SD above | Episodes, 1 SD below |"
    )
    print("|---|" + "---:|" * 5)
    for name, pool in [
        ("Normal", return_pools.normal()),
        ("PPO Pendulum", return_pools.zoo("Pendulum-v1")),
        ("PPO Acrobot", return_pools.zoo("Acrobot-v1")),
        ("Fails 2% of episodes", return_pools.rare_failures()),
    ]:
        for first in (20, 100):
            passes, fails, _ = simulate(pool, pool.mean(), first)
            above, below = (simulate(pool, pool.mean() + side * pool.std(), first)[2] for side in (-1, 1))
            print(f"| {name} | {first} | {passes:.1%} | {fails:.1%} | {above:.0f} | {below:.0f} |")


if __name__ == "__main__":
    main()
