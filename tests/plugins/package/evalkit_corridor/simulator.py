import numpy as np
from gymnasium import spaces


class Corridors:
    """Walk right to the end, from a start that the seed picks. Each step costs 1."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    max_episode_steps = 50

    def __init__(self, env_id, num_envs, length=8):
        if env_id != "Corridor":
            raise ValueError("the only id is Corridor")
        self.length = length
        self.place, self.steps = np.zeros((2, num_envs), int)

    def reset(self, rows, seeds):
        self.place[rows], self.steps[rows] = seeds % self.length, 0
        return self.place[rows, None] / self.length

    def step(self, rows, actions):
        self.place[rows] = np.maximum(0, self.place[rows] + 2 * actions - 1)
        self.steps[rows] += 1
        terminated, truncated = self.place[rows] == self.length, self.steps[rows] == self.max_episode_steps
        return self.place[rows, None] / self.length, -np.ones(len(rows)), terminated, truncated
