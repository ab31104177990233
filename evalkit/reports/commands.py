"""Commands that play a result's episodes again, built from its config alone."""

import sys
from ctypes.util import find_library
from functools import cache
from importlib.util import find_spec

from evalkit.results.result import Result
from evalkit.settings.command import command_for, names_everything, replay_of
from evalkit.settings.marks import CHANGES_RECORDS, Mark
from evalkit.views.result import entry_of


def can_be_repeated(result: Result) -> bool:
    """Not so if a policy was a Python object, or an agent whose episode depended on its lineage."""
    return names_everything(result.config) and entry_of(result.evaluator).repeatable


def repeat_command(result: Result) -> str:
    """The whole run again, into a new folder."""
    return command_for(result.config, CHANGES_RECORDS | Mark.VERDICT)


def replay_command(result: Result, env_seed: int) -> str:
    """One episode again."""
    return str(replay_of(result.config, env_seed, *with_video(result)))


def with_video(result: Result) -> list[str]:
    """The setting that films a replay, if the environment draws and all that it takes is installed here."""
    env = result.env
    draws = env.get("draws", "backend" not in env and ":" not in env["id"])  # an old result does not say
    return ["record.video=all"] if draws and _can_film("mujoco" in result.versions) else []


@cache
def _can_film(needs_opengl: bool) -> bool:
    has_opengl = not needs_opengl or sys.platform != "linux" or any(map(find_library, ("OSMesa", "EGL")))
    return has_opengl and all(map(find_spec, ("imageio_ffmpeg", "pygame")))
