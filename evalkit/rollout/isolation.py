"""Keeps an evaluation and its caller from disturbing each other."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from evalkit._util.import_folders import importable
from evalkit.tensors.global_rng import generators_kept


@contextmanager
def isolated(device: str = "cpu") -> Iterator[None]:
    """Run on one torch thread, since the count changes rounding, and put back every global generator's state.

    The user's code can import from the working directory meanwhile. ``device`` is the setting of that name.
    """
    threads = torch.get_num_threads()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    precision = nullcontext() if device == "cpu" else _exact_cudnn()
    torch.set_num_threads(1)
    try:
        with generators_kept(), torch.random.fork_rng(gpus), importable(Path.cwd()), precision, _plain_tensors():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _plain_tensors() -> Iterator[None]:
    """Set aside the caller's autocast, default device and lowered precision of matrix products."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        for matmul in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
            if matmul.fp32_precision not in ("none", "ieee"):
                stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
                matmul.fp32_precision = "ieee"
        yield


@contextmanager
def _exact_cudnn() -> Iterator[None]:
    """By default cuDNN keeps 10 bits of each factor in convolutions and recurrent layers, and may vary its kernels."""
    cudnn: Any = torch.backends.cudnn

    # cudnn.flags does this, but raises once the caller has used fp32_precision, the newer name of allow_tf32.
    def choose(deterministic: bool, benchmark: bool, allow_tf32: bool, conv: str, rnn: str) -> None:
        cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32 = deterministic, benchmark, allow_tf32
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn

    allow_tf32 = True  # its default
    with suppress(RuntimeError):
        allow_tf32 = cudnn.allow_tf32
    before = cudnn.deterministic, cudnn.benchmark, allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    choose(True, False, False, "ieee", "ieee")
    try:
        yield
    finally:
        choose(*before)
