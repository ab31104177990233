"""One result, where it went, and what to do next."""

import re
from collections.abc import Sequence
from pathlib import Path

from evalkit._util.wording import counted
from evalkit.reports.commands import replay_command, with_video
from evalkit.results.compare.scores import stand_alone
from evalkit.results.own_files import EPISODES_FILE, RESULT_FILE
from evalkit.results.result import Result
from evalkit.settings.marks import Mark, marked
from evalkit.settings.run import RunSettings
from evalkit.views.parts import conditions
from evalkit.views.result import result_blocks
from evalkit_cli.render.blocks import show_blocks
from evalkit_cli.render.console import say, show, text
from evalkit_cli.render.messages import command_with

_LISTED_VIDEOS = 5
# What a replay of one episode does without.
_NOT_REPLAYED = (*marked(RunSettings, Mark.VERDICT | Mark.NO_NUMBER), "-m", "--multirun", "--json", "--quiet", "-q")


def show_result(result: Result, out: str, arguments: Sequence[str]) -> None:
    """What was measured, the numbers, what was assumed, the verdict, and where it all went."""
    show(text(result.title, "bold"))
    show_blocks([conditions(result), *result_blocks(result)])
    timing = result.timing
    reused = f"; reused {counted(timing['episodes_reused'], 'episodes')}" if timing["episodes_reused"] else ""
    played = f"{counted(timing['steps'], 'steps')} in {timing['rollout_s']:.2f} s"
    say(f"Saved {Path(out, RESULT_FILE)} and {EPISODES_FILE} ({played}{reused})")
    if "recordings" in result.details:
        _show_recordings(result, out)
    if result.status != "complete":
        show("Resume it:", f"  {command_with(arguments, [f'out={out}'], ['overwrite'])}")
    elif len(result.episodes) > 1 and "replay" not in (result.gate or {}):
        show_replay(result, arguments)


def show_replay(result: Result, arguments: Sequence[str], settings: Sequence[str] = ()) -> None:
    """The command that replays the worst episode. ``settings`` pick the job, if it is one of a sweep's."""
    if not stand_alone(result.warnings):
        return
    worst, metric = int(result.merits().argmin()), result.ranking.metric
    sampled = [] if result.config["deterministic"] else ["deterministic=false"]
    left_out = (*_NOT_REPLAYED, "deterministic")
    add = [*(setting for setting in settings if re.split("[.=]", setting)[0] not in left_out), *sampled]
    add += [f"env_seeds=[{result.episodes.env_seed[worst]}]", *with_video(result)]
    show(f"Replay the worst episode ({metric} {result.episodes.measured()[metric][worst]:.6g}):")
    # What a file or a scenario sets cannot be left out or picked, so then the command is spelled out.
    from_file = any(re.match(r"--config(=|$)|\+*scenarios[.=]", argument) for argument in arguments)
    seed = int(result.episodes.env_seed[worst])
    show(f"  {replay_command(result, seed) if from_file else command_with(arguments, add, _NOT_REPLAYED)}")


def _show_recordings(result: Result, out: str) -> None:
    """The steps file, and the first few videos with how each replay compared with its episode."""
    recordings = result.details["recordings"]
    if recordings["steps"]:
        show(f"Saved {Path(out, recordings['steps'])} ({counted(int(result.episodes.length.sum()), 'steps')})")
    videos = recordings["videos"]
    for video in videos[:_LISTED_VIDEOS]:
        check = "the replay matches" if video["matches"] else f"the replay DIFFERS, with {video['replay_return']:.6g}"
        show(f"Saved {Path(out, video['path'])} (episode {video['index']}, return {video['return']:.6g}; {check})")
    if rest := videos[_LISTED_VIDEOS:]:
        matching = sum(video["matches"] for video in rest)
        show(f"Saved {len(rest):,} more in {Path(out, rest[0]['path']).parent} ({matching:,} matching)")
