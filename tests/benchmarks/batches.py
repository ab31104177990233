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
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase, StepCounter, TransformedEnv

import evalkit
from tests.benchmarks import peers
from tests.benchmarks.agents import PONG, load_agent
from tests.benchmarks.speed import grid
from tests.toys import mlp

ROWS = 1024


class Pendulums(EnvBase):
    """Next to nothing to simulate, so that all that is added to a step shows."""

    def __init__(self, num_envs):
        super().__init__(batch_size=[num_envs])
        self.observation_spec = Composite(observation=Unbounded((num_envs, 2)), shape=[num_envs])
        self.action_spec, self.reward_spec = Bounded(-2, 2, (num_envs, 1)), Unbounded((num_envs, 1))

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _reset(self, tensordict):
        self.state = 2 * torch.rand(*self.batch_size, 2) - 1
        return TensorDict(observation=self.state, batch_size=self.batch_size)

    def _step(self, tensordict):
        angle, speed = self.state.split(1, 1)
        speed = (speed + 0.75 * angle.sin() + 0.15 * tensordict["action"].clamp(-2, 2)).clamp(-8, 8)
        self.state = torch.cat([angle + 0.05 * speed, speed], 1)
        entries = {"observation": self.state, "reward": angle.cos(), "done": torch.zeros_like(angle, dtype=torch.bool)}
        return TensorDict(entries, batch_size=self.batch_size)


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
        current = env.step_mdp(env.step(actor(current)))
        return ROWS

    return peers.rate(step)


def cases(scratch):
    """For each: evalkit's ways to play it, and the loops with their settings."""
    lander, pong, cartpole = (load_agent(name, scratch) for name in ("LunarLander-v3", PONG, "CartPole-v1"))
    actor = TensorDictModule(mlp(2, 64, 64, 1), ["observation"], ["action"])
    both = {"threads": (1, 2)}

    def in_waves(speed):
        return {f"workers={n}": partial(speed, episodes=8 * ROWS, num_envs=ROWS, workers=n) for n in ("auto", 1)}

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
                "workers=auto": vector(lander, "sync", episodes=512),
                "workers=1, num_envs=64": vector(lander, "sync", episodes=512, num_envs=64, workers=1),
            },
            {"bare": (partial(gymnasium_loop, lander, 64, "sync"), grid(**both))},
        ),
        "CartPoleVectorEnv": (
            in_waves(vector(cartpole, "vector_entry_point")),
            {"bare": (partial(gymnasium_loop, cartpole, ROWS, "vector_entry_point"), grid(**both))},
        ),
        "TorchRL": (
            in_waves(partial(speed_of, actor, pendulums)),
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
