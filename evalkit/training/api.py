"""The Python entry point."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from evalkit.evaluators.during_training import Logger
from evalkit.settings.parsing import require
from evalkit.settings.presets import from_keywords
from evalkit.settings.train import tuned_settings
from evalkit.training.trainer import Training, run_training


def train(env: Any, out: str | PathLike[str], *, logger: Logger | None = None, **settings: Any) -> Training:
    """Train a policy in the folder ``out``, as ``evalkit train`` does. The same call resumes it.

    Args:
        env: What ``env=`` takes, a dict of the ``env.*`` settings, or a function that makes an environment.
        logger: Any TorchRL logger, in place of the one that ``train.logger`` names. It is left open.
        **settings: Any other setting, written as for ``evaluate``: ``algo="trpo"``, ``train__steps=100_000``.

    Raises:
        InputError: Bad input; nothing was written.
        RunError: The environment failed, or training diverged. The checkpoints so far are intact.
    """
    require(out is not None, "out", "a folder", out)
    require(logger is None or hasattr(logger, "log_scalar"), "logger", "a TorchRL logger", logger)
    source = None if isinstance(env, str | Mapping) else env
    given = from_keywords(dict, {"env": env if source is None else None, "out": out, **settings})
    tuned = tuned_settings(given)
    require(source is not None or tuned.env.id is not None, "env", "a name, or a function that makes one", env)
    return run_training(tuned, source, logger)
