"""Puts the steps of episodes that were played side by side into order, so that no recording depends on the spread."""

import pickle
import sqlite3
from collections.abc import Callable
from typing import Any

import numpy as np

from evalkit.recording.steps.record import BATCH_BYTES, DICT_BYTES, Steps

_NO_LIMIT = 2**62


class InOrder:
    """Delivers steps by episode and then by step, each once, as soon as all the episodes before theirs have ended.

    Until then they wait in a temporary SQLite database, which keeps what exceeds its small cache in a file that
    nothing outlives. A *piece* is one episode's consecutive steps from one batch.
    """

    def __init__(self, deliver: Callable[[Steps], None]) -> None:
        self._deliver = deliver
        self._waiting = sqlite3.connect("", isolation_level=None)
        self._waiting.executescript(
            "PRAGMA page_size = 16384; PRAGMA cache_size = -16384;"
            "PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;"
            "CREATE TABLE pieces (episode INTEGER, step INTEGER, rows BLOB, infos BLOB);"
            "CREATE INDEX by_place ON pieces (episode, step); BEGIN"
        )
        self._dtype = np.dtype([])
        self._ended: set[int] = set()
        self._first_unended = 0

    def add(self, steps: Steps) -> None:
        """Take a batch from one worker. An episode that is played again, as after a worker's death, counts once."""
        self._dtype = steps.rows.dtype
        order = np.argsort(steps.rows["episode"], kind="stable")
        rows = steps.rows.view((np.void, self._dtype.itemsize))[order].view(
            self._dtype
        )  # 10 times faster than by field
        starts = np.flatnonzero(np.diff(rows["episode"], prepend=-1))
        places = zip(
            rows["episode"][starts].tolist(),
            rows["step"][starts].tolist(),
            starts.tolist(),
            [*starts[1:].tolist(), len(rows)],
            strict=True,
        )
        data, size = rows.view(np.uint8).data, self._dtype.itemsize
        infos = [steps.infos[position] for position in order] if steps.infos else []
        self._waiting.executemany(
            "INSERT INTO pieces VALUES (?, ?, ?, ?)",
            (
                (episode, step, data[start * size : stop * size], pickle.dumps(infos[start:stop]) if infos else None)
                for episode, step, start, stop in places
                if episode >= self._first_unended
            ),
        )
        self._ended.update(rows["episode"][rows["terminated"] | rows["truncated"]].tolist())
        while self._first_unended in self._ended:
            self._ended.remove(self._first_unended)
            self._first_unended += 1
        self._release(self._first_unended)

    def close(self) -> None:
        """Deliver whatever still waits, unfinished episodes too."""
        try:
            self._release(_NO_LIMIT)
        finally:
            self._waiting.close()

    def _release(self, before: int) -> None:
        rows, infos = bytearray(), list[dict[str, Any]]()
        size, info_bytes, latest, next_step = self._dtype.itemsize, 0, -1, 0
        pieces = self._waiting.execute("SELECT * FROM pieces WHERE episode < ? ORDER BY episode, step", [before])
        try:
            for episode, step, piece, piece_infos in pieces:
                if episode != latest:
                    latest, next_step = episode, step
                repeated = next_step - step
                next_step = max(next_step, step + len(piece) // size)
                rows += piece[repeated * size :]
                if piece_infos:
                    infos += pickle.loads(piece_infos)[repeated:]
                    info_bytes += len(piece_infos)
                if len(rows) + info_bytes + DICT_BYTES * len(infos) >= BATCH_BYTES:
                    self._deliver(Steps(np.frombuffer(rows, self._dtype), infos))
                    rows, infos, info_bytes = bytearray(), [], 0
            if rows:
                self._deliver(Steps(np.frombuffer(rows, self._dtype), infos))
        except BaseException:
            before = _NO_LIMIT  # the recording ends here: going on would repeat steps, or leave a gap
            self._first_unended = _NO_LIMIT
            raise
        finally:
            pieces.close()
            self._waiting.execute("DELETE FROM pieces WHERE episode < ?", [before])
