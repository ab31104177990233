"""What an evaluation asks of whatever keeps its episodes."""

from typing import Protocol

from evalkit.core.episodes import Episodes
from evalkit.execution.spec import RunSpec
from evalkit.results.result import Provenance


class Store(Protocol):
    """Keeps a run's episodes for a later repeat. It has checked that what it holds belongs to these settings."""

    files: dict[str, str]  # the hashes that it takes the run's files to have

    def load(self) -> tuple[Provenance, Episodes] | None:
        """What an earlier run left, if any."""

    def save(self, provenance: Provenance) -> None:
        """Called before the first ``append``, and whenever the provenance has grown."""

    def append(self, episodes: Episodes) -> None:
        """Keep these finished episodes."""

    def forget(self) -> None:
        """Drop every episode."""

    def discard(self) -> None:
        """Drop all that it holds, as if no run had begun."""

    def variant(self, name: str, spec: RunSpec) -> "Store":
        """The store of a companion run, such as the baseline's."""
