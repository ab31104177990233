"""Plays a plan on this machine: in this process, or in workers that claim episodes as they go."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from ctypes import c_int64
from functools import partial
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np

from evalkit._util import heartbeat
from evalkit._util.errors import RunError
from evalkit._util.processes import cpu_count
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.parallelism import Parallelism, choose_parallelism
from evalkit.execution.trial import Trial
from evalkit.execution.ways import Diagnosis
from evalkit.execution.worker_task import Message, WorkerStats, WorkerTask
from evalkit.execution.workers import Worker, process_context, ready, stop
from evalkit.rollout.plan import Plan
from evalkit.tensors.global_rng import seed_generators

_PATIENCE_S = 5.0
_DEATH_HINT = "It may have run out of memory, or the environment crashed. A lower num_envs needs less memory."


def play(
    run: LoadedRun, observers: Sequence[Callable[..., Any]], plan: Plan, receive: Callable[[Message], None]
) -> Parallelism:
    parallelism = choose_parallelism(run, len(plan), bool(observers))
    tasks = [WorkerTask(run, parallelism.slots, observers)] * parallelism.workers
    context = process_context(run.device.type, run.backend.traits.survives_a_fork)
    is_apart = run.spec.apart and context.get_start_method() == "fork"
    # A call that hangs can only be ended from another process.
    if parallelism.workers == 1 and run.spec.settings.timeout_s is None and not is_apart:
        tasks[0].play(partial(_claim, plan, SimpleNamespace(value=0)), receive)
        return parallelism
    claimed = context.Value(c_int64, 0)
    workers: list[Worker] = []
    try:
        with heartbeat.limited(run.spec.settings.timeout_s):
            for task in tasks:
                workers.append(Worker(context, partial(_play_task, task, plan), claimed, hint=_DEATH_HINT))
        playing = list(workers)
        while playing:
            for worker in ready(playing):
                receive(message := worker.receive(plan.name_episode))
                if isinstance(message, WorkerStats):
                    playing.remove(worker)
    finally:
        stop(workers)
    return parallelism


def try_out(run: LoadedRun, plan: Plan) -> tuple[Diagnosis, bool]:
    """What a ``Trial`` gives. Where it may, it has a process of its own, and leaves no trace in this one."""
    settings, traits = run.spec.settings, run.backend.traits
    context = process_context(run.device.type, traits.survives_a_fork)
    seeds = [*plan.env_seed.tolist(), *(int(plan.env_seed.max()) + np.arange(1, 3)).tolist()][: max(3, len(plan))]
    trial = Trial(run, seeds, len(plan), cpu_count() if settings.workers == "auto" else settings.workers)
    stays_here = settings.workers == 1 or traits.has_own_parallelism or context.get_start_method() != "fork"
    if settings.timeout_s is None and stays_here:
        return trial(lambda seconds: None)
    patience = math.inf
    with suppress(RunError), closing(Worker(context, partial(_try_out, trial))) as worker:
        while worker.heartbeat.stuck_s() <= patience:
            if ready([worker]):
                if isinstance(message := worker.receive(), tuple):
                    return message
                patience = _PATIENCE_S + 10 * message  # a second instance may wait for the first
    return "failed", False


def _try_out(trial: Trial, connection: Connection) -> None:
    connection.send(trial(connection.send))


def _claim(plan: Plan, claimed: Any, count: int) -> Plan:
    start = claimed.value
    claimed.value = min(start + count, len(plan))
    return plan.select(slice(start, claimed.value))


def _play_task(task: WorkerTask, plan: Plan, connection: Connection, claimed: Any) -> None:
    def claim(count: int) -> Plan:
        with claimed.get_lock():
            mine = _claim(plan, claimed, count)
        if len(mine):
            heartbeat.beat(int(mine.env_seed[0]))
            heartbeat.beat(None)
        return mine

    seed_generators()  # forked workers would otherwise hand an unseeded environment the same numbers
    task.play(claim, connection.send)
