"""Several steps in one go, for an environment that runs on a torch device."""

from collections.abc import Callable

import torch

from evalkit.rollout.slots import Slots

STEPS_PER_CHECK = 16


def device_steps(slots: Slots) -> Callable[[], None]:
    """A function that steps every slot STEPS_PER_CHECK times without waiting for the host.

    On CUDA it replays a captured graph, which saves launching each small kernel. Call this while no slot is running:
    the capture needs a few steps as a warm-up.
    """

    def steps() -> None:
        for _ in range(STEPS_PER_CHECK):
            slots.step(slice(None))

    device = slots.env.array_device
    # Somebody else's module may branch on its data, which a graph cannot follow.
    if device is None or device.type != "cuda" or slots.policy.foreign:
        return steps
    with torch.cuda.device(device):
        side_stream = torch.cuda.Stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            steps()
        torch.cuda.current_stream().wait_stream(side_stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side_stream):
            steps()
    return graph.replay
