"""Several steps in one go, for an environment that runs on a torch device."""

from collections.abc import Callable
from functools import cache, partial
from time import perf_counter

import numpy as np
import torch

from evalkit.rollout.slots import Slots

STEPS_PER_CHECK = 16
_TIMED_STEPS = 3


def device_steps(slots: Slots) -> Callable[[], None]:
    """A function that steps every slot STEPS_PER_CHECK times, and only then waits for the device.

    On CUDA it replays a captured graph, which saves launching each small kernel. Call this while no slot is running:
    it takes some steps to warm up, and to learn how their time divides between policy and environment.
    """
    device = slots.env.array_device
    assert device is not None
    clock, steps = partial(_when_idle, device), partial(_steps, slots, STEPS_PER_CHECK)
    # Slots without an episode are stepped too, and a policy may refuse an observation of zeros.
    rows = np.arange(slots.count)
    slots.observation[:] = slots.env.to_array(slots.env.reset_slots(rows, np.zeros_like(rows)))
    policy_s, env_s = slots.policy_s, slots.env_s
    policy_share = _policy_share(slots, clock)
    # Somebody else's module may branch on its data, which a graph cannot follow.
    run = _captured(slots, device) if device.type == "cuda" and not slots.policy.is_user_module else steps
    slots.policy_s, slots.env_s = policy_s, env_s

    def timed() -> None:
        policy_s, env_s, started = slots.policy_s, slots.env_s, clock()
        run()
        elapsed = clock() - started
        slots.policy_s, slots.env_s = policy_s + policy_share * elapsed, env_s + (1 - policy_share) * elapsed

    return timed


def _steps(slots: Slots, count: int) -> None:
    for _ in range(count):
        slots.step(slice(None))


def _when_idle(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return perf_counter()


def _policy_share(slots: Slots, clock: Callable[[], float]) -> float:
    _steps(slots, 1)  # the first loads kernels
    slots.clock, slots.policy_s, slots.env_s = clock, 0.0, 0.0
    _steps(slots, _TIMED_STEPS)
    slots.clock = perf_counter
    return slots.policy_s / (slots.policy_s + slots.env_s)


def _captured(slots: Slots, device: torch.device) -> Callable[[], None]:
    with torch.cuda.device(device):
        stream, graph = _capture_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            _steps(slots, 1)  # libraries set themselves up for each stream, which they can't during a capture
        torch.cuda.current_stream().wait_stream(stream)
        # The caller's other threads may go on using the GPU meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            _steps(slots, STEPS_PER_CHECK)
    return graph.replay


@cache
def _capture_stream(index: int) -> torch.cuda.Stream:
    """One for all runs, as cuBLAS keeps a workspace for every stream that it has met."""
    return torch.cuda.Stream(index)
