"""The settings of ``evalkit compare``."""

from dataclasses import dataclass, field
from typing import Literal

from evalkit._util.errors import InputError
from evalkit.settings.gate import GateSettings


@dataclass(frozen=True)
class CompareSettings:
    """How saved results are compared."""

    # Compare methods across tasks and training runs. None: each result with the first.
    by: Literal["method"] | None = None
    # The metric that decides. With a leading -, lower is better. None: what all the runs were given, or else return.
    rank_by: str | None = None
    # With by=method, each run's last checkpoint, or its best as scored again on fresh seeds. None: last.
    select: Literal["last", "best"] | None = None
    # With by=method, the suite whose reference scores put the tasks on one scale.
    suite: str | None = None
    # The column of the CSV tables that holds the scores; also --column. None: found by its name.
    column: str | None = None
    # Judges each result, with the first as its baseline. Those of episodes=auto don't apply.
    gate: GateSettings = field(default_factory=GateSettings)
    # A folder for comparison.json, and a gate's junit.xml.
    out: str | None = None

    def __post_init__(self) -> None:
        if self.by is None and (self.select or self.suite):
            raise InputError("select and suite apply only to a comparison of methods", retry_with=["by=method"])
        if self.by and self.gate != GateSettings():
            raise InputError("a gate judges one result against another, and by=method has neither", "Leave one out.")
