"""A race beside a full sweep, over 50 checkpoints of a real training run: the episodes played, and the regret."""

from contextlib import chdir
from tempfile import TemporaryDirectory

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

import evalkit
from evalkit.evaluators.race.settings import RaceSettings

CHECKPOINTS, EPISODES, TRUTH, REAL_RACES, REDRAWN_RACES = 50, 100, 3000, 3, 5000
TASKS = {"Acrobot-v1": {"n_steps": 32}, "Pendulum-v1": {"n_steps": 128, "gamma": 0.9}}


def train(env):
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", make_vec_env(env, 16, seed=0), batch_size=256, learning_rate=1e-3, seed=0, **TASKS[env])
    model.learn(CHECKPOINTS * 4096, callback=CheckpointCallback(4096 // 16, "checkpoints"))


def halving(returns):
    """The winner of a race on these returns, whose rows are checkpoints by ascending step."""
    running = np.arange(len(returns))
    for count in RaceSettings().counts(EPISODES):
        running = running[np.lexsort((running, returns[running, :count].mean(axis=1)))[::-1]]
        running = running[: max(2, -(-len(running) // 2))]
    return running[0]


def measure(env):
    """Regret needs thousands of races, so they are redrawn from stored episodes. Real ones check that shortcut."""
    train(env)
    rows = evalkit.sweep("checkpoints", env, episodes=TRUTH, workers="auto", out="all").rows
    returns = np.array([evalkit.load_result(f"all/{row['folder']}").episodes.returns for row in rows])
    for seeds in np.arange(REAL_RACES * EPISODES).reshape(-1, EPISODES):
        race = evalkit.sweep("checkpoints", env, evaluator="race", env_seeds=seeds.tolist())
        assert race.details["best"]["path"] == rows[halving(returns[:, seeds])]["policy_path"]
    share = (sum(row["episodes"] for row in race.rows) + EPISODES) / (len(rows) * EPISODES)
    rng, means = np.random.default_rng(0), returns.mean(axis=1)
    draws = (returns[:, rng.integers(TRUTH, size=EPISODES)] for _ in range(REDRAWN_RACES))
    winners = [(halving(draw), len(draw) - 1 - draw.mean(axis=1)[::-1].argmax()) for draw in draws]
    return share, means.max(), *(means.max() - means[np.array(winners)]).mean(axis=0)


def main():
    print(
        "| Training run | Episodes against a sweep's | Best mean | Race's regret | Sweep's regret |\n|---|"
        + "---:|" * 4
    )
    for env in TASKS:
        with TemporaryDirectory() as folder, chdir(folder):
            share, best, race, sweep = measure(env)
        print(f"| PPO on {env} | {share:.0%} | {best:.1f} | {race:.2f} | {sweep:.2f} |", flush=True)


if __name__ == "__main__":
    main()
