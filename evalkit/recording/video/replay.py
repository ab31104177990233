"""Replays episodes into videos, in a process of their own."""

import multiprocessing
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import InputError, RunError, describe_exception
from evalkit.core.episodes import Episodes
from evalkit.envs.backend import Camera
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.workers import Worker, process_context
from evalkit.recording.video.encoder import video_writer
from evalkit.rollout.isolation import isolated
from evalkit.rollout.loop import run_loop
from evalkit.rollout.plan import Plan
from evalkit.rollout.schedules import EpisodeList, all_at_once
from evalkit.rollout.slots import Slots


class Replayer:
    """Has drawn a first frame by the time it is made, so that whatever is missing shows before any episode.

    Raises:
        InputError: The environment cannot be drawn here.
    """

    def __init__(self, run: LoadedRun) -> None:
        context = process_context(run.device.type)
        if "OpenGL.GL" in sys.modules:  # a renderer's threads don't survive a fork
            context = multiprocessing.get_context("spawn")
        name = "the process that draws the videos"
        hint = 'Check that the environment renders. A script needs its work under if __name__ == "__main__".'
        self._worker = Worker(context, partial(_serve, run), name=name, hint=hint, may_refuse=True)
        try:
            self._worker.receive()
        except BaseException:
            self.close()
            raise

    def film(self, episode: Plan, path: Path) -> Episodes:
        """Play one episode into the mp4 or gif at ``path``, written atomically, and give the replay's own record."""
        try:
            path.parent.mkdir(exist_ok=True)
            # A folder, because an encoder that outlives an interrupted replay could make a scratch file anew.
            with TemporaryDirectory(prefix=".", dir=path.parent, ignore_cleanup_errors=True) as folder:
                scratch = Path(folder, path.name).absolute()
                self._worker.send((episode, scratch))
                replayed = self._worker.receive()
                scratch.replace(path)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}", "Make room, then run it again.") from error
        return replayed

    def close(self) -> None:
        self._worker.close()


class _Filmed(EpisodeList):
    """Plays one episode. The loop refills before each step and once after the last, so every state gets its frame."""

    def __init__(self, episode: Plan, shoot: Callable[[], object]) -> None:
        self.played: list[Episodes] = []
        super().__init__(all_at_once(episode), self.played.append)
        self._shoot = shoot

    def refill(self, slots: Slots) -> None:
        super().refill(slots)
        self._shoot()


def _serve(run: LoadedRun, connection: Connection) -> None:
    with isolated(run.device.type):
        backend = run.backend
        if backend.camera is None:
            raise InputError(f"the backend {backend.name} cannot draw {backend.info['id']}", "Leave record.video out.")
        with heartbeat.inside(heartbeat.Call.LOADING):
            camera = backend.camera()
            shape = camera.frame().shape
        slots = Slots(camera.env, run.policy, backend.info["max_steps"])
        connection.send(None)
        while True:
            connection.send(_film(camera, shape, slots, *connection.recv()))


def _film(camera: Camera, shape: tuple[int, ...], slots: Slots, episode: Plan, path: Path) -> Episodes:
    def frame() -> np.ndarray:
        try:
            with heartbeat.inside(heartbeat.Call.LOADING):  # drawing in software takes longer than a step
                return camera.frame()
        except Exception as error:
            name = episode.name_episode(int(episode.env_seed[0]))
            raise RunError(f"cannot draw {name}: {describe_exception(error)}") from error

    with video_writer(path, shape, camera.fps) as add:
        schedule = _Filmed(episode, lambda: [add(each) for each in (*camera.passed(), frame())])
        run_loop(slots, schedule)
    return schedule.played[0]
