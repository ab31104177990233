"""Evaluate reinforcement-learning policies.

The names in ``__all__`` are the public API. Each is imported on first use, so that reading a result needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalkit._util import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from evalkit._util.errors import EvalkitError as EvalkitError, InputError as InputError, RunError as RunError
    from evalkit.api import evaluate as evaluate, sweep as sweep, to_torchrl as to_torchrl
    from evalkit.api_saved import compare as compare, report as report
    from evalkit.checkpoints.formats.native import save_policy as save_policy
    from evalkit.core.blocks import Table as Table
    from evalkit.core.episodes import Episodes as Episodes
    from evalkit.evaluators.during_training import (
        Evaluator as Evaluator,
        RewardEvaluator as RewardEvaluator,
        ThresholdEvaluator as ThresholdEvaluator,
    )
    from evalkit.plugins.register import (
        register_backend as register_backend,
        register_evaluator as register_evaluator,
        register_format as register_format,
        register_presets as register_presets,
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
    from evalkit.settings.evaluator import EvaluatorSettings as EvaluatorSettings
    from evalkit.training.api import train as train
    from evalkit.training.trainer import Training as Training

_NAMES = {
    "_util.errors": "EvalkitError InputError RunError",
    "api": "evaluate sweep to_torchrl",
    "api_saved": "compare report",
    "checkpoints.formats.native": "save_policy",
    "core.blocks": "Table",
    "core.episodes": "Episodes",
    "evaluators.during_training": "Evaluator RewardEvaluator ThresholdEvaluator",
    "plugins.register": "register_backend register_evaluator register_format register_presets",
    "population.api": "Population",
    "recording.steps.parquet": "ParquetRecorder",
    "recording.steps.record": "Record",
    "recording.steps.recorders": "MemoryRecorder NullRecorder Recorder",
    "recording.steps.tensorboard": "TensorBoardRecorder",
    "recording.steps.text": "CsvRecorder JsonLinesRecorder",
    "results.files": "load_result",
    "results.result": "Result",
    "results.sweep": "Sweep load_sweep",
    "settings.evaluator": "EvaluatorSettings",
    "training.api": "train",
    "training.trainer": "Training",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
    return getattr(import_module(f"evalkit.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
