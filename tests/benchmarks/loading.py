"""Loading 100 MB of weights in each format: evalkit's time and peak memory beside ``torch.load``'s.

Each load runs in a freshly forked process that has already imported everything, with the file in the page cache.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from safetensors.torch import save_file
from torch import nn

from evalkit.checkpoints.load import load_checkpoint
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings

WIDTH = 2500
REPEATS = 5
TASK = Task("Wide-v0", spaces.Box(-np.inf, np.inf, (8,)), spaces.Discrete(4))
WRITERS = {
    "state dict": lambda net, path: torch.save(net.state_dict(), path),
    "safetensors": lambda net, path: save_file(net.state_dict(), path),
    "pickled module": torch.save,
    "TorchScript": lambda net, path: torch.jit.script(net).save(path),
    "torch.export": lambda net, path: torch.export.save(torch.export.export(net, (torch.ones(1, 8),)), path),
    "ONNX": lambda net, path: torch.onnx.export(net, (torch.ones(1, 8),), path, dynamo=False),
}


def write_files(folder):
    warnings.simplefilter("ignore")
    hidden = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    net = nn.Sequential(nn.Linear(8, WIDTH), nn.ReLU(), *hidden, nn.Linear(WIDTH, 4)).eval()
    for name, write in WRITERS.items():
        write(net, folder / f"{name}.pt2")


def evalkit_load(path):
    return load_checkpoint(PolicySettings(str(path), activation="relu")).build(TASK)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def cost(load, path):
    memory, start = peak_megabytes(), time.perf_counter()
    load(path)
    return time.perf_counter() - start, peak_megabytes() - memory


def in_new_process(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    torch.set_num_threads(1)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for extra in ("onnx", "onnxruntime", "torch.utils.serialization"):
        import_module(extra)
    for reader in ("torch_file", "torchscript", "exported", "onnx"):
        import_module(f"evalkit.checkpoints.formats.{reader}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process(write_files, folder)
        loads = {"`torch.load`, state dict": (torch.load, folder / "state dict.pt2")}
        loads |= {f"evalkit, {name}": (evalkit_load, folder / f"{name}.pt2") for name in WRITERS}
        rounds = [[in_new_process(cost, *load) for load in loads.values()] for _ in range(REPEATS)]
    best = np.min(rounds, axis=0)
    print("| Load | Time | Peak memory | Time ratio | Memory ratio |\n|---|---:|---:|---:|---:|")
    for name, (seconds, megabytes), ratios in zip(loads, best, best / best[0], strict=True):
        print(f"| {name} | {seconds * 1000:.0f} ms | {megabytes:.0f} MB | {ratios[0]:.2f} | {ratios[1]:.2f} |")


if __name__ == "__main__":
    main()
