"""Steps per second of the other ways to evaluate an agent.

Each is measured in its own favour: making its environments is free, and every step that it takes counts, also those
of episodes that it goes on to discard.
"""

import multiprocessing
from time import perf_counter

import gymnasium
import torch
from stable_baselines3.common.evaluation import evaluate_policy

SAMPLE_S = 3


def sb3(agent, envs, threads, episodes, processes=False):
    torch.set_num_threads(1)  # a child forked with two would hang
    env = agent.vector_env(envs, processes)
    torch.set_num_threads(threads)
    steps, step = 0, env.step

    def counting_step(actions):
        nonlocal steps
        steps += envs
        return step(actions)

    env.step = counting_step
    started = perf_counter()
    evaluate_policy(agent.model, env, episodes)
    elapsed = perf_counter() - started
    env.close()
    return steps / elapsed


def envpool(agent, envs, threads, overlap=False):
    """With ``overlap``, half the environments step while the policy acts for the other half."""
    import envpool

    torch.set_num_threads(threads)
    task = agent.env_id.replace("NoFrameskip-v4", "-v5")
    env = envpool.make_gymnasium(task, num_envs=envs, batch_size=envs // (1 + overlap), num_threads=2)
    act = agent.plain_actor()
    env.async_reset()

    def step():
        observations, *_, info = env.recv()
        env.send(act(observations), info["env_id"])
        return len(observations)

    return rate(step)


def gymnasium_vector(agent, envs, threads):
    torch.set_num_threads(threads)
    return vector_loop(gymnasium.make_vec(agent.env_id, envs, "vector_entry_point"), agent.plain_actor())


def vector_loop(env, act):
    observations, _ = env.reset(seed=0)

    def step():
        nonlocal observations
        observations = env.step(act(observations))[0]
        return len(observations)

    return rate(step)


def bare_steps(agent, processes):
    """``env.step`` alone. It replays one of the agent's episodes, because contacts make some steps dearer."""
    torch.set_num_threads(1)
    env, act, actions = gymnasium.make(agent.env_id), agent.plain_actor(), []
    observation, over = env.reset(seed=0)[0], False
    while not over:
        actions.append(act(observation[None])[0])
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        over = terminated or truncated

    def replay():
        env.reset(seed=0)
        for action in actions:
            env.step(action)
        return len(actions)

    context = multiprocessing.get_context("fork")
    rates = context.SimpleQueue()
    children = [context.Process(target=lambda: rates.put(rate(replay))) for _ in range(processes)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return sum(rates.get() for _ in children)


def rate(step):
    step()
    steps, started = 0, perf_counter()
    while perf_counter() - started < SAMPLE_S:
        steps += step()
    return steps / (perf_counter() - started)
