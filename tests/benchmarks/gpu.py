"""A million episodes of classic control with ``device=cuda``, beside the same machine's CPU."""

import warnings
from statistics import median

import torch

import evalkit
from tests.conftest import CORPUS

RUNS = 5
EPISODES = {"cuda": 1_000_000, "cpu": 20_000}


def play(env_id, device):
    """The zoo's PPO agent, or without the corpus the demo policy."""
    path = CORPUS / "zoo" / "ppo" / f"{env_id}_1" / f"{env_id}.zip"
    return evalkit.evaluate(path if path.exists() else "demo", env_id, episodes=EPISODES[device], device=device)


def speed(results):
    return median(result.timing["steps"] / result.timing["rollout_s"] for result in results)


def mean_return(result):
    return "{mean:.2f} [{ci_low:.2f}, {ci_high:.2f}]".format(**result.summary["return"])


def main():
    if not torch.cuda.is_available():
        print("There is no CUDA device to measure.")
        return
    warnings.simplefilter("ignore")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Task | GPU steps/s | First run | One CPU core | Peak GPU memory | Mean return, GPU | CPU |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    splits = []
    for env_id in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1"):
        torch.cuda.reset_peak_memory_stats()
        gpu = [play(env_id, "cuda") for _ in range(RUNS)]
        assert all(result.episodes == gpu[0].episodes for result in gpu)
        megabytes, cpu = torch.cuda.max_memory_reserved() / 1e6, play(env_id, "cpu")
        speeds = " | ".join(f"{speed(results):,.0f}" for results in (gpu, gpu[:1], [cpu]))
        print(f"| {env_id} | {speeds} | {megabytes:,.0f} MB | {mean_return(gpu[0])} | {mean_return(cpu)} |", flush=True)
        parts = ("policy_s", "env_s", "overhead_s", "total_s")
        splits.append(f"| {env_id} | " + " | ".join(f"{median(r.timing[p] for r in gpu):.2f}" for p in parts) + " |")
    print("\n| Seconds | Policy | Environment | Overhead | Whole call |\n|---|---:|---:|---:|---:|", *splits, sep="\n")


if __name__ == "__main__":
    main()
