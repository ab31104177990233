"""One result, where it went, and what to do next.

``arguments`` are those of the command that played it. A saved result that is shown again has none.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from evalkit._util.files import expanded
from evalkit._util.wording import counted
from evalkit.core.blocks import Command
from evalkit.reports.commands import can_be_repeated, replay_command
from evalkit.results.compare.scores import stand_alone
from evalkit.results.numbers import decimals, number
from evalkit.results.own_files import EPISODES_FILE
from evalkit.results.result import Result
from evalkit.views.parts import conditions
from evalkit.views.result import places_of, result_blocks
from evalkit_cli.render.blocks import show_blocks
from evalkit_cli.render.console import say, show, text
from evalkit_cli.render.messages import command_with

_LISTED_VIDEOS = 5


def show_result(result: Result, file: Path, arguments: Sequence[str] = ()) -> None:
    """What was measured, the numbers, what was assumed, the verdict, and where it all went."""
    say(text(result.title, "bold"))
    show_blocks([conditions(result), *result_blocks(result)])
    timing = result.timing
    reused = f"; reused {counted(timing['episodes_reused'], 'episodes')}" if timing["episodes_reused"] else ""
    show_saved(file, EPISODES_FILE, f"{counted(timing['steps'], 'steps')} in {timing['rollout_s']:.2f} s{reused}")
    if "recordings" in result.details:
        _show_recordings(result, file.parent)
    if result.status != "complete":
        show_resume(file.parent, arguments)
    elif len(result.episodes) > 1 and "replay" not in (result.gate or {}):
        show_replay(result)


def show_saved(file: Path, beside: str, totals: str) -> None:
    say(f"Saved {file}{f' and {beside}' * expanded(file).with_name(beside).exists()} ({totals})")


def show_resume(out: Path, arguments: Sequence[str]) -> None:
    if arguments:
        show_blocks([Command("Resume it", command_with(arguments, [f"out={out}"], ["overwrite"]))])
    else:
        say(f"To resume it, repeat its command with {shlex.quote(f'out={out}')}")


def show_replay(result: Result, whose: str = "") -> None:
    """The command that replays the worst episode, if one can."""
    if stand_alone(result.warnings) and can_be_repeated(result):
        worst, metric = int(result.merits().argmin()), result.ranking.metric
        values = result.episodes.measured()[metric]
        value = number(values[worst], places_of(result) if metric == "return" else decimals(values.tolist()))
        purpose = f"Replay the worst episode{whose and f' of {whose}'} ({metric} {value.removesuffix('.0')})"
        show_blocks([Command(purpose, replay_command(result, int(result.episodes.env_seed[worst])))])


def _show_recordings(result: Result, out: Path) -> None:
    """The steps file, and the first few videos with how each replay compared with its episode."""
    recordings = result.details["recordings"]
    if recordings["steps"]:
        say(f"Saved {out / recordings['steps']} ({counted(int(result.episodes.length.sum()), 'steps')})")
    videos = recordings["videos"]
    for video in videos[:_LISTED_VIDEOS]:
        check = "the replay matches" if video["matches"] else f"the replay DIFFERS, with {video['replay_return']:.6g}"
        say(f"Saved {out / video['path']} (episode {video['index']}, return {video['return']:.6g}; {check})")
    if rest := videos[_LISTED_VIDEOS:]:
        matching = sum(video["matches"] for video in rest)
        show(f"Saved {len(rest):,} more in {(out / rest[0]['path']).parent} ({matching:,} matching)")
