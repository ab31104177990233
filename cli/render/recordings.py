"""What a run recorded, under its table."""

from pathlib import Path

from evalkit.results.result import Result
from evalkit.results.wording import counted
from evalkit_cli.render.console import show

_LISTED_VIDEOS = 5


def show_recordings(result: Result, out: str) -> None:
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
