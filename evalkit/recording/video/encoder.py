"""Streams frames into a video file."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from evalkit._util.errors import InputError, RunError
from evalkit._util.imports import import_extra

_OPTIONS = {
    # What every browser plays: H.264 in 4:2:0, which needs even sides, with its index at the front.
    "mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset veryfast -pix_fmt yuv420p -movflags +faststart",
    # A palette for each frame, since one for all would keep every frame in memory until the last.
    "gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
}
# Browsers slow a faster GIF down to 10 frames a second.
_MAX_GIF_FPS = 50


def find_ffmpeg() -> str:
    """The encoder's path. Raises InputError if there is none."""
    try:
        return import_extra("imageio_ffmpeg", "video", "record.video").get_ffmpeg_exe()
    except RuntimeError as error:
        raise InputError(
            "record.video needs ffmpeg, and imageio-ffmpeg brought none for this system",
            "Install it; on Debian or Ubuntu: apt-get install ffmpeg",
        ) from error


@contextmanager
def video_writer(path: Path, shape: tuple[int, ...], fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that adds an RGB frame of ``shape`` to the mp4 or gif at ``path``, which is whole after the block.

    Raises:
        RunError: A frame has another shape, or the encoder failed.
    """
    kind = path.suffix.removeprefix(".")
    rate = min(fps, _MAX_GIF_FPS) if kind == "gif" else fps
    source = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {rate} -i -"
    command = [find_ffmpeg(), *source.split(), *_OPTIONS[kind].split(), f"file:{path}"]

    def add(frame: np.ndarray) -> None:
        if frame.shape != shape:
            raise RunError(f"the environment's frames changed shape from {shape} to {frame.shape}")
        assert encoder.stdin is not None
        encoder.stdin.write(frame.tobytes())

    # ffmpeg is run directly, because imageio-ffmpeg's writer ignores its exit code.
    with TemporaryFile() as log:
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as encoder:
            yield add
        if encoder.returncode:
            log.seek(0)
            raise RunError(f"ffmpeg could not write {path.name}: {log.read().decode(errors='replace').strip()}")
