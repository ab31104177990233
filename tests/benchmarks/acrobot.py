"""Where one worker's share of the Acrobot case goes, by how many episodes are still playing."""

from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import numpy as np

import evalkit
from evalkit.rollout.slots import Slots
from tests.benchmarks.agents import load_agent

EPISODES, RUNS = 5000, 7
PHASES = [(2001, EPISODES), (257, 2000), (11, 256), (1, 10)]


def batches(path):
    """For each batch: its rows, and its seconds in the policy, in the environment and in all."""
    log, step = [], Slots.step

    def timed(slots, rows, observers):
        policy_s, env_s, started = slots.policy_s, slots.env_s, perf_counter()
        step(slots, rows, observers)
        log.append((slots.playing.sum(), slots.policy_s - policy_s, slots.env_s - env_s, perf_counter() - started))

    with patch.object(Slots, "step", timed):
        evalkit.evaluate(path, "Acrobot-v1", episodes=EPISODES)
    return log


def main():
    with TemporaryDirectory() as scratch:
        path = load_agent("Acrobot-v1", scratch).path
        log = np.median([batches(path) for _ in range(RUNS)], axis=0)
    print("| Episodes playing | Batches | Steps | Policy, ms | Environment, ms | Share of the time |")
    print("|---|---:|---:|---:|---:|---:|")
    for least, most in PHASES:
        phase = log[(least <= log[:, 0]) & (log[:, 0] <= most)]
        steps, policy_s, env_s, whole_s = phase.sum(axis=0)
        times = f"{1000 * policy_s:.0f} | {1000 * env_s:.0f} | {whole_s / log[:, 3].sum():.0%}"
        print(f"| {least:,} to {most:,} | {len(phase)} | {steps:,.0f} | {times} |")


if __name__ == "__main__":
    main()
