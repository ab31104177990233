"""What a process needs to load a run."""

from dataclasses import dataclass
from typing import Any

from evalkit.settings.run import RunSettings


@dataclass(frozen=True, eq=False)
class RunSpec:
    """Settings, and from Python perhaps a live ``model`` or an ``env`` or its factory in place of their names."""

    settings: RunSettings
    model: Any = None
    env: Any = None
    baseline: Any = None  # a live policy or a Result
    leaves_traces: bool = False  # playing changes the process, which a baseline must find as the policy did
