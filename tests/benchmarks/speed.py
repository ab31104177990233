"""evalkit's steps per second beside its peers', on the same checkpoints.

    python -m tests.benchmarks.speed [CartPole ...] [--runs 5] [--chart docs/speed.svg]

Each peer tries its settings once and keeps its best. Then all take turns, and the medians are compared.
"""

import argparse
import tempfile
import warnings
from functools import partial
from itertools import product
from statistics import median

import mujoco

import evalkit
from tests.benchmarks import peers
from tests.benchmarks.agents import PONG, load_agent
from tests.benchmarks.gymnax_peer import gymnax

OURS, OURS_ALONE = "evalkit", "evalkit, workers=1"


def grid(**options):
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def sb3_grid(episodes, **options):
    """SB3's settings. It is slow, so it plays fewer episodes than evalkit does."""
    return partial(peers.sb3, episodes=episodes), grid(threads=(1, 2), **options)


def either_vector_env(episodes, in_one_process):
    measure, settings = sb3_grid(episodes, envs=(in_one_process,))
    return measure, settings + grid(threads=(1,), envs=(2, 8), processes=(True,))


def with_gymnax(episodes):
    kinds = {"gymnax, cold": False, "gymnax, compiled": True}
    return {name: (partial(gymnax, episodes=episodes, compiled=is_so), [{}], None) for name, is_so in kinds.items()}


BIG_ENVPOOL = peers.envpool, grid(envs=(1024, 4096), threads=(1, 2), overlap=(False, True))
# Each case's environment and episodes, and for each peer how to measure it, its settings, and the target ratio.
CASES = {
    "CartPole": (
        "CartPole-v1",
        4096,
        {
            "SB3": (*sb3_grid(256, envs=(256,)), 30),
            "EnvPool + torch": (*BIG_ENVPOOL, 3),
            "Gymnasium vector + torch": (peers.gymnasium_vector, grid(envs=(1024, 4096), threads=(1, 2)), 1.2),
            **with_gymnax(4096),
        },
    ),
    "Acrobot": (
        "Acrobot-v1",
        10_000,
        {"SB3": (*sb3_grid(256, envs=(256,)), 100), "EnvPool + torch": (*BIG_ENVPOOL, 2), **with_gymnax(10_000)},
    ),
    "HalfCheetah": (
        "HalfCheetah-v4",
        64,
        {
            "bare env.step": (peers.bare_steps, grid(processes=(2,)), 0.85),
            "SB3": (*either_vector_env(32, 32), 1.7),
            "EnvPool + torch": (peers.envpool, grid(envs=(64,), threads=(1, 2), overlap=(False, True)), None),
        },
    ),
    "LunarLander": ("LunarLander-v3", 256, {"SB3": (*either_vector_env(64, 64), 1.5)}),
    "Pong": (PONG, 8, {"SB3": (*either_vector_env(8, 8), 1)}),
}


def ours(agent, episodes, workers, timings):
    """The command line's defaults. Making environments and workers counts."""
    timing = evalkit.evaluate(
        agent.path, "atari" if agent.env_id == PONG else agent.env_id, episodes=episodes, workers=workers
    ).timing
    timings.append(timing)
    return timing["steps"] / timing["rollout_s"]


def measure(agent, episodes, rivals, runs):
    """Each contender's median speed, each peer's best settings, and the timing of evalkit's runs."""
    timings, best = [], {}
    contenders = {
        OURS: partial(ours, agent, episodes, "auto", timings),
        OURS_ALONE: partial(ours, agent, episodes, 1, []),
    }
    for name, (speed, settings, _) in rivals.items():
        best[name] = max(settings, key=lambda each, speed=speed: speed(agent, **each)) if settings[1:] else settings[0]
        contenders[name] = partial(speed, agent, **best[name])
    samples = [{name: speed() for name, speed in contenders.items()} for _ in range(runs)]
    return {name: median(sample[name] for sample in samples) for name in contenders}, best, timings


def draw(speeds, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 1.35 * len(speeds)), layout="constrained")
    for axes, (case, by_name) in zip(figure.subplots(len(speeds), squeeze=False)[:, 0], speeds.items(), strict=True):
        names = sorted(by_name, key=by_name.get)
        colours = ["#0072B2" if name.startswith(OURS) else "#999999" for name in names]
        axes.bar_label(axes.barh(names, [by_name[name] for name in names], color=colours), fmt="{:,.0f}", padding=3)
        axes.set_title(case, loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.2 * max(by_name.values())))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_xlabel("Environment steps per second; each task has its own scale")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    mujoco.set_mju_user_warning(lambda message: None)
    speeds, splits = {}, []
    print("| Work | Contender | Steps/s | evalkit's ratio | Target |\n|---|---|---:|---:|---:|")
    for case in options.cases:
        env_id, episodes, rivals = CASES[case]
        with tempfile.TemporaryDirectory() as scratch:
            speeds[case], best, timings = measure(load_agent(env_id, scratch), episodes, rivals, options.runs)
        for name, speed in speeds[case].items():
            ratio, target = speeds[case][OURS] / speed, rivals[name][2] if name in rivals else None
            settings = (
                f" ({', '.join(f'{key}={value}' for key, value in best[name].items())})" if best.get(name) else ""
            )
            verdict = f"{target:g}, {'met' if ratio >= target else 'missed'}" if target else ""
            work = f"{case}, {episodes:,} episodes" if name == OURS else ""
            shown = f"{ratio:.2f}" if name in rivals else ""
            print(f"| {work} | {name}{settings} | {speed:,.0f} | {shown} | {verdict} |", flush=True)
        shares = [median(t[part] / t["rollout_s"] for t in timings) for part in ("policy_s", "env_s", "overhead_s")]
        splits.append(f"| {case} | " + " | ".join(f"{share:.0%}" for share in shares) + " |")
    print("\n| evalkit's time | Policy | Environment | Overhead |\n|---|---:|---:|---:|", *splits, sep="\n")
    if options.chart:
        draw(speeds, options.chart)


if __name__ == "__main__":
    main()
