"""evalkit on batched simulators, beside hand-written loops over the same simulators and networks.

    python -m tests.benchmarks.batches [case ...] [--runs 5]

Each loop tries its settings once and keeps its best. Then all take turns, and the medians are compared.
"""

import argparse
import multiprocessing
import resource
import tempfile
import warnings
from functools import partial
from statistics import median

import gymnasium
import torch
from ale_py.vector_env import AtariVectorEnv
from tensordict.nn import TensorDictModule
from torchrl.envs import PendulumEnv, StepCounter, TransformedEnv

import evalkit
from tests.benchmarks import peers
from tests.benchmarks.agents import PONG, load_agent
from tests.benchmarks.speed import grid
from tests.toys import mlp

ROWS = 1024


class Pendulums(PendulumEnv):
    """TorchRL's own, as a batch of a fixed size."""

    batch_locked = True

    def __init__(self, num_envs):
        super().__init__(seed=0)
        self.batch_size = torch.Size([num_envs])
        for name in ("input_spec", "output_spec"):
            self.__dict__[f"_{name}"] = self.__dict__[f"_{name}"].expand(num_envs)


def pendulums(num_envs):
    return TransformedEnv(Pendulums(num_envs), StepCounter(200))


def speed_of(policy, env, **settings):
    timing = evalkit.evaluate(policy, env, **{"workers": "auto"} | settings).timing
    return timing["steps"] / timing["rollout_s"]


def ale_loop(agent, envs, threads):
    torch.set_num_threads(threads)
    return peers.vector_loop(AtariVectorEnv("pong", envs, num_threads=2, reward_clipping=False), agent.plain_actor())


def gymnasium_loop(agent, envs, mode, threads):
    torch.set_num_threads(threads)
    return peers.vector_loop(gymnasium.make_vec(agent.env_id, envs, mode), agent.plain_actor())


def torchrl_loop(actor, threads):
    torch.set_num_threads(threads)
    env = pendulums(ROWS)
    current = env.reset()

    @torch.no_grad()
    def step():
        nonlocal current
        current = env.step_and_maybe_reset(actor(current))[1]
        return ROWS

    return peers.rate(step)


def cases(scratch):
    """For each: evalkit's ways to play it, and the loops with their settings."""
    lander, pong, cartpole = (load_agent(name, scratch) for name in ("LunarLander-v3", PONG, "CartPole-v1"))
    network = mlp(2, 64, 64, 1)
    actor = TensorDictModule(lambda *parts: network(torch.stack(parts, -1)), ["th", "thdot"], ["action"])
    both = {"threads": (1, 2)}

    def vector(agent, mode, **settings):
        env = {"id": "gymnasium:make_vec", "kwargs": {"id": agent.env_id, "vectorization_mode": mode}}
        return partial(speed_of, agent.path, env, **settings)

    return {
        "LunarLander": (
            {"envpool": partial(speed_of, lander.path, "lunarlander", env__backend="envpool", episodes=2048)},
            {"EnvPool": (partial(peers.envpool, lander), grid(envs=(256, 1024), overlap=(False, True), **both))},
        ),
        "Pong": (
            {
                name: partial(speed_of, pong.path, "atari", env__backend=name, episodes=32)
                for name in ("ale", "envpool")
            },
            {
                "EnvPool": (partial(peers.envpool, pong), grid(envs=(16, 32), overlap=(False, True), **both)),
                "ALE": (partial(ale_loop, pong), grid(envs=(16, 32), **both)),
            },
        ),
        "SyncVectorEnv": (
            {
                "workers=auto": vector(lander, "sync", episodes=256, num_envs=32),
                "workers=1": vector(lander, "sync", episodes=256, num_envs=16, workers=1),
            },
            {"bare": (partial(gymnasium_loop, lander, 16, "sync"), grid(**both))},
        ),
        "CartPoleVectorEnv": (
            {f"num_envs={ROWS}": vector(cartpole, "vector_entry_point", episodes=8 * ROWS, num_envs=ROWS)},
            {"bare": (partial(gymnasium_loop, cartpole, ROWS, "vector_entry_point"), grid(**both))},
        ),
        "TorchRL": (
            {f"num_envs={ROWS}": partial(speed_of, actor, pendulums, episodes=8 * ROWS, num_envs=ROWS)},
            {"bare": (partial(torchrl_loop, actor), grid(**both))},
        ),
    }


def peak_mb(env, episodes):
    def play():
        evalkit.evaluate("random", env, episodes=episodes)
        peaks.put(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

    context = multiprocessing.get_context("fork")
    peaks = context.SimpleQueue()
    torch.set_num_threads(1)
    (child := context.Process(target=play)).start()
    child.join()
    return peaks.get()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if "memory" in (options.cases or ["memory"]):
        for env in (
            "cartpole",
            {"id": "CartPole-v1", "backend": "envpool"},
            partial(gymnasium.make_vec, "CartPole-v1"),
        ):
            print(f"{env}: {peak_mb(env, 100_000) - peak_mb(env, 10_000):.0f} MB more for 100,000 episodes than 10,000")
    print("\n| Work | Contender | Steps/s | Ratio to the fastest loop |\n|---|---|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        for case, (ours, loops) in cases(scratch).items():
            if case not in (options.cases or [case]):
                continue
            theirs = {}
            for name, (speed, settings) in loops.items():
                best = max(settings, key=lambda each, speed=speed: speed(**each))
                theirs[f"{name} ({', '.join(f'{key}={value}' for key, value in best.items())})"] = partial(
                    speed, **best
                )
            contenders = {f"evalkit, {name}": speed for name, speed in ours.items()} | theirs
            samples = [{name: speed() for name, speed in contenders.items()} for _ in range(options.runs)]
            speeds = {name: median(sample[name] for sample in samples) for name in contenders}
            for name, speed in speeds.items():
                ratio = "" if name in theirs else f"{speed / max(map(speeds.get, theirs)):.2f}"
                print(f"| {case} | {name} | {speed:,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
