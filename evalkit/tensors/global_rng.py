"""The global random generators of Python, NumPy and torch, which users' code draws from and evalkit's does not."""

import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


@dataclass(frozen=True)
class GeneratorStates:
    """Where the generators stood. Two are equal if nothing was drawn or seeded between them."""

    python: Any
    numpy: tuple[Any, ...]
    tensors: bytes

    @classmethod
    def now(cls, device: torch.device = CPU) -> "GeneratorStates":
        """The present states, with torch's for ``device``."""
        name, key, *rest = np.random.get_state()
        state = torch.get_rng_state() if device == CPU else torch.get_device_module(device).get_rng_state(device)
        return cls(random.getstate(), (name, key.tobytes(), *rest), state.numpy().tobytes())  # type: ignore[attr-defined]

    def restore(self) -> None:
        """Put back states that were taken for the CPU."""
        name, key, position, has_gauss, gauss = self.numpy
        random.setstate(self.python)
        np.random.set_state((name, np.frombuffer(key, np.uint32), position, has_gauss, gauss))
        torch.set_rng_state(torch.frombuffer(bytearray(self.tensors), dtype=torch.uint8))


def seed_generators(seed: int | None = None, device: torch.device = CPU) -> None:
    """Seed them all, by default from the system's entropy."""
    seed = secrets.randbits(63) if seed is None else seed
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or torch.cuda.current_device()].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Whatever the block draws or seeds on the CPU is undone afterwards."""
    before = GeneratorStates.now()
    try:
        yield
    finally:
        before.restore()
