"""Runs a sweep's jobs side by side on this machine. A job that fails, even by killing its process, fails alone."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from evalkit.errors import EvalkitError, describe_exception
from evalkit.evaluators.study import Job
from evalkit.jobs.job import run_job
from evalkit.results.sweep import Row, empty_row, result_row
from evalkit.rollout.processes import Worker, cpu_count, process_context
from evalkit.rollout.recipe import Recipe

# Spawning a worker costs as much as dozens of small jobs, so workers=auto does it only for this many each.
_JOBS_WORTH_A_SPAWN = 100


def row_of(job: Job) -> Row:
    """Run a job whose ``out`` is set."""
    try:
        return result_row(_folder(job), job.swept, run_job(Recipe(job.settings), refresh=job.refresh))
    except EvalkitError as error:
        return failed_row(job, str(error))
    except (Exception, SystemExit) as error:
        return failed_row(job, f"{describe_exception(error)}\n{traceback.format_exc()}")


def failed_row(job: Job, error: str) -> Row:
    """The row of a job that gave no result."""
    row = empty_row(_folder(job), job.swept, "failed", error)
    return row | {"env_id": job.settings.env.id, "policy_path": job.settings.policy.path}


def run_jobs(jobs: Sequence[Job], receive: Callable[[Row], None]) -> None:
    """Run the jobs, handing over each row as it comes."""
    settings = jobs[0].settings
    context = process_context(settings.device.name)
    workers = settings.workers
    if workers == "auto":
        workers = cpu_count() if settings.device.name == "cpu" else 1
        if context.get_start_method() == "spawn":
            workers = min(workers, len(jobs) // _JOBS_WORTH_A_SPAWN)
    if min(workers, len(jobs)) <= 1:
        for job in jobs:
            receive(row_of(job))
        return
    spare = max(1, workers // len(jobs))
    waiting = (replace(job, settings=replace(job.settings, workers=spare)) for job in jobs)
    _run_in_workers(waiting, partial(Worker, context, _serve_jobs), min(workers, len(jobs)), receive)


def _run_in_workers(
    waiting: Iterator[Job], start: Callable[[], Worker], count: int, receive: Callable[[Row], None]
) -> None:
    busy: dict[Any, tuple[Worker, Job]] = {}

    def assign(worker: Worker | None) -> None:
        if job := next(waiting, None):
            worker = worker or start()
            busy[worker.connection] = (worker, job)
            worker.connection.send(job)
        elif worker:
            worker.stop()

    try:
        for _ in range(count):
            assign(None)
        while busy:
            for connection in wait(list(busy)):
                worker, job = busy[connection]
                try:
                    row, alive = worker.connection.recv(), True
                except (EOFError, OSError):
                    row, alive = failed_row(job, f"its worker {worker.cause_of_death()}"), False
                    worker.stop()
                del busy[connection]
                assign(worker if alive else None)
                receive(row)
    finally:
        for worker, _ in busy.values():
            worker.stop()


def _serve_jobs(connection: Connection) -> None:
    while True:
        connection.send(row_of(connection.recv()))


def _folder(job: Job) -> str:
    return Path(str(job.settings.out)).name
