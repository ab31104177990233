"""The places in which episodes are played and jobs are run."""

from evalkit.execution.executor import Executor
from evalkit.execution.executors.local.executor import LocalExecutor
from evalkit.execution.executors.ray.executor import RayExecutor
from evalkit.settings.executor import ExecutorSettings


def open_executor(settings: ExecutorSettings) -> Executor:
    """Use it in a ``with`` block. It imports and starts nothing until it is needed."""
    return RayExecutor(settings) if settings.name == "ray" else LocalExecutor()
