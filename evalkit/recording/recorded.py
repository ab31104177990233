"""Runs any evaluator with its steps recorded, and its chosen episodes replayed into videos."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit._util.errors import InputError, Notice
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec, at_random
from evalkit.recording.paths import STEPS_FILES, video_path
from evalkit.recording.steps.recorders import Recorder
from evalkit.recording.steps.recording import StepRecording, recorder_for
from evalkit.recording.video.encoder import find_ffmpeg
from evalkit.results.result import Result
from evalkit.rollout.plan import Plan, episode_name
from evalkit.settings.run import RunSettings

if TYPE_CHECKING:
    from evalkit.recording.video.replay import Replayer

# On the CPU a replay is exact. This allows for rewards that were computed on another device.
_TOLERANCE = 1e-9


def run_recorded(
    evaluation: Evaluation, run: Callable[[Evaluation], Result], out: Path | None, recorder: Recorder | None = None
) -> Result:
    """``run(evaluation)``, with what ``record.*`` asks for written to ``out`` and listed in ``details["recordings"]``.

    ``recorder`` gets every step as well, and is closed.

    Raises:
        InputError: Something that the recording needs is missing. Nothing was played.
    """
    record = evaluation.settings.record
    recorders = [] if recorder is None else [recorder]
    if record.is_on and out is None:
        raise InputError("record.steps and record.video write files, and out is not set", "Give a folder as out.")
    if record.steps and out:
        recorders.append(recorder_for(record.steps, out))
    steps = StepRecording(recorders, evaluation.settings.env.info_keys if recorders else [])
    with ExitStack() as stack:
        replayer = stack.enter_context(closing(_replayer(evaluation.load))) if record.video else None
        with ExitStack() as recording:
            if recorders:
                evaluation.observers.append(recording.enter_context(steps.observer()))
            result = run(evaluation)
        videos, warnings = _film(replayer, evaluation, result, out) if replayer and out else ([], [])
    recordings = {"steps": STEPS_FILES[record.steps] if record.steps else None, "videos": videos}
    return replace(
        result,
        details=result.details | ({"recordings": recordings} if record.is_on else {}),
        warnings=[*result.warnings, *(Notice("recording", text) for text in (*steps.warnings(), *warnings))],
    )


def require_recordable(settings: RunSettings) -> None:
    """Raise the InputError that a job of a sweep, whose ``out`` is set, would meet whatever its policy."""
    if settings.record.steps:
        recorder_for(settings.record.steps, Path(str(settings.out)))
    if settings.record.video and settings.env.id:
        _replayer(lambda: load(RunSpec(at_random(settings)))).close()
    elif settings.record.video:
        find_ffmpeg()


def _replayer(load_run: Callable[[], Any]) -> "Replayer":
    find_ffmpeg()
    run = load_run()  # catches a mistyped name before the import below, which takes seconds
    from evalkit.recording.video.replay import Replayer

    return Replayer(run)


def _chosen(merits: np.ndarray, which: int | str | None) -> range:
    """Positions among the episodes. Of equals, the first is taken."""
    if which in ("worst", "best"):
        position = merits.argmin() if which == "worst" else merits.argmax()
        return range(position, position + 1)
    return range(len(merits))[: which if isinstance(which, int) else None]


def _film(
    replayer: "Replayer", evaluation: Evaluation, result: Result, out: Path
) -> tuple[list[dict[str, Any]], list[str]]:
    record = evaluation.settings.record
    episodes, chosen = result.episodes, _chosen(result.merits(), record.video)
    videos, departures = [], []
    for finished, position in enumerate(chosen):
        evaluation.progress(finished, len(chosen))
        episode = episodes.select(slice(position, position + 1))
        [original] = episode.rows()
        path = video_path(original["env_seed"], record.video_format)
        [replay] = replayer.film(Plan(episode.index, episode.env_seed), out / path).rows()
        matches = math.isclose(replay["return"], original["return"], rel_tol=_TOLERANCE) and all(
            replay[key] == original[key] for key in ("length", "first_obs_hash")
        )
        named = {key: original[key] for key in ("index", "env_seed", "return")}
        videos.append(named | {"path": path, "replay_return": replay["return"], "matches": matches})
        if not matches:
            departures.append(_departure(original, replay))
    if not departures:
        return videos, []
    return videos, [
        f"{len(departures):,} of {len(videos):,} videos do not show the episode that was scored: {departures[0]}. "
        "The environment or the policy depends on more than the seed, or drawing changes the environment."
    ]


def _departure(original: dict[str, Any], replay: dict[str, Any]) -> str:
    start = "" if replay["first_obs_hash"] == original["first_obs_hash"] else ", from another start"
    return (
        f"{episode_name(original['index'], original['env_seed'])} returned {original['return']:.10g} in "
        f"{original['length']:,} steps, and its replay {replay['return']:.10g} in {replay['length']:,}{start}"
    )
