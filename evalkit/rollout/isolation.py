"""Keeps an evaluation and its caller from disturbing each other."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        with generators_kept(), torch.random.fork_rng(gpus), importable(Path.cwd()), _exact_cudnn():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _exact_cudnn() -> Iterator[None]:
    """By default cuDNN keeps 10 bits of each factor in convolutions and recurrent layers, and may vary its kernels."""
    with ExitStack() as stack:
        if torch.cuda.is_initialized():
            # torch refuses these flags once the caller has set a precision through its newer ones, which then stands.
            with suppress(RuntimeError):
                cudnn = torch.backends.cudnn
                stack.enter_context(cudnn.flags(cudnn.enabled, benchmark=False, deterministic=True, allow_tf32=False))
        yield
