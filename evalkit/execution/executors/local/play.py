"""Plays a plan on this machine: in this process, or in workers that claim episodes as they go."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_int64
from functools import partial
from multiprocessing.connection import Connection, wait
from time import monotonic
from types import SimpleNamespace
from typing import Any

import numpy as np

from evalkit._util.errors import RunError
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.parallelism import Parallelism, choose_parallelism
from evalkit.execution.trial import Trial
from evalkit.execution.ways import Diagnosis
from evalkit.execution.worker_task import Message, WorkerStats, WorkerTask
from evalkit.execution.workers import Worker, cpu_count, process_context
from evalkit.rollout.plan import Plan
from evalkit.tensors.global_rng import seed_generators

_POLL_S = 0.1
_PATIENCE_S = 5.0


class Heartbeat:
    """What a worker is doing, in memory that its parent can read even while the worker hangs or after it has died."""

    def __init__(self, context: Any) -> None:
        # Whether it is inside the environment, the seed of the last episode that it touched, and a count of calls.
        self._state = context.RawArray(c_int64, [0, -1, 0])
        self._calls_seen, self._seen_at = 0, monotonic()

    def beat(self, seed: int | None) -> None:
        state = self._state
        state[0] = seed is not None
        if seed is not None:
            state[1] = seed
            state[2] += 1

    def stuck_s(self) -> float:
        """How long the current call of the environment has lasted, at least."""
        inside, _, calls = self._state
        if not inside or calls != self._calls_seen:
            self._calls_seen, self._seen_at = calls, monotonic()
        return monotonic() - self._seen_at

    def episode(self, plan: Plan) -> str:
        """The episode that the worker touched last."""
        return "its first episodes" if self._state[1] < 0 else plan.name_episode(self._state[1])

    def death(self, plan: Plan, cause: str) -> tuple[str, str]:
        hint = "It may have run out of memory, or the environment crashed. A lower num_envs needs less memory."
        return f"a worker {cause} while playing {self.episode(plan)}", hint


def play(
    run: LoadedRun, observers: Sequence[Callable[..., Any]], plan: Plan, receive: Callable[[Message], None]
) -> Parallelism:
    parallelism = choose_parallelism(run, len(plan), bool(observers))
    tasks = [WorkerTask(run, parallelism.slots, observers)] * parallelism.workers
    context = process_context(run.device.type)
    is_apart = run.spec.leaves_traces and context.get_start_method() == "fork"
    # A call that hangs can only be ended from another process.
    if parallelism.workers == 1 and run.spec.settings.timeout_s is None and not is_apart:
        tasks[0].play(partial(_claim, plan, SimpleNamespace(value=0)), receive)
        return parallelism
    claimed = context.Value(c_int64, 0)
    with ExitStack() as stack:
        workers = {}
        for task in tasks:
            heartbeat = Heartbeat(context)
            worker = Worker(context, partial(_play_task, task, plan), claimed, heartbeat)
            stack.callback(worker.stop)
            workers[worker.connection] = (worker, heartbeat)
        _supervise(workers, plan, run.spec.settings.timeout_s, receive)
    return parallelism


def try_out(run: LoadedRun, plan: Plan) -> tuple[Diagnosis, bool]:
    """What a ``Trial`` gives. Where it may, it has a process of its own, and leaves no trace in this one."""
    settings, context = run.spec.settings, process_context(run.device.type)
    seeds = [*plan.env_seed.tolist(), *(int(plan.env_seed.max()) + np.arange(1, 3)).tolist()][: max(3, len(plan))]
    trial = Trial(run, seeds, len(plan), cpu_count() if settings.workers == "auto" else settings.workers)
    if settings.timeout_s is None and (settings.workers == 1 or context.get_start_method() != "fork"):
        return trial(lambda seed: None, lambda seconds: None)
    heartbeat, patience = Heartbeat(context), settings.timeout_s or math.inf
    worker = Worker(context, partial(_try_out, trial), heartbeat)
    try:
        while worker.connection.poll(_POLL_S) or heartbeat.stuck_s() <= patience:
            if worker.connection.poll():
                message = worker.receive(lambda cause: (cause, ""))
                if isinstance(message, tuple):
                    return message
                patience = min(patience, _PATIENCE_S + 10 * message)  # a second instance may wait for the first
    except RunError:
        pass
    finally:
        worker.stop()
    return "failed", False


def _try_out(trial: Trial, connection: Connection, heartbeat: Heartbeat) -> None:
    connection.send(trial(heartbeat.beat, connection.send))


def _claim(plan: Plan, claimed: Any, count: int) -> Plan:
    start = claimed.value
    claimed.value = min(start + count, len(plan))
    return plan.select(slice(start, claimed.value))


def _play_task(task: WorkerTask, plan: Plan, connection: Connection, claimed: Any, heartbeat: Heartbeat) -> None:
    def claim(count: int) -> Plan:
        with claimed.get_lock():
            mine = _claim(plan, claimed, count)
        if len(mine):
            heartbeat.beat(int(mine.env_seed[0]))
            heartbeat.beat(None)
        return mine

    seed_generators()  # forked workers would otherwise hand an unseeded environment the same numbers
    task.play(claim, connection.send, heartbeat.beat)


def _supervise(
    workers: dict[Any, tuple[Worker, Heartbeat]],
    plan: Plan,
    timeout_s: float | None,
    receive: Callable[[Message], None],
) -> None:
    while workers:
        for connection in wait(list(workers), _POLL_S):
            worker, heartbeat = workers[connection]
            message = worker.receive(partial(heartbeat.death, plan))
            receive(message)
            if isinstance(message, WorkerStats):
                del workers[connection]
        for _, heartbeat in workers.values():
            if timeout_s is not None and heartbeat.stuck_s() > timeout_s:
                raise RunError(
                    f"{heartbeat.episode(plan)}: the environment did not answer within timeout_s={timeout_s:g}",
                    "If a step or reset may really take that long, raise timeout_s.",
                    code="timeout",
                )
