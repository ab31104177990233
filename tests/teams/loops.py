"""PettingZoo's own loops, as its documentation has them, and saved players for its games."""

from collections import defaultdict

import gymnasium
import numpy as np
import torch


def parallel_game(env, seed, act):
    """Each agent's return, and the number of steps. ``act(agent, observation)`` gives an action."""
    observations, _ = env.reset(seed=seed)
    returns, steps = defaultdict(float), 0
    while env.agents:
        observations, rewards, *_ = env.step({agent: act(agent, observations[agent]) for agent in env.agents})
        steps += 1
        for agent, reward in rewards.items():
            returns[agent] += reward
    return returns, steps


def game_of_turns(env, seed, act):
    env.reset(seed=seed)
    returns, steps = defaultdict(float), 0
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        steps += not (terminated or truncated)
        env.step(None if terminated or truncated else act(agent, observation))
    return returns, steps


def connect_four_pair(env, seed, ours, theirs, openings=0):
    """Our return as the first player and as the second, after the opening that the manual describes."""
    found = []
    for seat in env.possible_agents:
        random, moves = np.random.default_rng([seed, 1]), iter(range(99))

        def act(agent, observation, seat=seat, random=random, moves=moves):
            if next(moves) < openings:
                return random.choice(np.flatnonzero(observation["action_mask"]))
            return (ours if agent == seat else theirs)(observation)

        found.append(game_of_turns(env, seed, act)[0][seat])
    return found


class _Spaces(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def sb3_model(observation_space, action_space, seed, kind=None, policy="MlpPolicy"):
    """Untrained, but with outputs that are large enough to depend on what it sees."""
    from stable_baselines3 import PPO

    model = (kind or PPO)(policy, _Spaces(observation_space, action_space), seed=seed, device="cpu")
    with torch.no_grad():
        model.policy.action_net.weight *= 100
    return model


def connect_four_model(seed):
    from sb3_contrib import MaskablePPO

    board = gymnasium.spaces.Box(0, 1, (6, 7, 2), np.int8)
    return sb3_model(board, gymnasium.spaces.Discrete(7), seed, MaskablePPO)


def masked(model):
    return lambda seen: int(model.predict(seen["observation"], action_masks=seen["action_mask"], deterministic=True)[0])
