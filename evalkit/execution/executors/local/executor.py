"""The executor that works on this machine."""

from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from evalkit._util.errors import RunError
from evalkit.execution.executor import Executor, Play
from evalkit.execution.workers import Worker, cpu_count, process_context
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
        if min(workers, len(items)) <= 1 and not (like.workers == "auto" and forks):
            for item in items:
                receive(item, work(item, like.workers))
            return
        each = like.workers if len(items) == 1 else max(1, workers // len(items))
        start = partial(Worker, context, partial(_serve, work, items, each))
        _map_in_workers(items, start, min(workers, len(items)), receive)


def _map_in_workers(
    items: Sequence[Any], start: Callable[[], Worker], count: int, receive: Callable[..., None]
) -> None:
    waiting, busy = iter(range(len(items))), dict[Any, tuple[Worker, int]]()

    def assign(worker: Worker | None) -> None:
        if (position := next(waiting, None)) is not None:
            worker = worker or start()
            busy[worker.connection] = (worker, position)
            worker.send(position)
        elif worker:
            worker.stop()

    try:
        for _ in range(count):
            assign(None)
        while busy:
            for connection in wait(list(busy)):
                worker, position = busy[connection]
                try:
                    outcome, alive = worker.receive(lambda cause: (f"its worker {cause}", "")), True
                except RunError as error:
                    outcome, alive = error, False
                    worker.stop()
                del busy[connection]
                assign(worker if alive else None)
                receive(items[position], outcome)
    finally:
        for worker, _ in busy.values():
            worker.stop()


def _serve(work: Callable[..., Any], items: Sequence[Any], workers: int | str, connection: Connection) -> None:
    while True:
        connection.send(work(items[connection.recv()], workers))
