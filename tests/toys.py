"""Environments and policies whose results can be worked out on paper. Settings name them as ``tests.toys:Name``."""

import itertools
import os
import signal
import sys
import time
import uuid
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Observes its step count and pays 1, 2, 3, ... It ends after ``lengths[seed % len(lengths)]`` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(5,), reward=None):
        self.lengths = lengths
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_seed, self.steps = seed or 0, 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.steps, self.episode_seed % 1000], np.float32)

    def step(self, action):
        self.steps += 1
        length = self.lengths[self.episode_seed % len(self.lengths)]
        reward = 1e9 if self.steps > length else self.steps if self.reward is None else self.reward
        return self.observe(), reward, self.steps >= length, False, {}


class PaysItsAction(Counting):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.sum(action)), *rest


class Failing(Counting):
    """Goes wrong, in the way that ``how`` names, on the third step of the episode with seed 7."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.episode_seed == 7 and self.steps == 3:
            if self.how == "raise":
                raise ValueError("the simulator diverged")
            if self.how == "exit":
                sys.exit(0)
            if self.how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "hang":
                time.sleep(600)
            reward = np.nan if self.how == "nan_reward" else reward
            observation = observation * np.nan if self.how == "nan_observation" else observation
        return observation, reward, *rest


class Leaky(Counting):
    """Pays more for every step that this instance has ever taken."""

    ever = 0

    def step(self, action):
        self.ever += 1
        observation, _, *rest = super().step(action)
        return observation, self.ever, *rest


class Unseeded(Counting):
    def observe(self):
        return np.random.default_rng().random(2, np.float32)


class FixedStart(Counting):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class Spaced(gymnasium.Env):
    """Any spaces. Checks each action, and pays the sum of its numbers."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        flat = spaces.flatten(self.action_space, action)
        return self.observation_space.sample(), float(flat @ np.arange(1, len(flat) + 1)), self.steps == 4, False, {}


def play_plainly(env, act, seed):
    """(return, length) of one episode, from the loop that everybody writes."""
    observation, _ = env.reset(seed=seed)
    total, length, over = 0.0, 0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, length, over = total + float(reward), length + 1, terminated or truncated
    return total, length


def played(result):
    """Each episode, as ``play_plainly`` gives it."""
    return list(zip(result.episodes.returns.tolist(), result.episodes.length.tolist(), strict=True))


def codes(result):
    return {warning.code for warning in result.warnings}


def mlp(*sizes, activation="Tanh", seed=0):
    """A seeded ``nn.Sequential``."""
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = []
        for inputs, outputs in itertools.pairwise(sizes):
            layers += [torch.nn.Linear(inputs, outputs), getattr(torch.nn, activation)()]
    return torch.nn.Sequential(*layers[:-1])


class GloballySeeded(Counting):
    """In the old style: ``seed`` seeds NumPy's global generator, and ``step`` draws from it."""

    def seed(self, seed):
        np.random.seed(seed)

    def reset(self, **ignored):
        return super().reset()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.rand(), *rest


class HoldsAFile(Counting):
    """Has a file in ``folder`` from its making to its closing, and keeps its episode's seed there."""

    def __init__(self, folder, fail_at=None):
        super().__init__()
        self.fail_at = fail_at
        self.file = Path(folder, uuid.uuid4().hex)
        self.file.touch()

    def reset(self, *, seed=None, options=None):
        self.file.write_text(str(seed))
        return super().reset(seed=seed)

    def step(self, action):
        time.sleep(0.005)
        assert self.episode_seed != self.fail_at
        observation, _, *rest = super().step(action)
        return observation, int(self.file.read_text()), *rest

    def close(self):
        self.file.unlink()
