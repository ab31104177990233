"""One generation of 256 small RNNs on CartPole, against a plain Gymnasium loop over one agent at a time.

Then the cost of a generation early and late in one long episode.
"""

import statistics
from functools import partial
from time import perf_counter

import gymnasium
import numpy as np
import torch
from torch import nn

import evalkit

AGENTS, HIDDEN, REPEATS = 256, 50, 4


def rnn(balances):
    """A random network; one that ``balances`` has a hidden unit that tips the cart towards the pole."""
    network = nn.Sequential(nn.RNN(4, HIDDEN), nn.Linear(HIDDEN, 2)).requires_grad_(False)
    if balances:
        network[0].weight_ih_l0[0] = torch.tensor([0.1, 0.3, 3.0, 1.0])
        network[0].weight_hh_l0[0] = network[0].bias_ih_l0[0] = network[0].bias_hh_l0[0] = 0
        network[1].weight[:, 0] = torch.tensor([-50.0, 50.0])
    return network


@torch.inference_mode()
def plain_loop(agents, budget):
    """Generation 1 as anybody would write it. Returns the steps taken."""
    env, cell, steps = gymnasium.make("CartPole-v1"), nn.RNNCell(4, HIDDEN), 0
    for recurrent, head in agents:
        cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh = recurrent.parameters()
        observation, hidden = env.reset(seed=1)[0], None
        for _ in range(budget or 500):
            hidden = cell(torch.from_numpy(observation), hidden)
            observation, _, terminated, truncated, _ = env.step(int(torch.multinomial(head(hidden).softmax(0), 1)))
            steps += 1
            if terminated or truncated:
                if not budget:
                    break
                observation, hidden = env.reset(seed=1)[0], None
    return steps


def timed(work):
    started = perf_counter()
    return work(), perf_counter() - started


def speed():
    print("| Agents | Generation | Steps | Plain loop, steps/s | List of modules | `weights=` |")
    print("|---|---|---:|---:|---:|---:|")
    for balances, budget in ((True, 0), (False, 500), (False, 0)):
        agents = [rnn(balances) for _ in range(AGENTS)]
        weights = torch.stack([nn.utils.parameters_to_vector(agent.parameters()) for agent in agents])
        population = evalkit.Population("cartpole", eval_num_steps=budget, env_transfer=budget > 0, deterministic=False)
        calls = partial(population.evaluate, agents, 1), partial(population.evaluate, agents[0], 1, weights=weights)
        steps = calls[0]().steps.sum()
        plain, ours = [], ([], [])
        for turn in range(REPEATS):  # the sides take turns, and the plain loop does a share of the agents in each
            plain.append(np.divide(*timed(partial(plain_loop, agents[turn::REPEATS], budget))))
            for rates, call in zip(ours, calls, strict=True):
                rates.append(steps / timed(call)[1])
        rate = statistics.median(plain)
        cells = [f"{statistics.median(rates):,.0f} ({statistics.median(rates) / rate:.1f}x)" for rates in ours]
        length = f"{budget} steps, `env_transfer`" if budget else "one episode"
        print(f"| {'balancing' if balances else 'random'} | {length} | {steps:,} | {rate:,.0f} | {' | '.join(cells)} |")


def growth():
    print("\n| Environment | Each generation | Generations 2-11, ms | Generations 81-90, ms |\n|---|---|---:|---:|")
    for env_id, inputs, outputs in (("Pendulum-v1", 3, 1), ("HalfCheetah-v5", 17, 6), ("BipedalWalker-v3", 24, 4)):
        for copies in (False, True):
            # These weights keep the walker on its knees, so that no episode ends.
            network, weights = nn.Linear(inputs, outputs), torch.zeros(8, (inputs + 1) * outputs)
            weights[:, -outputs:] = torch.tensor([1.0, -1.0, -1.0, -1.0, 0.0, 0.0])[:outputs]
            env = {"id": env_id, "kwargs": {"max_episode_steps": 1000}}
            with evalkit.Population(env, eval_num_steps=10, env_transfer=True) as population:
                parents = [0, 1, 2, 3] * 2 if copies else None
                scored = [
                    population.evaluate(network, g, weights=weights, parents=parents if g > 1 else None)
                    for g in range(1, 91)
                ]
            assert not any("score" in each.log for each in scored), "an episode ended"
            early, late = (1000 * np.median([each.log["elapsed_time"] for each in scored[g : g + 10]]) for g in (1, 80))
            print(f"| {env_id} | {'half are copies' if copies else 'no selection'} | {early:.1f} | {late:.1f} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    speed()
    growth()
