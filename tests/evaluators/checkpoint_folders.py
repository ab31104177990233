"""Folders of checkpoints whose mean returns are known."""

import zlib
from pathlib import Path

import gymnasium
import numpy as np
import torch

import evalkit

SETTINGS = {"env": f"{__name__}:Lottery", "policy.squash": "none", "episodes": 20, "workers": 1}
ARGUMENTS = ("run", *(f"{key}={value}" for key, value in SETTINGS.items()))


class Lottery(gymnasium.Env):
    """Pays the action, plus luck that differs with every seed and action."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-100, 100, (1,))

    def __init__(self, luck=0.0, fails_from_seed=2**31):
        self.luck, self.fails_from_seed = luck, fails_from_seed

    def reset(self, *, seed=None, options=None):
        assert seed < self.fails_from_seed
        self.episode_seed = seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        luck = np.random.default_rng([self.episode_seed, zlib.crc32(action.tobytes())]).normal(0, self.luck)
        return np.zeros(1, np.float32), float(action[0]) + luck, True, False, {}


def weights(mean):
    return {"0.weight": torch.ones(1, 1), "0.bias": torch.tensor([float(mean)])}


def save_run(folder, means):
    """Save step_<step>.pt for each step and mean."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for step, mean in means.items():
        torch.save(weights(mean), Path(folder, f"step_{step}.pt"))
    return folder


def study(policy, evaluator="curve", **settings):
    return evalkit.sweep(policy, evaluator=evaluator, **SETTINGS | settings)
