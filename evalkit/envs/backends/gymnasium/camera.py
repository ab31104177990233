"""Environments that draw themselves with no display."""

import os
import sys
from ctypes.util import find_library
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.imports import missing_extra
from evalkit.envs.backend import Camera
from evalkit.envs.backends.gymnasium.adapter import GymAdapter
from evalkit.envs.backends.gymnasium.maker import EnvMaker
from evalkit.settings.env import EnvSettings

_MODE = "rgb_array"
_DEFAULT_FPS = 30
_MUJOCO_HINT = (
    "MuJoCo draws with no display through OSMesa. On Debian or Ubuntu: apt-get install libosmesa6. "
    "On Fedora: dnf install mesa-libOSMesa. MUJOCO_GL, if you have set it, must be osmesa or egl."
)
_MODE_HINT = f'With render_mode="{_MODE}", the render() of the environment must return an RGB image.'


def camera_for(maker: EnvMaker) -> Camera:
    """Raises InputError if the environment cannot be drawn here."""
    use_no_display()
    plain = maker.make()
    is_mujoco = hasattr(plain.env.unwrapped, "mujoco_renderer")
    # An environment that drew before may observe its own pictures, so they must stay as they are.
    draws_plainly = is_mujoco and getattr(plain.env.unwrapped, "render_mode", None) != _MODE
    maker.dispose(plain)
    try:
        env = GymAdapter(_drawing_maker(maker.settings, maker.source), 1)
        env.reset_slots(np.array([0]), np.array([0]))
        _frame(env, draws_plainly)
    except Exception as error:
        missing = error.__cause__ if isinstance(error, gymnasium.error.DependencyNotInstalled) else error
        if isinstance(missing, ImportError) and missing.name == "pygame":
            raise missing_extra("video", f"drawing {maker.info['id']}") from error
        raise InputError(
            f"cannot draw {maker.info['id']} for record.video: {describe_exception(error)}",
            _MUJOCO_HINT if is_mujoco else _MODE_HINT,
        ) from error
    fps = (env.slot_envs[0].env.metadata.get("render_fps") or _DEFAULT_FPS) / maker.info["frame_skip"]
    return Camera(env, partial(_frame, env, draws_plainly), fps)


def _frame(env: GymAdapter, draws_plainly: bool) -> np.ndarray:
    drawn = env.slot_envs[0].env
    inner: Any = drawn.unwrapped
    if getattr(inner, "render_mode", None) != _MODE:  # it could not be told when it was made
        inner.render_mode = _MODE
    if draws_plainly:
        # Shadows and multisampling take most of a software renderer's time.
        inner.model.vis.quality.shadowsize = inner.model.vis.quality.offsamples = 0
    return as_frame(drawn.render())


def as_frame(picture: Any) -> np.ndarray:
    """What ``render`` gave, as [height, width, 3] bytes."""
    frame = np.asarray(picture)
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        found = f"{frame.dtype} of shape {frame.shape}" if frame.ndim else repr(picture)
        raise ValueError(f"render() returned {found}, not an image of bytes")
    return frame[..., :3].astype(np.uint8, copy=False)


def _drawing_maker(settings: EnvSettings, source: Any) -> EnvMaker:
    try:
        return EnvMaker(replace(settings, kwargs=settings.kwargs | {"render_mode": _MODE}), source)
    except InputError:  # it takes no such argument
        return EnvMaker(settings, source)


def use_no_display() -> None:
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        # Left to itself, Gymnasium tries a window first, and its failed attempts can spoil the later ones.
        found = "egl" if find_library("EGL") and not find_library("OSMesa") else "osmesa"
        chosen = os.environ.get("PYOPENGL_PLATFORM")
        os.environ["MUJOCO_GL"] = chosen if chosen in ("egl", "osmesa") else found
