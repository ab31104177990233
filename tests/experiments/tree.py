"""A tree of training runs whose scores are known: a policy's one weight is what it is paid at each step."""

from pathlib import Path

import gymnasium
import numpy as np
import torch

import evalkit

PATTERN = "runs/{env}/{method}/seed_{run}/**/*.pt"
TASKS = {"Low-v0": 1, "High-v0": 10}
# What each run's policy pays at the steps 100, 200 and 300.
RUNS = {
    "good": [(1, 7, 6), (2, 8, 7), (1, 9, 6.5)],
    "close": [(1, 3, 5), (1, 4, 7), (2, 2, 6)],
    "poor": [(0, 1, 1), (0, 2, 1.5), (1, 0, 0.5)],
}
STEPS = (100, 200, 300)


class Pays(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-100, 100, (1,))

    def __init__(self, scale=1):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        reward = self.scale * (float(action[0]) + self.np_random.normal(0, 0.1))
        return np.zeros(1, np.float32), reward, True, False, {"cost": float(action[0]), "is_success": action[0] > 6.2}


for name, scale in TASKS.items():
    gymnasium.register(name, Pays, max_episode_steps=5, kwargs={"scale": scale})


def paying(amount):
    network = torch.nn.Sequential(torch.nn.Linear(1, 1))
    network.load_state_dict({"0.weight": torch.zeros(1, 1), "0.bias": torch.tensor([float(amount)])})
    return network


def save(path, amount, env="Low-v0", step=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    evalkit.save_policy(paying(amount), path, env, squash="none", step=step)


def plant(root="."):
    for env in TASKS:
        for method, runs in RUNS.items():
            for seed, amounts in enumerate(runs):
                run = Path(root, "runs", env, method, f"seed_{seed}")
                for step, amount in zip(STEPS[:-1], amounts, strict=False):
                    save(run / "checkpoints" / f"step_{step}.pt", amount, env)
                save(run / "final.pt", amounts[-1], env, STEPS[-1])


def mean_return(env, amount, seeds):
    """By a plain loop."""
    played, returns = gymnasium.make(env), []
    for seed in seeds:
        played.reset(seed=seed)
        returns.append(played.step(np.float32([amount]))[1])
    return np.mean(returns)
