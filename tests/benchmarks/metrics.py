"""What three metrics cost a run that steps Gymnasium's own code, beside the same run without them."""

import time

import numpy as np

import evalkit

TURNS = 61
TASKS = {
    "tests.metrics.tank:Tank": (1000, {"cost": "sum", "spill": "any", "level": {"key": "kpi.level", "reduce": "max"}}),
    "Taxi-v4": (64, {name: {"key": "prob", "reduce": name} for name in ("sum", "min", "last")}),
    "Reacher-v5": (96, {"reward_dist": "sum", "reward_ctrl": "mean", "gap": {"key": "reward_dist", "reduce": "last"}}),
    "Hopper-v5": (96, {"x_velocity": "mean", "x_position": "last", "reward_ctrl": "sum"}),
}


def seconds(env, episodes, metrics):
    started = time.process_time()
    result = evalkit.evaluate("random", env, episodes=episodes, metrics=metrics, env__backend="gymnasium")
    return (time.process_time() - started) / result.timing["steps"]


def main():
    print("| Task | A step | With three metrics |\n|---|---:|---:|")
    for env, (episodes, metrics) in TASKS.items():
        without, measured = np.array([[seconds(env, episodes, each) for each in ({}, metrics)] for _ in range(TURNS)]).T
        print(f"| {env} | {1e6 * np.median(without):.0f} µs | {np.median(measured / without) - 1:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
