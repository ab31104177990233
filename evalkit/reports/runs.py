"""What a report says of one result."""

from collections.abc import Iterator

import numpy as np

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Command, Finding, Heading, Table, Video, shown_in
from evalkit.reports.commands import can_be_repeated, repeat_command, replay_command
from evalkit.reports.sources import SavedRun, file_within
from evalkit.results.compare.scores import stand_alone
from evalkit.results.numbers import decimals, number
from evalkit.results.result import Result
from evalkit.settings.metrics import subject_of
from evalkit.views.game import other_metrics
from evalkit.views.metrics import in_words
from evalkit.views.parts import conditions
from evalkit.views.result import places_of, result_blocks

MAX_VIDEOS = 6
MAX_VIDEO_MB = 20
VIDEO_TYPES = {".mp4": "video/mp4", ".gif": "image/gif"}

_EPISODES_AT_EACH_END = 3


def run_blocks(run: SavedRun, is_alone: bool) -> Iterator[Block]:
    result = run.result
    if result.status != "complete":
        finished = f"{len(result.episodes):,} of {counted(result.episodes_planned, 'episodes')}"
        stopped = "failed" if result.status == "failed" else "was interrupted"
        yield Finding(f"The run {stopped} after {finished}: {result.error}", "incomplete")
    elif is_alone:
        metric = result.ranking.metric
        mean = in_words({**result.summary["return"], "metrics": result.means()}, metric)
        yield Finding(f"The {subject_of(metric)} is {mean} over {counted(len(result.episodes), 'episodes')}.")
    yield Heading("Returns", conditions(result))
    yield from result_blocks(result)
    if len(result.episodes):
        yield Heading("Best and worst episodes")
        yield from _extremes(result, places_of(result))
        yield from _videos(run, places_of(result))
    if can_be_repeated(result):
        yield from (Heading("Repeat the run"), Command("Play all the episodes again", repeat_command(result)))


def as_one_section(run: SavedRun, title: str, folded: bool) -> Iterator[Block]:
    result = run.result
    yield Heading(title, f"{result.title}, {conditions(result)}", folded)
    for block in shown_in("report", run_blocks(run, is_alone=False)):
        if not isinstance(block, Heading):
            yield block
        elif block.subtitle and block.title != "Returns":
            yield block.subtitle


def _extremes(result: Result, places: int) -> Iterator[Block]:
    episodes, count = result.episodes, _EPISODES_AT_EACH_END
    # Of equals the first is taken, as record.video does.
    merits = result.merits()
    worst, best = (np.argsort(sign * merits, kind="stable")[:count] for sign in (1, -1))
    ends = {"Worst": worst, "Best": best[merits[best] > merits[worst[0]]]}
    digits = {name: decimals(episodes.metrics[name].tolist()) for name in other_metrics(result)}
    ends["Worst"] = worst[~np.isin(worst, ends["Best"])]
    rows = [
        [
            f"{end} {rank}",
            str(episode["env_seed"]),
            number(episode["return"], places),
            f"{episode['length']:,}",
            "terminated" if episode["terminated"] else "capped" if episode["capped"] else "truncated",
            *(number(episode["metrics"][name], digits[name]) for name in digits),
        ]
        for end, positions in ends.items()
        for rank, episode in enumerate(episodes.select(positions).rows(), 1)
    ]
    yield Table(["Episode", "Seed", "Return", "Length", "Ending", *digits], rows)
    for end, positions in ends.items():
        if len(positions) and can_be_repeated(result) and stand_alone(result.warnings):
            yield Command(f"Replay the {end.lower()}", replay_command(result, episodes.env_seed[positions[0]]))


def _videos(run: SavedRun, places: int) -> Iterator[Block]:
    videos = sorted(run.result.details.get("recordings", {}).get("videos", []), key=lambda video: video["return"])
    shown = videos if len(videos) <= MAX_VIDEOS else videos[: MAX_VIDEOS // 2] + videos[-MAX_VIDEOS // 2 :]
    for video in shown:
        caption = f"Episode {video['index']}, seed {video['env_seed']}, return {number(video['return'], places)}."
        differs = f"Not the episode that was scored: this replay returned {video['replay_return']:.6g}."
        alert = "" if video["matches"] else differs
        file = file_within(run.folder, video["path"])
        if file is None or file.suffix not in VIDEO_TYPES:
            yield f"{caption} Its video, {video['path']}, is not an MP4 or GIF file in the result's folder."
        elif file.stat().st_size > MAX_VIDEO_MB * 10**6:
            yield f"{caption} Its video, {video['path']}, is left out: it is over {MAX_VIDEO_MB} MB. {alert}".strip()
        else:
            yield Video(file, caption, alert)
    if len(shown) < len(videos):
        yield f"These are the worst and the best of {len(videos):,} videos in the result's folder."
