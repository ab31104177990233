"""Environments and agents whose scores can be worked out on paper."""

import gymnasium
import numpy as np
import torch
from torch import nn

RAMP = "tests.evaluators.population.toys:Ramp"


class Ramp(gymnasium.Env):
    """Episodes of ``length`` steps that pay 1, 2, 3 and so on. It notes every seed and action in ``log``."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=5, pays_action=False, log=None):
        self.length, self.pays_action = length, pays_action
        self.log = log or Log()

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        self.log.seeds.append(seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.log.actions.append(float(action[0]))
        reward = float(action[0]) if self.pays_action else self.steps
        return np.full(1, self.steps, np.float32), reward, self.steps == self.length, False, {}


class Log:
    def __init__(self):
        self.seeds, self.actions = [], []


def filled(network, *values):
    for parameter, value in zip(network.parameters(), values, strict=True):
        nn.init.constant_(parameter, value)
    return network


def counter(rise=1):
    """Its memory rises with each action, and is the action."""
    return filled(nn.Sequential(nn.RNN(1, 1, nonlinearity="relu"), nn.Linear(1, 1)), 0, 1, rise, 0, 1, 0)


def affine(weight, bias):
    return filled(nn.Linear(1, 1), weight, bias)


def seeded(make, count):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return [make() for _ in range(count)]
