"""Runs a sweep's jobs side by side. A job that fails, even by killing its process, fails alone."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from evalkit.errors import EvalkitError, describe_exception
from evalkit.jobs.evaluator import Job
from evalkit.jobs.job import run_job
from evalkit.results.sweep import Row, empty_row, result_row
from evalkit.rollout.cluster import Cluster
from evalkit.rollout.processes import Worker, cpu_count, process_context
from evalkit.rollout.recipe import Recipe
from evalkit.settings.run import MAX_WORKERS

# Spawning a worker costs as much as dozens of small jobs, so workers=auto does it only for this many each.
_JOBS_WORTH_A_SPAWN = 100
# Each job that is under way on a cluster keeps its policy and a few files open here.
_MOST_REMOTE_JOBS = 128


def row_of(job: Job, cluster: Cluster | None = None) -> Row:
    """Run a job whose ``out`` is set."""
    try:
        result = run_job(Recipe(job.settings), refresh=job.refresh, cluster=cluster)
        return result_row(_folder(job), job.swept, result)
    except EvalkitError as error:
        return failed_row(job, f"{error.message}\n{error.hint}".strip()) | {"retry_with": list(error.retry_with)}
    except (Exception, SystemExit) as error:
        return failed_row(job, f"{describe_exception(error)}\n{traceback.format_exc()}")


def failed_row(job: Job, error: str) -> Row:
    """The row of a job that gave no result."""
    row = empty_row(_folder(job), job.swept, "failed", error)
    return row | {"env_id": job.settings.env.id, "policy_path": job.settings.policy.path}


def run_jobs(jobs: Sequence[Job], receive: Callable[[Row], None]) -> None:
    """Run jobs that agree on ``device`` and ``workers`` on this machine, handing over each row as it comes."""
    settings = jobs[0].settings
    context = process_context(settings.device.name)
    workers = settings.workers
    if workers == "auto":
        workers = cpu_count() if settings.device.name == "cpu" else 1
        if context.get_start_method() == "spawn":
            workers = min(workers, len(jobs) // _JOBS_WORTH_A_SPAWN)
    # Where it costs nothing, even a lone job gets a process of its own, so that its crash is only a row.
    shielded = settings.workers == "auto" and context.get_start_method() == "fork"
    if min(workers, len(jobs)) <= 1 and not shielded:
        for job in jobs:
            receive(row_of(job))
        return
    waiting = iter(jobs) if len(jobs) == 1 else _with_workers(jobs, max(1, workers // len(jobs)))
    _run_in_workers(waiting, partial(Worker, context, _serve_jobs), min(workers, len(jobs)), receive)


def run_jobs_on(cluster: Cluster, jobs: Sequence[Job], receive: Callable[[Row], None]) -> None:
    """As ``run_jobs``, with the episodes played on Ray. Each job has a thread here, which mostly waits."""
    settings = jobs[0].settings
    capacity = cluster.capacity(cluster.task_device(settings.device.name))
    tasks = capacity if settings.workers == "auto" else settings.workers
    # Twice as many as can run, so that a task is waiting whenever one ends.
    threads = min(2 * tasks if settings.workers == "auto" else tasks, _MOST_REMOTE_JOBS, len(jobs))

    def run(job: Job) -> Row:
        with cluster.turn():
            return row_of(job, cluster)

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in as_completed([pool.submit(run, job) for job in _with_workers(jobs, -(-tasks // threads))]):
                receive(future.result())
        except BaseException:
            cluster.interrupt()
            raise


def _with_workers(jobs: Sequence[Job], workers: int) -> Iterator[Job]:
    return (replace(job, settings=replace(job.settings, workers=min(workers, MAX_WORKERS))) for job in jobs)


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
