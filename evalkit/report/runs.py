"""What a report says of one result."""

from collections.abc import Iterator

import numpy as np

from evalkit.report import charts, findings
from evalkit.report.commands import can_be_repeated, repeat_command, replay_command
from evalkit.report.document import Block, Command, Document, Table, Video
from evalkit.report.findings import Data
from evalkit.report.sources import SavedRun, file_within
from evalkit.results.numbers import decimals, number
from evalkit.results.result import Result
from evalkit.results.wording import counted, percent

MAX_VIDEOS = 6
MAX_VIDEO_MB = 20
VIDEO_TYPES = {".mp4": "video/mp4", ".gif": "image/gif"}

_EPISODES_AT_EACH_END = 3


def state_run(document: Document, run: SavedRun, is_alone: bool) -> None:
    """Add the run's verdicts, under its name if there are others."""
    result, details, name = run.result, run.result.details, "" if is_alone else f"{run.name}: "
    if result.status != "complete":
        finished = f"{len(result.episodes):,} of {counted(result.episodes_planned, 'episodes')}"
        stopped = "failed" if result.status == "failed" else "was interrupted"
        document.state("incomplete", f"{name}The run {stopped} after {finished}: {result.error}")
        return
    if result.gate:
        document.state(result.gate["verdict"], name + result.gate["sentence"])
    mean = findings.mean_in_words(result.summary["return"])
    said = [f"The mean return is {mean} over {counted(len(result.episodes), 'episodes')}."] if is_alone else []
    said += [details[key]["sentence"] for key in ("baseline", "auto") if key in details]
    if result.evaluator == "critic":
        said.append(findings.critic_finding(details))
    document.state("finding", *(name + sentence for sentence in said))


def add_run(document: Document, run: SavedRun, heading: str = "", folded: bool = False) -> None:
    """Add the run's sections; with a ``heading``, they become one."""
    result = run.result
    parts: dict[str, list[Block]] = {}
    if len(result.episodes):
        places = decimals([result.summary["return"]["min"], result.summary["return"]["max"]])
        parts["Returns"] = [*_returns(result, places)]
        if "baseline" in result.details:
            parts["Against the baseline"] = [*_baseline(result.details["baseline"], places)]
        if "calibration" in result.details:
            parts["Critic"] = [*_critic(result.details)]
        parts["Best and worst episodes"] = [*_extremes(result, places), *_videos(run, places)]
    if can_be_repeated(result):
        parts["Repeat the run"] = [Command("Play all the episodes again", repeat_command(result))]
    if heading:
        subtitle = f"{result.policy['path']} on {result.env['id']}, {findings.conditions(result)}"
        document.add(heading, [block for blocks in parts.values() for block in blocks], subtitle, folded)
    else:
        for title, blocks in parts.items():
            document.add(title, blocks, findings.conditions(result) if title == "Returns" else "")


def _returns(result: Result, places: int) -> Iterator[Block]:
    returns, lengths = result.summary["return"], result.summary["length"]
    yield findings.estimates_table(result.summary, places)
    low, high, std = (number(returns[key], places) for key in ("min", "max", "std"))
    caption = f"From {low} to {high}, with a standard deviation of {std}. Mean length: {lengths['mean']:,.1f} steps."
    marks = {"Mean": returns["mean"]}
    threshold = result.env["reward_threshold"]
    if threshold is not None and returns["min"] <= threshold <= returns["max"]:
        marks[f"Solved at {threshold:g}"] = threshold
    yield charts.histogram("Return distribution", caption, "Return", result.episodes.returns, marks)
    yield "Intervals cover episode luck for this policy, not training runs."


def _baseline(baseline: Data, places: int) -> Iterator[Block]:
    caption = f"This policy less the baseline, with its {percent(baseline['confidence'])} interval."
    if baseline["paired"]:
        caption += " Episodes won: {wins:,}, lost: {losses:,}, tied: {ties:,}.".format_map(baseline)
    yield charts.intervals(
        "Paired difference" if baseline["paired"] else "Unpaired difference",
        caption,
        ("Difference in mean return", "Baseline"),
        [baseline["baseline"]],
        [charts.estimate(baseline, "difference")],
        zero=True,
    )
    rows = [
        [f"seed {pair['env_seed']}", *(number(value, places) for value in (before, after, after - before))]
        for pair in baseline["regressions"] or []
        for before, after in [(pair["baseline"], pair["candidate"])]
    ]
    yield Table(["Largest drops", "Baseline", "This policy", "Change"], rows)
    if baseline["actions"]:
        yield baseline["actions"]["sentence"]


def _critic(details: Data) -> Iterator[Block]:
    yield findings.critic_table(details)
    rows = details["calibration"]
    line = charts.Series(
        "Mean return", [row["mean_value"] for row in rows], [charts.estimate(row["mean_return"]) for row in rows]
    )
    caption = f"{findings.critic_sample(details)}. Below the dotted line, the critic overestimates."
    labels = ("Mean V(s) in each quantile bin", "Discounted return from s")
    yield from charts.curves("Critic calibration", caption, labels, [line], diagonal=True)


def _extremes(result: Result, places: int) -> Iterator[Block]:
    episodes, count = result.episodes, _EPISODES_AT_EACH_END
    # Of equal returns the first is taken, as record.video does.
    worst = np.argsort(episodes.returns, kind="stable")[:count]
    best = np.argsort(-episodes.returns, kind="stable")[:count]
    ends = {"Worst": worst, "Best": best[episodes.returns[best] > episodes.returns[worst[0]]]}
    ends["Worst"] = worst[~np.isin(worst, ends["Best"])]
    rows = [
        [
            f"{end} {rank}",
            str(episode["env_seed"]),
            number(episode["return"], places),
            f"{episode['length']:,}",
            "terminated" if episode["terminated"] else "capped" if episode["capped"] else "truncated",
        ]
        for end, positions in ends.items()
        for rank, episode in enumerate(episodes.select(positions).rows(), 1)
    ]
    yield Table(["Episode", "Seed", "Return", "Length", "Ending"], rows)
    for end, positions in ends.items():
        if len(positions) and can_be_repeated(result):
            yield Command(f"Replay the {end.lower()}", replay_command(result, episodes.env_seed[positions[0]]))


def _videos(run: SavedRun, places: int) -> Iterator[Block]:
    videos = sorted(run.result.details.get("recordings", {}).get("videos", []), key=lambda video: video["return"])
    shown = videos if len(videos) <= MAX_VIDEOS else videos[: MAX_VIDEOS // 2] + videos[-MAX_VIDEOS // 2 :]
    for video in shown:
        caption = f"Episode {video['index']}, seed {video['env_seed']}, return {number(video['return'], places)}."
        differs = f"Not the episode that was scored: this replay returned {video['replay_return']:.6g}."
        alert = "" if video["matches"] else differs
        file = file_within(run.file.parent, video["path"])
        if file is None or file.suffix not in VIDEO_TYPES:
            yield f"{caption} Its video, {video['path']}, is not an MP4 or GIF file in the result's folder."
        elif file.stat().st_size > MAX_VIDEO_MB * 10**6:
            yield f"{caption} Its video, {video['path']}, is left out: it is over {MAX_VIDEO_MB} MB. {alert}".strip()
        else:
            yield Video(file, caption, alert)
    if len(shown) < len(videos):
        yield f"These are the worst and the best of {len(videos):,} videos in the result's folder."
