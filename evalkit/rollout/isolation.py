"""Keeps an evaluation and its caller from disturbing each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from evalkit.generators import generators_kept
from evalkit.importing import importable


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one torch thread, since the count changes rounding, and put back every global generator's state.

    The user's code can import from the working directory meanwhile.
    """
    threads = torch.get_num_threads()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    torch.set_num_threads(1)
    try:
        with generators_kept(), torch.random.fork_rng(gpus), importable(Path.cwd()):
            yield
    finally:
        torch.set_num_threads(threads)
