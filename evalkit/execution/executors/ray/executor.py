"""The executor that joins or starts Ray, and leaves it as it was found."""

import math
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from evalkit._util.errors import InputError, describe_exception
from evalkit._util.imports import import_extra
from evalkit.execution.executor import Executor, Play
from evalkit.settings.executor import ExecutorSettings
from evalkit.settings.run import MAX_WORKERS, RunSettings

# Each job that is under way on a cluster keeps its policy and a few files open here.
_MOST_JOBS = 128
_POLL_S = 0.2
_CONNECT_S = 10.0


class RayExecutor(Executor):
    """Episodes are played on the cluster. Each job has a thread here, which mostly waits."""

    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__()
        self.settings = settings
        self._turn = threading.Lock()
        self._holder: threading.Thread | None = None
        self._stopping = False

    @cached_property
    def ray(self) -> Any:
        """The ``ray`` module, connected. A connection that the caller has already made is used, and left open."""
        ray = import_extra("ray", "ray", "executor=ray")
        if not ray.is_initialized():
            self.callback(ray.shutdown)
            _connect(ray, self.settings.address)
        return ray

    def own_device(self, name: str) -> str:
        return "cpu"

    def prepare(self, run: Any, device: str, observers: Sequence[Callable[..., Any]]) -> Play:
        from evalkit.execution.executors.ray.play import RemotePlay

        return RemotePlay(self, run, device, observers).play

    def map(
        self, work: Callable[..., Any], items: Sequence[Any], like: RunSettings, receive: Callable[..., None]
    ) -> None:
        capacity = self.capacity(self.require_device(like.device.name))
        tasks = capacity if like.workers == "auto" else like.workers
        # Twice as many as can run, so that a task is waiting whenever one ends.
        threads = min(2 * tasks if like.workers == "auto" else tasks, _MOST_JOBS, len(items))

        def in_turn(item: Any) -> tuple[Any, Any]:
            # Loading a policy and seeding touch state that the whole process shares.
            self._take_turn()
            try:
                if self._stopping:
                    raise KeyboardInterrupt
                return item, work(item, min(-(-tasks // threads), MAX_WORKERS))
            finally:
                self._holder = None
                self._turn.release()

        with ThreadPoolExecutor(threads) as pool:
            try:
                for future in as_completed([pool.submit(in_turn, item) for item in items]):
                    receive(*future.result())
            except BaseException:
                self._stopping = True  # every thread that waits for a task or a turn is interrupted
                raise

    def require_device(self, name: str) -> str:
        """The device that tasks use for ``device=name``. Raises InputError if the cluster has none such."""
        if name.startswith("cuda:"):
            raise InputError(f"device {name} names a GPU, but Ray assigns them", retry_with=["device=cuda"])
        if name == "auto":
            name = "cuda" if self.capacity("cuda") else "cpu"
        if not self.capacity(name):
            hint = "Wait until its worker nodes have joined; `ray status` lists them."
            if name == "cuda":
                raise InputError("the Ray cluster has no GPU", f"{hint} Or try:", ["device=cpu"])
            raise InputError("the Ray cluster has no CPU to run tasks on", hint)
        return name

    def capacity(self, device: str) -> int:
        """How many tasks the cluster can run at once just now."""
        resources = self.ray.cluster_resources()
        on_gpus = resources.get("GPU", 0) * int(1 / self.settings.gpus) if device == "cuda" else math.inf
        return int(min(resources.get("CPU", 0), on_gpus))

    def first_finished(self, tasks: list[Any]) -> Any:
        """Wait for one of the tasks, and meanwhile let another thread have its turn."""
        has_turn = self._holder is threading.current_thread()
        if has_turn:
            self._turn.release()
        try:
            while not self._stopping:
                if finished := self.ray.wait(tasks, timeout=_POLL_S)[0]:
                    return finished[0]
            raise KeyboardInterrupt
        finally:
            if has_turn:
                self._take_turn()

    def _take_turn(self) -> None:
        self._turn.acquire()
        self._holder = threading.current_thread()


def _connect(ray: Any, address: str | None) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address is None:
            with _kept_to_this_machine():
                ray.init("local", include_dashboard=False, configure_logging=False)
        else:
            _require_listening(address)
            ray.init(address, configure_logging=False)
    except (OSError, ValueError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        raise InputError(
            f"cannot {f'join the Ray cluster at {address}' if address else 'start Ray'}: {describe_exception(error)}",
            "executor.address is the host:port that `ray start --head` printed. Without it, a local cluster starts.",
        ) from error
    finally:
        if on_sigterm is not None and signal.getsignal(signal.SIGTERM) != on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)


def _require_listening(address: str) -> None:
    """Ray itself keeps trying a dead address for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto":
        if not host or not port.isdecimal() or int(port) >= 2**16:
            raise ValueError("it is neither host:port nor auto")
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()


@contextmanager
def _kept_to_this_machine() -> Iterator[None]:
    """A head that starts within this block listens on loopback alone, and contacts nobody.

    ``ray.init`` has an argument for neither. It swaps a loopback address for the machine's public one unless its
    clusters are switched off, and even without a dashboard it starts the process that asks cloud metadata servers
    where it runs.
    """
    from unittest.mock import patch

    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Ray would lower its workers' priority so far that any other busy process starves them.
    variables["RAY_worker_niceness"] = os.environ.get("RAY_worker_niceness", "0")  # noqa: SIM112
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
