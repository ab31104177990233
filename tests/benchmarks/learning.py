"""Whether `evalkit train` learns with its shipped presets, and how soon beside Stable-Baselines3's PPO.

Name parts to run only those: python -m tests.benchmarks.learning scores memory race
"""

import sys
from tempfile import TemporaryDirectory
from time import perf_counter

import gymnasium
import torch
from stable_baselines3 import PPO

import evalkit
from evalkit.training.trainer import RESCORE_SEED, SELECTION_SEED
from tests.training.toys import Recall

SEEDS = (0, 1, 2)
SOLVED = 475
TARGETS = [
    *(("cartpole", algo, SOLVED) for algo in ("reinforce", "ppo", "trpo")),
    ("pendulum", "ppo", -200),
    ("acrobot", "ppo", -100),
]


def train(env, **settings):
    with TemporaryDirectory() as out:
        return evalkit.train(env, out, **settings)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def report(name, runs, target, met, places=1):
    means = [run.result.summary["return"]["mean"] for run in runs]
    steps, seconds = (f"{run.steps:,}" for run in runs), (f"{run.wall_time_s:.1f}" for run in runs)
    passed = all(map(met, means))
    returns = " / ".join(f"{mean:.{places}f}" for mean in means)
    row(name, target, returns, " / ".join(steps), " / ".join(seconds), "met" if passed else "MISSED")
    return passed


def scores():
    return [
        report(f"{algo} on {env}", [train(env, algo=algo, seed=seed) for seed in SEEDS], f">= {bar}", float(bar).__le__)
        for env, algo, bar in TARGETS
    ]


def memory():
    """No policy without memory can expect more than 0.5."""
    loop = {"steps": 60_000, "threshold": 1, "eval_freq": 4000, "rescore_episodes": 1000}
    goals = {"gru": (">= 0.95", lambda mean: mean >= 0.95), "mlp": ("< 0.6", lambda mean: mean < 0.6)}
    return [
        report(f"ppo, {name}, on Recall", [train(Recall, network=name, train=loop, seed=s) for s in SEEDS], *goal, 2)
        for name, goal in goals.items()
    ]


def sb3_run(seed):
    """Steps and seconds to 475, looking after every update. Only its learning is timed, and not the looks."""
    started = perf_counter()
    model = PPO("MlpPolicy", gymnasium.make("CartPole-v1"), seed=seed, device="cpu")
    seconds = perf_counter() - started
    while model.num_timesteps < 200_000:
        started = perf_counter()
        model.learn(model.n_steps, reset_num_timesteps=False)
        seconds += perf_counter() - started
        if evalkit.evaluate(model, "cartpole", seed=SELECTION_SEED).summary["return"]["mean"] >= SOLVED:
            break
    return (
        model.num_timesteps,
        seconds,
        evalkit.evaluate(model, "cartpole", seed=RESCORE_SEED).summary["return"]["mean"],
    )


def race():
    """evalkit's time is its whole call: evaluations, checkpoints and the final re-scoring too."""
    ours, theirs = [], []
    for seed in SEEDS:
        ours.append(train("cartpole", algo="ppo", seed=seed, train__threshold=SOLVED))
        theirs.append(sb3_run(seed))
    steps, seconds, means = zip(*theirs, strict=True)
    columns = ((means, ".1f"), (steps, ","), (seconds, ".1f"))
    row("SB3's default PPO to 475", "", *(" / ".join(format(x, spec) for x in xs) for xs, spec in columns), "")
    sooner = all(run.stopped == "threshold" for run in ours) and sum(run.wall_time_s for run in ours) <= sum(seconds)
    return [report("ppo to 475", ours, "no more seconds than SB3", lambda mean: sooner)]


def main():
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (scores, memory, race)}
    train("cartpole", train__steps=1)  # imports what both sides need, before anything is timed
    print("| Run | Target | Return on fresh episodes | Steps | Seconds | |\n|---|---|---:|---:|---:|---|")
    passed = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
