"""Small games, and players that remember."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec


class Harbour(ParallelEnv):
    """A pilot is there throughout. Tugs come and go at random steps, and one may never come."""

    metadata = {"name": "harbour", "render_modes": ["rgb_array"]}
    possible_agents = ["pilot", "tug_0", "tug_1"]
    render_mode = None

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (3 if agent == "pilot" else 2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "pilot" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.random, self.time, self.agents = np.random.default_rng(seed), 0, ["pilot", "tug_0"]
        self.bonus = (options or {}).get("bonus", 0)
        self.joins, self.leaves, self.ends = self.random.integers([1, 2, 6], [12, 6, 10])
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def observe(self, agents):
        return {a: self.random.normal(size=self.observation_space(a).shape).astype(np.float32) for a in agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        rewards = {a: float(np.sum(action)) * self.random.normal(1) + self.bonus for a, action in actions.items()}
        if self.time == self.joins:  # perhaps as the game ends
            rewards["tug_1"] = 0.0
        left = {agent: agent == "tug_0" and self.time == self.leaves for agent in rewards}
        cut = dict.fromkeys(rewards, self.time == self.ends)
        self.agents = [agent for agent in rewards if not left[agent] and not cut[agent]]
        return self.observe(rewards), rewards, left, cut, {agent: {"fuel": len(agent)} for agent in rewards}


def harbour_in_turns():
    return parallel_to_aec(Harbour())


class Nim(AECEnv):
    """Who takes the last stone wins. The mask is in the info, and an illegal move takes one stone and costs a point."""

    metadata = {"name": "nim"}
    possible_agents = [0, 1]

    def __init__(self, stones=None):
        self.stones = stones

    def observation_space(self, agent):
        return spaces.Box(0, 30, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = [0, 1], 0
        self.left = self.stones or int(np.random.default_rng(seed).integers(5, 20))
        self.rewards, self._cumulative_rewards = {0: 0, 1: 0}, {0: 0, 1: 0}
        self.terminations, self.truncations = {0: False, 1: False}, {0: False, 1: False}
        self.tell()

    def tell(self):
        self.infos = {agent: {"action_mask": np.arange(1, 4) <= self.left} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.left], np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        is_legal = action <= self.left
        self.left -= action if is_legal else 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {mover: (not self.left) - (not is_legal), 1 - mover: -(not self.left)}
        self.terminations, self.agent_selection = dict.fromkeys(self.agents, not self.left), 1 - mover
        self._accumulate_rewards()
        return self.tell()


class Alternating(Nim):
    """From the seed ``after`` on, each reset lets the other player begin."""

    def __init__(self, after=0):
        super().__init__()
        self.after, self.games = after, 0

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.agent_selection, self.games = self.games % 2 * (seed >= self.after), self.games + 1


class Sudden(Nim):
    """On seed 5 the first move ends it."""

    def reset(self, seed=None, options=None):
        self.stones = 1 if seed == 5 else 19
        super().reset(seed)


class Flagged(Nim):
    """The winner's last info tells of success, and unless ``quiet`` the loser's of failure."""

    def __init__(self, quiet=False):
        super().__init__()
        self.quiet = quiet

    def tell(self):
        super().tell()
        for agent in () if self.left else self.agents:
            if self.rewards[agent] > 0 or not self.quiet:
                self.infos[agent]["is_success"] = self.rewards[agent] > 0


def perfect(observation):
    return int(observation[0]) % 4 or 1


def greedy(observation):
    return 3


def steer(observation):
    return np.tanh(observation[:1])


class Counter:
    """Its action depends on all that it has seen."""

    def __init__(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += float(observation.sum())
        return int(abs(self.total) * 7) % 3


class Cycle:
    """Its state cannot be set aside."""

    def __init__(self):
        self.moves = (move for move in itertools.cycle([0, 1, 2, 2]))

    def __call__(self, observation):
        return next(self.moves)


class Rewound(Cycle):
    def reset(self):
        self.__init__()


class Takes(Counter):
    def __call__(self, observation):
        return 1 + super().__call__(observation / 3) % int(min(3, max(1, observation[0])))


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action


def last_sign(observation):
    """Of two stacked observations."""
    return int(observation[0, 0] > 0) + int(observation[1, 1] > 0)
