"""Evaluate reinforcement-learning policies.

The names in ``__all__`` are the public API. Each is imported on first use, so that reading a result needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from evalkit.checkpoints.native import save_policy
    from evalkit.errors import EvalkitError, InputError, RunError
    from evalkit.jobs.api import evaluate, sweep
    from evalkit.results.episodes import Episodes
    from evalkit.results.files import load_result
    from evalkit.results.result import Result
    from evalkit.results.sweep import Sweep, load_sweep

_MODULES = {
    "Episodes": "results.episodes",
    "EvalkitError": "errors",
    "InputError": "errors",
    "Result": "results.result",
    "RunError": "errors",
    "Sweep": "results.sweep",
    "evaluate": "jobs.api",
    "load_result": "results.files",
    "load_sweep": "results.sweep",
    "save_policy": "checkpoints.native",
    "sweep": "jobs.api",
}

__all__ = [
    "Episodes",
    "EvalkitError",
    "InputError",
    "Result",
    "RunError",
    "Sweep",
    "evaluate",
    "load_result",
    "load_sweep",
    "save_policy",
    "sweep",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
