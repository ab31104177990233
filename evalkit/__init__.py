"""Evaluate reinforcement-learning policies.

The names in ``__all__`` are the public API. Each is imported on first use, so that reading a result needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from evalkit.checkpoints.native import save_policy as save_policy
    from evalkit.errors import EvalkitError as EvalkitError, InputError as InputError, RunError as RunError
    from evalkit.evaluators.population.api import Population as Population
    from evalkit.evaluators.scheduled import (
        Evaluator as Evaluator,
        RewardEvaluator as RewardEvaluator,
        ThresholdEvaluator as ThresholdEvaluator,
    )
    from evalkit.jobs.api import evaluate as evaluate, sweep as sweep
    from evalkit.recording.parquet import ParquetRecorder as ParquetRecorder
    from evalkit.recording.record import Record as Record
    from evalkit.recording.recorders import (
        MemoryRecorder as MemoryRecorder,
        NullRecorder as NullRecorder,
        Recorder as Recorder,
    )
    from evalkit.recording.tensorboard import TensorBoardRecorder as TensorBoardRecorder
    from evalkit.recording.text import CsvRecorder as CsvRecorder, JsonLinesRecorder as JsonLinesRecorder
    from evalkit.results.episodes import Episodes as Episodes
    from evalkit.results.files import load_result as load_result
    from evalkit.results.result import Result as Result
    from evalkit.results.sweep import Sweep as Sweep, load_sweep as load_sweep
    from evalkit.training.api import train as train
    from evalkit.training.trainer import Training as Training

_MODULES = {
    "CsvRecorder": "recording.text",
    "Episodes": "results.episodes",
    "EvalkitError": "errors",
    "Evaluator": "evaluators.scheduled",
    "InputError": "errors",
    "JsonLinesRecorder": "recording.text",
    "MemoryRecorder": "recording.recorders",
    "NullRecorder": "recording.recorders",
    "ParquetRecorder": "recording.parquet",
    "Population": "evaluators.population.api",
    "Record": "recording.record",
    "Recorder": "recording.recorders",
    "Result": "results.result",
    "RewardEvaluator": "evaluators.scheduled",
    "RunError": "errors",
    "Sweep": "results.sweep",
    "TensorBoardRecorder": "recording.tensorboard",
    "ThresholdEvaluator": "evaluators.scheduled",
    "Training": "training.trainer",
    "evaluate": "jobs.api",
    "load_result": "results.files",
    "load_sweep": "results.sweep",
    "save_policy": "checkpoints.native",
    "sweep": "jobs.api",
    "train": "training.api",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
