"""The ``logger.*`` settings."""

from dataclasses import dataclass
from typing import Annotated, Literal

from evalkit._util.errors import InputError
from evalkit.settings.marks import Mark


@dataclass(frozen=True)
class LoggerSettings:
    """The tracker that gets each metric against the training step, once the results are saved."""

    # Each but csv needs the extra of its name.
    name: Literal["csv", "tensorboard", "mlflow", "wandb"] | None = None
    # Where its files go. None: logs in out; for MLflow, MLFLOW_TRACKING_URI if that is set.
    dir: Annotated[str | None, Mark.PATH] = None
    # MLflow's experiment, or W&B's project. None: the one that their environment variable names, or else evalkit.
    project: str | None = None
    # Keep W&B's runs in logger.dir, for `wandb sync`, and not in your account.
    offline: bool = False

    def __post_init__(self) -> None:
        if self.name is None and (self.dir or self.project or self.offline):
            raise InputError("logger.* is set, and no logger is named", "Add logger=csv, tensorboard, mlflow or wandb.")
