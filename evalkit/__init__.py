"""Evaluate reinforcement-learning policies.

The names in ``__all__`` are the public API. Each is imported on first use, so that reading a result needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from evalkit._util.errors import EvalkitError as EvalkitError, InputError as InputError, RunError as RunError
    from evalkit.api import evaluate as evaluate, sweep as sweep
    from evalkit.checkpoints.formats.native import save_policy as save_policy
    from evalkit.core.episodes import Episodes as Episodes
    from evalkit.evaluators.during_training import (
        Evaluator as Evaluator,
        RewardEvaluator as RewardEvaluator,
        ThresholdEvaluator as ThresholdEvaluator,
    )
    from evalkit.population.api import Population as Population
    from evalkit.recording.steps.parquet import ParquetRecorder as ParquetRecorder
    from evalkit.recording.steps.record import Record as Record
    from evalkit.recording.steps.recorders import (
        MemoryRecorder as MemoryRecorder,
        NullRecorder as NullRecorder,
        Recorder as Recorder,
    )
    from evalkit.recording.steps.tensorboard import TensorBoardRecorder as TensorBoardRecorder
    from evalkit.recording.steps.text import CsvRecorder as CsvRecorder, JsonLinesRecorder as JsonLinesRecorder
    from evalkit.results.files import load_result as load_result
    from evalkit.results.result import Result as Result
    from evalkit.results.sweep import Sweep as Sweep, load_sweep as load_sweep
    from evalkit.training.api import train as train
    from evalkit.training.trainer import Training as Training

_MODULES = {
    "CsvRecorder": "recording.steps.text",
    "Episodes": "core.episodes",
    "EvalkitError": "_util.errors",
    "Evaluator": "evaluators.during_training",
    "InputError": "_util.errors",
    "JsonLinesRecorder": "recording.steps.text",
    "MemoryRecorder": "recording.steps.recorders",
    "NullRecorder": "recording.steps.recorders",
    "ParquetRecorder": "recording.steps.parquet",
    "Population": "population.api",
    "Record": "recording.steps.record",
    "Recorder": "recording.steps.recorders",
    "Result": "results.result",
    "RewardEvaluator": "evaluators.during_training",
    "RunError": "_util.errors",
    "Sweep": "results.sweep",
    "TensorBoardRecorder": "recording.steps.tensorboard",
    "ThresholdEvaluator": "evaluators.during_training",
    "Training": "training.trainer",
    "evaluate": "api",
    "load_result": "results.files",
    "load_sweep": "results.sweep",
    "save_policy": "checkpoints.formats.native",
    "sweep": "api",
    "train": "training.api",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
