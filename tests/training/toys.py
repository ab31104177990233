"""Environments whose best policies and true values can be worked out on paper."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from evalkit.envs.opening import open_env
from evalkit.policies.task import Task
from evalkit.settings.presets import from_keywords
from evalkit.settings.train import tuned_settings
from evalkit.training.agent import Agent
from evalkit.training.collector import collecting


class Bandit(gymnasium.Env):
    """No observation, and one step: arm 0 pays 0 and arm 1 pays 1."""

    observation_space = spaces.Tuple([])
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return (), {}

    def step(self, action):
        return (), float(action), True, False, {}


class Corridor(gymnasium.Env):
    """Shows the step count and pays ``reward`` a step. It terminates, or is truncated, after ``length`` steps."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, truncates=False, reward=1.0):
        self.length, self.truncates, self.reward = length, truncates, reward

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == self.length
        return np.float32([self.steps]), self.reward, ends and not self.truncates, ends and self.truncates, {}


class Recall(gymnasium.Env):
    """Shows a cue of 0 or 1 once, then blanks. The last action pays 1 if it is the cue, so no memory gets 0.5."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(2)

    def __init__(self, delay=5):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.steps += 1
        ends = self.steps > self.delay
        return 2, float(ends and action == self.cue), ends, False, {}


class Spaces(gymnasium.Env):
    """Three steps of random observations, with ``pay(action)`` as the reward."""

    def __init__(self, observation_space, action_space, pay=lambda action: 0.0):
        self.observation_space, self.action_space, self.pay = observation_space, action_space, pay

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), float(self.pay(action)), self.steps == 3, False, {}


class Learner:
    """An agent with the plain defaults, and its environment: a name or a factory."""

    def __init__(self, env, **settings):
        self.source = None if isinstance(env, str) else env
        named = {"env": env} if self.source is None else {}
        self.settings = tuned_settings(from_keywords(dict, {"tuning": "none", **named, **settings}))
        backend = open_env(self.settings.env, self.source)
        task = Task("toy", backend.observation_space, backend.action_space)
        self.agent = Agent(self.settings, task, torch.device(self.settings.device.name))

    def batch(self, number=0):
        with collecting(self.settings, self.source) as collect:
            return collect(self.agent.actor, number)

    def learn(self, updates):
        """Each update's logs."""
        with collecting(self.settings, self.source) as collect:
            return [self.agent.update(collect(self.agent.actor, number)) for number in range(updates)]

    def experience(self):
        return self.agent.experience(self.batch())

    def weights(self):
        return torch.nn.utils.parameters_to_vector(self.agent.policy.parameters()).detach().clone()
