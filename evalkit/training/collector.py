"""Gathers batches, in this process or in workers that each keep some of the streams."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from evalkit.core import counter_rng
from evalkit.envs.opening import open_env
from evalkit.execution.workers import Worker, process_context, stop
from evalkit.policies.network.policy import NetworkPolicy
from evalkit.rollout.isolation import isolated
from evalkit.settings.train import TrainSettings
from evalkit.training.batch import Batch, Bound, gather

Collect = Callable[[NetworkPolicy, int], Batch | None]
"""Gives the batch with that number, as played by a prepared policy. None is an empty batch."""


@contextmanager
def collecting(settings: TrainSettings, source: Any = None) -> Iterator[Collect]:
    """Keep the environments open, and any workers alive. ``source`` is as for ``open_env``."""
    count = settings.train.streams
    shares = np.array_split(np.arange(count), min(settings.workers, count))
    if len(shares) == 1:
        with _own_streams(settings, source, shares[0]) as collect:
            yield collect
        return
    context = process_context(settings.device.name)
    workers = []
    try:
        for share in shares:
            workers.append(Worker(context, partial(_serve, settings, source, share)))
        yield partial(_collect_from, workers)
    finally:
        stop(workers)


@contextmanager
def _own_streams(settings: TrainSettings, source: Any, share: np.ndarray) -> Iterator[Collect]:
    backend = open_env(settings.env, source)
    env = backend.batch(len(share))

    def collect(policy: NetworkPolicy, number: int) -> Batch | None:
        keys = counter_rng.stream_keys("training stream", settings.seed, number, share)
        return gather(env, policy, backend.info["max_steps"], Bound.of_stream(settings.train), keys)

    try:
        yield collect
    finally:
        env.close()


def _serve(settings: TrainSettings, source: Any, share: np.ndarray, connection: Connection) -> None:
    with isolated(), _own_streams(settings, source, share) as collect:
        while True:
            connection.send(collect(*connection.recv()))


def _collect_from(workers: list[Worker], policy: NetworkPolicy, number: int) -> Batch | None:
    for worker in workers:
        worker.send((policy, number))
    parts = [worker.receive() for worker in workers]
    return None if parts[0] is None else Batch.concatenate(parts)
