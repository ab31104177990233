"""Evolves a recurrent network that solves CartPole: select, mutate, evaluate.

python docs/examples/evolve_cartpole.py --saves saves
"""

import argparse
from pathlib import Path

import numpy as np
from torch import nn

import evalkit

MUTATION_STD = 0.01
NUM_TESTS = 5


def make_network() -> nn.Module:
    """The architecture. Its own weights are never used: each agent's are a row of a matrix."""
    return nn.Sequential(nn.RNN(4, 50), nn.Linear(50, 2))


def select(ranking: np.ndarray) -> np.ndarray:
    """Each agent's parent. The better half keep their places, and each also replaces one of the worse half."""
    worse, better = np.split(ranking, 2)
    parents = np.arange(len(ranking))
    parents[worse] = better
    return parents


def mutations(shape: tuple[int, int], seed: int, generation: int) -> np.ndarray:
    """Noise with a seed for each agent and generation, so that a resumed run equals an unbroken one."""
    generators = (np.random.default_rng([seed, generation, agent]) for agent in range(shape[0]))
    return MUTATION_STD * np.stack([generator.standard_normal(shape[1], np.float32) for generator in generators])


def evolve(
    agents: int,
    generations: int,
    seed: int = 0,
    deterministic: bool = False,
    saves: Path | None = None,
    save_interval: int = 0,
    save_first: bool = False,
) -> np.ndarray:
    """The test returns of the last generation's better half, the fittest agent last."""
    if agents < 2 or agents % 2:
        raise SystemExit(f"selection pairs the agents off, so their number must be even, not {agents}")
    network = make_network()
    weights = np.zeros((agents, sum(parameter.numel() for parameter in network.parameters())), np.float32)
    ranking = None
    with evalkit.Population("cartpole", standardize=True, deterministic=deterministic, seed=seed) as population:
        if saves and (latest := max(saves.glob("*.npz"), default=None)):
            population.load(latest.with_suffix(".json"))
            with np.load(latest) as saved:
                weights, ranking = saved["weights"], saved["ranking"]
        for generation in range(population.generation + 1, generations + 1):
            parents = None if ranking is None else select(ranking)
            weights = (weights if parents is None else weights[parents]) + mutations(weights.shape, seed, generation)
            scored = population.evaluate(network, generation, weights=weights, parents=parents)
            ranking = scored.ranking
            print(", ".join(f"{name} {value:.6g}" for name, value in scored.log.items()))
            is_due = (save_interval and generation % save_interval == 0) or (save_first and generation == 1)
            if saves and (is_due or generation == generations):
                population.save(saves / f"{generation:06}.json")
                np.savez(saves / f"{generation:06}.npz", weights=weights, ranking=ranking)
        return population.test(network, NUM_TESTS, weights=weights)[ranking[agents // 2 :]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", type=int, default=128)
    parser.add_argument("--generations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deterministic", action="store_true", help="take the most likely actions; solves it sooner")
    parser.add_argument("--saves", type=Path, help="a folder to save to, and to resume from")
    parser.add_argument("--save-interval", type=int, default=0, help="0 saves only the last generation")
    parser.add_argument("--save-first", action="store_true")
    returns = evolve(**vars(parser.parse_args()))
    print(f"Mean test return: {returns[-1].mean():.1f} for the fittest agent, {returns.mean():.1f} for the better half")
