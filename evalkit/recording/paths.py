"""Where a run's recordings lie in its output folder."""

import re
from pathlib import Path

STEPS_FILES = {"csv": "steps.csv", "jsonl": "steps.jsonl", "parquet": "steps.parquet", "tensorboard": "steps.tfevents"}
VIDEOS_FOLDER = "videos"

_VIDEO_NAME = re.compile(r"seed-\d+\.(mp4|gif)")


def video_path(env_seed: int, video_format: str) -> str:
    """Named for the seed, which stands for the same episode in every repeat of a run."""
    return f"{VIDEOS_FOLDER}/seed-{env_seed}.{video_format}"


def partial_path(path: Path) -> Path:
    """What a steps file is called until it is whole."""
    return path.with_suffix(f".partial{path.suffix}")


def recordings_in(out: Path) -> list[Path]:
    """The files in ``out`` that are named as recordings are."""
    steps = [path for name in STEPS_FILES.values() for path in (out / name, partial_path(out / name))]
    videos = [path for path in (out / VIDEOS_FOLDER).glob("*") if _VIDEO_NAME.fullmatch(path.name)]
    return [path for path in [*steps, *videos] if path.is_file()]
