"""Plays a plan on a Ray cluster, a chunk to a task."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError, RunError
from evalkit.execution.executors.ray.bundle import pack
from evalkit.execution.executors.ray.chunks import messages_of, play_chunk
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.parallelism import Parallelism, auto_slots, device_slots, fixed_slots
from evalkit.execution.worker_task import Message, WorkerStats
from evalkit.results.result import Provenance
from evalkit.rollout.plan import Plan

# A chunk fills a task's slots at most this often. More would idle fewer slots, but lose more when a node dies.
_MOST_FILLS = 4
RETRIES = 3


class RemotePlay:
    """Plays a run that has been loaded here, on the CPU, with the ``device`` of a ``RayExecutor``'s cluster."""

    def __init__(self, cluster: Any, run: LoadedRun, device: str, observers: Sequence[Callable[..., Any]]) -> None:
        if run.backend.traits.one_instance:
            raise InputError("one live environment cannot be spread over Ray", "Pass a function that makes it.")
        self._cluster, self._run = cluster, run
        settings = run.spec.settings
        self._device = cluster.require_device(device)
        on_gpu = run.backend.traits.runs_on_device and self._device == "cuda" and not observers
        self._slots = device_slots(run.policy) if on_gpu else auto_slots(run, bool(observers))
        if settings.num_envs != "auto":
            self._slots = settings.num_envs
        self._slots = fixed_slots(run) or self._slots
        there = replace(settings, device=replace(settings.device, name=self._device), workers=1, num_envs=self._slots)
        bundle = cluster.ray.put(pack((replace(run, spec=replace(run.spec, settings=there)), list(observers))))
        # By default Ray gives each GPU task a new process, which would import torch anew.
        task = cluster.ray.remote(num_cpus=1, max_retries=RETRIES, max_calls=0)(play_chunk)
        self._submit = partial(task.options(num_gpus=cluster.settings.gpus * (self._device == "cuda")).remote, bundle)

    def play(self, plan: Plan, receive: Callable[[Message], None]) -> Parallelism:
        cluster, errors = self._cluster, self._cluster.ray.exceptions
        running: dict[Any, Plan] = {}
        losses: Counter[int] = Counter()
        start = most = 0
        try:
            while start < len(plan) or running:
                tasks = self._tasks_at_once()
                while start < len(plan) and len(running) < tasks:
                    chunk = plan.select(slice(start, start + self._chunk_size(len(plan), len(plan) - start, tasks)))
                    running[self._submit(chunk)] = chunk
                    start += len(chunk)
                most = max(most, len(running))
                chunk = running.pop(task := cluster.first_finished(list(running)))
                try:
                    self._deliver(task, receive)
                except errors.ObjectLostError as error:  # its node died after it had finished, so Ray won't retry
                    losses[chunk.index[0]] += 1
                    if losses[chunk.index[0]] > RETRIES:
                        raise _failure(chunk, error) from error
                    running[self._submit(chunk)] = chunk
                except errors.RayError as error:
                    raise _failure(chunk, error) from error
        finally:
            for task in running:
                # Interrupting the worker could leave it with half an import, for the next task to trip over.
                cluster.ray.cancel(task, force=True)
        return Parallelism(most, min(self._slots, -(-len(plan) // most)))

    def _tasks_at_once(self) -> int:
        """Asked again and again, as nodes come and go. With none left, one task waits for the next to join."""
        workers = self._run.spec.settings.workers
        return max(1, self._cluster.capacity(self._device)) if workers == "auto" else workers

    def _chunk_size(self, planned: int, left: int, tasks: int) -> int:
        """Chunks shrink towards the end, so that the tasks finish together."""
        if self._run.spec.settings.env.instances == "alone" and self._run.spec.settings.workers == 1:
            return left  # each chunk has an instance of its own
        # Classic control costs nearly the same for one slot as for all, so a small plan is not worth splitting.
        if self._run.backend.info["seeding"] == "batch":  # a chunk plays whole waves
            return self._slots * min(-(-left // (tasks * self._slots)), _MOST_FILLS)
        least = self._slots if self._run.backend.traits.flat_cost else min(-(-self._slots // 2), -(-planned // tasks))
        return max(least, min(-(-left // tasks), _MOST_FILLS * self._slots))

    def _deliver(self, task: Any, receive: Callable[[Message], None]) -> None:
        played = self._cluster.ray.get(task)
        if played.provenance is not None:
            _require_alike(self._run.provenance, played.provenance)
        for message in messages_of(played):
            if isinstance(message, WorkerStats):
                # A package that is installed on the nodes may lie elsewhere here, where a repeat looks for it.
                message = message._replace(modules={k: v for k, v in message.modules.items() if Path(k).is_file()})
            receive(message)
        if played.error:
            raise played.error


def _require_alike(ours: Provenance, theirs: Provenance) -> None:
    """The result states this machine's versions and files, so those must be what a node played with."""

    def facts(provenance: Provenance) -> dict[str, Any]:
        # A driver without a GPU may well have torch's "+cpu" build.
        releases = {package: version.partition("+")[0] for package, version in provenance["versions"].items()}
        policy = provenance["policy"]
        named = {name: sha for files in provenance["sources"].values() for name, sha in files.items()}
        return releases | named | {"checkpoint": policy["sha256"], "side files": sorted(policy["side_files"].values())}

    here, there = facts(ours), facts(theirs)
    for name in here:
        if there.get(name, here[name]) != here[name]:
            raise RunError(
                f"a Ray node has {name} {there[name]}, and this machine has {here[name]}",
                "Install the same versions on every node, and leave the files as they are during a run.",
            )


def _failure(chunk: Plan, error: Exception) -> RunError:
    return RunError(
        f"Ray could not play the {len(chunk):,} episodes from {chunk.name_episode(int(chunk.env_seed[0]))}: {error}",
        "Every node needs evalkit and the environment's packages. If workers die, a lower num_envs needs less memory.",
    )
