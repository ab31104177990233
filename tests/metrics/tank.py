"""A rainwater tank with a pump, and the loop that its owner would write."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tank(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, price=1.0, nan_at=None):
        self.price, self.nan_at = price, nan_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weather, self.episode_seed = {"rain": 1, "leak": 0} | (options or {}), seed
        self.level, self.steps, self.last = self.np_random.uniform(0, 3), 0, self.np_random.integers(6, 12)
        return np.float32([self.level]), {}

    def step(self, action):
        self.steps += 1
        inflow = self.weather["rain"] * self.np_random.uniform() - self.weather["leak"]
        self.level = max(0.0, self.level + inflow - 2 * int(action))
        info = {
            "cost": np.nan if self.episode_seed == self.nan_at else self.price * int(action) * self.steps,
            "spill": self.level > 6,
            "kpi": {"level": self.level, "flows": np.array([inflow, int(action)])},
            "success": self.level < 1,
        }
        return np.float32([self.level]), -self.level, False, self.steps >= self.last, info


class EveryOtherStep(gymnasium.Wrapper):
    """Hands on only the second step's info, as frame-skipping wrappers do."""

    def step(self, action):
        first = self.env.step(action)
        return first if first[3] else self.env.step(action)


class InCents(gymnasium.Wrapper):
    def step(self, action):
        *rest, info = self.env.step(action)
        info["cost"] *= 100
        return *rest, info


def pump(observation):
    return int(observation[0] > 2)


def always(observation):
    return 1


def fall(observation, next_obs):
    return max(0.0, float(observation[0] - next_obs[0]))


def infos(act, seed, options=None, repeats=1, **kwargs):
    """Of each step of one episode."""
    env, seen, over = Tank(**kwargs), [], False
    observation, _ = env.reset(seed=seed, options=options)
    while not over:
        action = act(observation) if len(seen) % repeats == 0 else action  # noqa: F821
        before, (observation, reward, _, over, info) = observation, env.step(action)
        seen.append(info | {"reward": reward, "fall": fall(before, observation)})
    return seen


def costs(act, seeds, **arguments):
    return [sum(info["cost"] for info in infos(act, seed, **arguments)) for seed in seeds]


TANK, PUMP, ALWAYS = (f"{__name__}:{name}" for name in ("Tank", "pump", "always"))
RUN = ("run", f"env={TANK}", "workers=1", "metrics.cost=sum")
