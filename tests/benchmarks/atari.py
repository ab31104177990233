"""Pong with a CNN: evalkit's steps per second beside those of SB3's ``evaluate_policy``, on the same zip."""

import tempfile
import time
from pathlib import Path

import ale_py
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

import evalkit

GAME = "PongNoFrameskip-v4"
EPISODES = 16


def sb3_env(count):
    return VecFrameStack(make_atari_env(GAME, count, seed=0), 4)


def sb3_speed(path, count):
    """Making the environments counts, as it does in evalkit's ``rollout_s``."""
    model = PPO.load(path, device="cpu")
    start = time.perf_counter()
    _, lengths = evaluate_policy(model, sb3_env(count), EPISODES, return_episode_rewards=True)
    return sum(lengths) / 4 / (time.perf_counter() - start)  # its lengths count frames


def evalkit_speed(path, workers):
    timing = evalkit.evaluate(path, "atari", episodes=EPISODES, workers=workers).timing
    return timing["steps"] / timing["rollout_s"]


def main():
    gymnasium.register_envs(ale_py)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pong.zip")
        PPO("CnnPolicy", sb3_env(1), seed=0).save(path)
        ours = {f"evalkit, `workers={workers}`": evalkit_speed(path, workers) for workers in (1, 2)}
        peers = {f"SB3, `n_envs={count}`": sb3_speed(path, count) for count in (1, 8)}
    print(f"| {GAME}, {EPISODES} games | Steps per second | Against SB3's best |\n|---|---:|---:|")
    for name, speed in (peers | ours).items():
        print(f"| {name} | {speed:,.0f} | {speed / max(peers.values()):.2f} |")


if __name__ == "__main__":
    main()
