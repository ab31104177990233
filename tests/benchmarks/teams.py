"""simple_spread with one Stable-Baselines3 policy for all agents, beside the usual loop over ``model.predict``.

Each way reads the saved model and makes its environments anew, and all must give the same returns.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO

import evalkit
from tests.teams.loops import parallel_game, sb3_model

EPISODES, TURNS, TARGET = 200, 7, 2.0


def usual_loop(path):
    model, env = PPO.load(path, device="cpu"), simple_spread_v4.parallel_env()
    games = (
        parallel_game(env, seed, lambda _, seen: model.predict(seen, deterministic=True)[0]) for seed in range(EPISODES)
    )
    return [np.mean([*returns.values()]) for returns, _ in games]


def with_evalkit(workers):
    name = "mpe2.simple_spread_v4:parallel_env"
    return lambda path: evalkit.evaluate(path, name, episodes=EPISODES, workers=workers).episodes.returns


def main():
    torch.set_num_threads(1)  # which is the usual loop's best
    ways = {"The usual loop": usual_loop, "evalkit, one process": with_evalkit(1), "evalkit": with_evalkit("auto")}
    env, seconds = simple_spread_v4.parallel_env(), {name: [] for name in ways}
    with TemporaryDirectory() as folder:
        path = Path(folder, "shared.zip")
        sb3_model(env.observation_space("agent_0"), env.action_space("agent_0"), 0).save(path)
        expected = usual_loop(path)
        for _ in range(TURNS):
            for name, play in ways.items():
                started = time.perf_counter()
                returns = play(path)
                seconds[name].append(time.perf_counter() - started)
                np.testing.assert_allclose(returns, expected, rtol=1e-12)
    print(f"| simple_spread, {EPISODES} episodes | Seconds | Speed |\n|---|---:|---:|")
    speeds = {name: np.median(np.divide(seconds["The usual loop"], own)) for name, own in seconds.items()}
    for name, own in seconds.items():
        print(f"| {name} | {np.median(own):.2f} | {speeds[name]:.1f}x |")
    if speeds["evalkit"] < TARGET:
        raise SystemExit(f"evalkit is not {TARGET:g} times as fast as the usual loop")


if __name__ == "__main__":
    main()
