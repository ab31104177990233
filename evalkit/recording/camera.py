"""Environments that draw themselves with no display. This changes the process for good, so it gets one of its own."""

import os
import sys
from ctypes.util import find_library
from dataclasses import replace
from typing import Any, cast

import gymnasium
import numpy as np

from evalkit.envs.adapter import GymAdapter
from evalkit.envs.maker import EnvMaker
from evalkit.errors import InputError, describe_exception
from evalkit.importing import missing_extra
from evalkit.rollout.recipe import Recipe
from evalkit.settings.env import EnvSettings

_MODE = "rgb_array"
_DEFAULT_FPS = 30
_MUJOCO_HINT = (
    "MuJoCo draws with no display through OSMesa. On Debian or Ubuntu: apt-get install libosmesa6. "
    "On Fedora: dnf install mesa-libOSMesa. MUJOCO_GL, if you have set it, must be osmesa or egl."
)
_MODE_HINT = f'With render_mode="{_MODE}", the render() of the environment must return an RGB image.'


class Camera:
    """One slot of the recipe's environment, and pictures of it.

    Raises:
        InputError: The environment cannot be drawn here.
    """

    def __init__(self, recipe: Recipe) -> None:
        maker = recipe.setup.maker
        _use_no_display()
        plain = maker.make()
        is_mujoco = hasattr(plain.env.unwrapped, "mujoco_renderer")
        drew_before = getattr(plain.env.unwrapped, "render_mode", None) == _MODE
        plain.release()  # not closed: after a fork it may share a connection or a file with the caller's
        # An environment that drew before may observe its own pictures, so they must stay as they are.
        self._draws_plainly = is_mujoco and not drew_before
        try:
            self.env = cast(GymAdapter, _drawing_maker(maker.settings, recipe.env).batch(1))
            self.env.reset_slots(np.array([0]), np.array([0]))
            self.shape = self.frame().shape
        except Exception as error:
            if isinstance(error, ImportError | gymnasium.error.DependencyNotInstalled) and "pygame" in str(error):
                raise missing_extra("video", f"drawing {maker.info['id']}") from error
            raise InputError(
                f"cannot draw {maker.info['id']} for record.video: {describe_exception(error)}",
                _MUJOCO_HINT if is_mujoco else _MODE_HINT,
            ) from error
        self.fps = (self._drawn.metadata.get("render_fps") or _DEFAULT_FPS) / maker.info["frame_skip"]

    def frame(self) -> np.ndarray:
        """The slot as it is now: [height, width, 3] bytes."""
        inner: Any = self._drawn.unwrapped
        if getattr(inner, "render_mode", None) != _MODE:  # it could not be told when it was made
            inner.render_mode = _MODE
        if self._draws_plainly:
            # Shadows and multisampling take most of a software renderer's time.
            inner.model.vis.quality.shadowsize = inner.model.vis.quality.offsamples = 0
        picture = self._drawn.render()
        frame = np.asarray(picture)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
            found = f"{frame.dtype} of shape {frame.shape}" if frame.ndim else repr(picture)
            raise ValueError(f"render() returned {found}, not an image of bytes")
        return frame[..., :3].astype(np.uint8, copy=False)

    @property
    def _drawn(self) -> gymnasium.Env:
        return self.env.slot_envs[0].env


def _drawing_maker(settings: EnvSettings, source: Any) -> EnvMaker:
    settings = replace(settings, backend="gymnasium")
    try:
        return EnvMaker(replace(settings, kwargs=settings.kwargs | {"render_mode": _MODE}), source)
    except InputError:  # it takes no such argument
        return EnvMaker(settings, source)


def _use_no_display() -> None:
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL"):
        # Left to itself, Gymnasium tries a window first, and its failed attempts can spoil the later ones.
        found = "egl" if find_library("EGL") and not find_library("OSMesa") else "osmesa"
        chosen = os.environ.get("PYOPENGL_PLATFORM")
        os.environ["MUJOCO_GL"] = chosen if chosen in ("egl", "osmesa") else found
