"""What a process needs to load a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings


@dataclass(frozen=True, eq=False)
class RunSpec:
    """Settings, and from Python perhaps a live ``model`` or an ``env`` or its factory in place of their names."""

    settings: RunSettings
    model: Any = None
    env: Any = None
    baseline: Any = None  # a live policy or a Result
    files: Mapping[str, str] | None = None  # the hashes that its files had, and must still have once they are read
    # Even one worker is a process of its own, where forking is safe. A crash then costs no result, and whatever
    # playing changes in the process, a baseline finds as the policy did.
    apart: bool = False
    others: Mapping[str, Any] = field(default_factory=dict)  # a game's live players, named as in ``settings.others``

    @property
    def is_live(self) -> bool:
        """Whether its episodes depend on a Python object, which has no hash to recognise it by."""
        return self.model is not None or self.env is not None or bool(self.others) or self.settings.has_live_metrics


def at_random(settings: RunSettings) -> RunSettings:
    """With each player a random one, to check what does not depend on any checkpoint."""
    return settings.with_players(lambda _, own: PolicySettings(own.path and "random"))
