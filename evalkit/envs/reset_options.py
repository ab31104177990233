"""``env.options`` and ``env.starts``, as the options of each reset."""

import copy
import hashlib
import json
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import plain
from evalkit.settings.env import EnvSettings
from evalkit.settings.starts import read_starts, row_of_seed


class ResetOptions:
    """False if there are none."""

    def __init__(self, settings: EnvSettings) -> None:
        self._options, self._starts = settings.options, read_starts(settings.starts) if settings.starts else []
        if unheard := [name for name in settings.options if self._starts and all(name in row for row in self._starts)]:
            raise InputError(
                f"env.options.{unheard[0]} would have no effect, as every row of {settings.starts} gives it too",
                "Leave it out of one of them.",
            )

    def __bool__(self) -> bool:
        return bool(self._options or self._starts)

    def __call__(self, seed: int) -> dict[str, Any] | None:
        row = self._starts[row_of_seed(seed, len(self._starts))] if self._starts else {}
        return copy.deepcopy(self._options | row) if self else None

    def describe(self) -> Any:
        """Their entries of a result's ``env``."""
        digest = hashlib.sha256(json.dumps(self._starts, sort_keys=True).encode()).hexdigest()
        starts = {"starts": {"rows": len(self._starts), "sha256": digest}} if self._starts else {}
        return ({"options": plain(self._options)} if self._options else {}) | starts
