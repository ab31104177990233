"""The public calls. Imports no torch."""

import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.imports import on_use
from evalkit.checkpoints.formats.known import FORMATS, Format
from evalkit.core import plugins
from evalkit.core.registry import BACKENDS, EVALUATORS, Registry
from evalkit.jobs.evaluator import EvaluatorEntry
from evalkit.plugins.formats import claims, side_files_of
from evalkit.settings.evaluator import EvaluatorSettings
from evalkit.settings.parsing import require

# Results have these as their policy.format or timing.backend, though no registry does.
_TAKEN = ("random", "python", "factory", "module", "vectorised")


def register_format(
    name: str,
    matches: Callable[[Path], bool],
    load: Callable[[Path, Any, Any], Any],
    *,
    side_files: Callable[[Path], Iterable[str | PathLike[str]]] = lambda path: (),
) -> None:
    """Add a checkpoint format, which results then have as their ``policy.format``.

    Args:
        matches: Whether the file at a path has this format. It is asked of many files, so it should be quick.
        load: ``load(path, observation_space, action_space)`` gives anything that a policy factory may.
        side_files: Every other file that ``load`` reads if it exists. They count as part of the checkpoint.
    """
    beside = partial(side_files_of, side_files)
    read = partial(on_use("evalkit.plugins.formats:read"), name, load, beside)
    _add(FORMATS, name, Format(read, partial(claims, name, matches), side_files=beside), matches, load, side_files)


def register_backend(name: str, make: Callable[..., Any]) -> None:
    """Add a way to step environments, which ``env.backend=NAME`` chooses.

    Args:
        make: ``make(env_id, num_envs, **kwargs)`` gives a batch, as docs/extending.md describes it.
    """
    _add(BACKENDS, name, partial(on_use("evalkit.plugins.backends:open_backend"), name, make), make)


def register_evaluator(
    name: str,
    measure: Callable[[Callable[..., Any], Any], Any],
    *,
    settings: type[EvaluatorSettings] = EvaluatorSettings,
    view: Callable[[Any], Iterable[Any]] | None = None,
) -> None:
    """Add a question to ask of a policy, which ``evaluator=NAME`` chooses. It comes on top of all that reward does.

    Args:
        measure: ``measure(play, settings)`` gives JSON data, which becomes ``details[NAME]``. ``play()`` gives the
            run's ``Episodes``, and ``play(env__kwargs__g=12)`` those of the same seeds under other settings.
        settings: A frozen dataclass derived from ``EvaluatorSettings``, whose fields are the ``evaluator.*`` settings.
        view: Turns that data into paragraphs and ``Table``s, for the terminal and for reports.
    """
    derived = isinstance(settings, type) and issubclass(settings, EvaluatorSettings) and is_dataclass(settings)
    require(derived, "an evaluator's settings", "a dataclass derived from evalkit.EvaluatorSettings", settings)
    run, show = (partial(on_use(f"evalkit.plugins.evaluators:{part}"), name) for part in ("run", "view"))
    _add(EVALUATORS, name, EvaluatorEntry(settings, partial(run, measure), partial(show, view)), measure, view or print)


def register_presets(folder: str | PathLike[str]) -> None:
    """Add a folder of presets and suites, laid out as for ``--config-dir``: ``env/mine.yaml``, ``suite/mine.yaml``."""
    path = Path(folder).resolve()
    require(path.is_dir(), "a folder of presets", "a folder that exists", str(folder))
    plugins.add("presets", str(path), path, sys._getframe(1).f_globals["__name__"])


def _add(registry: Registry, name: str, value: Any, *functions: Any) -> None:
    kind = registry.kind
    is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII)
    require(is_word, f"the name of a {kind}", "made of letters, digits, dots, dashes and underscores", name)
    if (
        name in registry.reserved
        or name in _TAKEN
        or (registry is EVALUATORS and name in ("baseline", "auto", "recordings"))
    ):
        raise InputError(f"evalkit itself uses the name {name!r}", f"Give the {kind} another.")
    for function in functions:
        require(callable(function), f"each function of the {kind} {name}", "callable", function)
    plugins.add(kind, name, value, sys._getframe(2).f_globals["__name__"])
