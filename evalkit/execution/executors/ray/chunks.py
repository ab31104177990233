"""The Ray task: plays one chunk of a plan on whichever node Ray chose.

A chunk counts only once all of it has arrived, so when Ray retries one, nothing is seen twice.
"""

import gc
import pickle
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, NamedTuple

from evalkit._util.errors import EvalkitError, RunError
from evalkit.execution.executors.ray.bundle import RayBundle, as_sent, unpacked
from evalkit.results.result import Provenance
from evalkit.rollout.plan import Plan

if TYPE_CHECKING:
    from evalkit.execution.worker_task import Message

_PIECE_BYTES = 4 * 2**20


class ChunkOutcome(NamedTuple):
    """What a task gives back.

    Attributes:
        pieces, tail: Its messages, pickled one after another. All but the tail wait in Ray's object store, which
            spills to disk, so a recording needs no more memory than a piece.
        provenance: As the node found it; None if the run could not be loaded there.
        error: Why it stopped early. The messages then hold the episodes that had finished.
    """

    pieces: list[Any]
    tail: bytes
    provenance: Provenance | None
    error: RunError | None


def play_chunk(bundle: RayBundle, chunk: Plan) -> ChunkOutcome:
    """Play ``chunk`` with the run and the observers in ``bundle``."""
    _import_torch()
    import ray

    from evalkit.execution.executors.local.play import play
    from evalkit.execution.worker_task import WorkerStats

    pieces, tail, provenance, failure = [], bytearray(), None, None

    def keep(message: "Message") -> None:
        if isinstance(message, WorkerStats):
            message = message._replace(modules={as_sent(path): sha for path, sha in message.modules.items()})
        tail.extend(pickle.dumps(message))
        if len(tail) > _PIECE_BYTES:
            pieces.append(ray.put(bytes(tail)))
            tail.clear()

    with unpacked(bundle):
        try:
            _, (run, observers) = _opened(bundle.pickled, hash(frozenset(bundle.files.items())))
            provenance = run.provenance
            play(run, observers, chunk, keep)
        except EvalkitError as error:
            where = "" if provenance else "on a Ray node: "
            advice = "Install there what is installed here; executor.files=[...] sends further files."
            failure = RunError(where + as_sent(error.message), as_sent(error.hint) if provenance else advice)
    return ChunkOutcome(pieces, bytes(tail), provenance, failure)


def messages_of(played: ChunkOutcome) -> Iterator["Message"]:
    """A chunk's messages. If a piece was lost with its node, Ray's error comes before the first of them."""
    import ray

    with TemporaryFile() as spool:
        while played.pieces:
            spool.write(ray.get(played.pieces.pop(0)))
        spool.write(played.tail)
        end = spool.tell()
        spool.seek(0)
        while spool.tell() < end:
            yield pickle.load(spool)


@cache
def _import_torch() -> None:
    """With the garbage collector off, which saves a third of the time. This process is Ray's, and runs only our job."""
    gc.disable()
    try:
        import_module("evalkit.execution.executors.local.play")
        gc.freeze()
    finally:
        gc.enable()


@lru_cache(maxsize=1)
def _opened(pickled: bytes, contents: int) -> Any:
    """Kept, so that the next chunk of the same job finds the checkpoint loaded."""
    return pickle.loads(pickled)
