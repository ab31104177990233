"""How often ``episodes=auto`` decides wrongly, and how soon it decides, by simulation."""

import numpy as np

from evalkit.results.compare.scores import Scores
from evalkit.results.gates.checks import overall, run_checks
from evalkit.results.gates.sequential import StoppingRule
from evalkit.settings.gate import GateSettings
from tests.benchmarks import return_pools
from tests.records import ENV

TRIALS = 4000


def simulate(pool, bar, min_episodes, floor=None, trials=TRIALS):
    """The share of runs that pass, the share that fail, and how many episodes they play on average."""
    gate = GateSettings(min_return=bar, min_episodes=min_episodes, floor=floor)
    rule = StoppingRule.sequential(gate, gate.max_episodes, is_guaranteed=floor is not None)
    rng = np.random.default_rng(0)
    verdicts, played = [], []
    for _ in range(trials):
        returns = rng.choice(pool, gate.max_episodes)
        for count in rule.looks:
            checks = run_checks(gate, Scores("run", {"return": returns[:count]}, ENV), looks=len(rule.looks))
            if rule.reason_to_stop(returns[:count], checks):
                break
        verdicts.append(overall(gate, checks))
        played.append(count)
    return verdicts.count("pass") / trials, verdicts.count("fail") / trials, np.mean(played)


def main():
    headings = "Returns", "Floor", "`gate.min_episodes`", "False passes", "False fails"
    print(f"| {' | '.join(headings)} | Episodes, 1 SD above | Episodes, 1 SD below |\n|---|" + "---:|" * 6)
    acrobot, two_percent = return_pools.zoo("Acrobot-v1"), return_pools.rare_failures(50)
    for name, pool, floor in [
        ("PPO Pendulum", return_pools.zoo("Pendulum-v1"), -3255),
        ("PPO Acrobot", acrobot, -500),
        ("Fails 0.5% of episodes", return_pools.rare_failures(200), 0),
        ("Fails 2% of episodes", two_percent, 0),
        ("Fails 10% of episodes", return_pools.rare_failures(10), 0),
        ("Succeeds or fails, at even odds", np.array([0.0, 1.0]), 0),
        ("Normal", return_pools.normal(), None),
        ("PPO Acrobot", acrobot, None),
        ("Fails 2% of episodes", two_percent, None),
    ]:
        for first in (20, 100):
            passes, fails, _ = simulate(pool, pool.mean(), first, floor)
            bars = (pool.mean() + side * pool.std() for side in (-1, 1))
            above, below = (simulate(pool, bar, first, floor, TRIALS // 4)[2] for bar in bars)
            known = "unknown" if floor is None else f"{floor:,}"
            print(
                f"| {name} | {known} | {first} | {passes:.1%} | {fails:.1%} | {above:.0f} | {below:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
