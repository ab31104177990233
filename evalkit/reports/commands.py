"""Commands that play a result's episodes again, built from its config alone."""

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
    """The setting that films a replay, unless its backend is a plugin's, which cannot draw."""
    return [] if "backend" in result.env else ["record.video=all"]
