"""The executor that works on this machine."""

from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from evalkit._util.errors import RunError
from evalkit._util.processes import cpu_count
from evalkit.execution.executor import Executor, Play
from evalkit.execution.workers import Worker, process_context, ready, stop
from evalkit.settings.run import RunSettings

# Spawning a worker costs as much as dozens of small jobs, so workers=auto does it only for this many each.
_JOBS_WORTH_A_SPAWN = 100


class LocalExecutor(Executor):
    def own_device(self, name: str) -> str:
        return name

    def require_device(self, name: str) -> object:
        from evalkit.rollout.devices import find_device

        return find_device(name)

    def prepare(self, run: Any, device: str, observers: Sequence[Callable[..., Any]]) -> Play:
        from evalkit.execution.executors.local.play import play

        return partial(play, run, observers)

    def map(
        self, work: Callable[..., Any], items: Sequence[Any], like: RunSettings, receive: Callable[..., None]
    ) -> None:
        context, workers = process_context(like.device.name), like.workers
        forks = context.get_start_method() == "fork"
        if workers == "auto":
            workers = cpu_count() if like.device.name == "cpu" else 1
            workers = workers if forks else min(workers, len(items) // _JOBS_WORTH_A_SPAWN)
        # Where it costs nothing, even a lone job gets a process of its own, so that its crash is only a row.
        if min(workers, len(items)) <= 1 and not (forks and (like.workers == "auto" or like.timeout_s)):
            for item in items:
                receive(item, work(item, like.workers))
            return
        each = like.workers if len(items) == 1 else max(1, workers // len(items))
        start = partial(Worker, context, partial(_serve, work, items, each), name="its worker", hint="")
        _map_in_workers(items, start, min(workers, len(items)), receive)


def _map_in_workers(
    items: Sequence[Any], start: Callable[[], Worker], count: int, receive: Callable[..., None]
) -> None:
    waiting, busy, started = iter(range(len(items))), dict[Worker, int](), set[Worker]()

    def assign(worker: Worker | None) -> None:
        if (position := next(waiting, None)) is not None:
            started.add(worker := worker or start())
            busy[worker] = position
            worker.send(position)
        elif worker:
            worker.close()

    try:
        for _ in range(count):
            assign(None)
        while busy:
            for worker in ready(busy):
                position = busy.pop(worker)
                try:
                    outcome = worker.receive()
                except RunError as error:
                    outcome = error
                    worker.close()
                    started.remove(worker)
                assign(worker if worker in started else None)
                receive(items[position], outcome)
    finally:
        stop(started)


def _serve(work: Callable[..., Any], items: Sequence[Any], workers: int | str, connection: Connection) -> None:
    while True:
        connection.send(work(items[connection.recv()], workers))
