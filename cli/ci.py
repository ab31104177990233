"""Hands verdicts to CI systems, and sees to it that none stands in ``out`` unless this command gave it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, read_text, write_text
from evalkit._util.yaml_files import read_yaml
from evalkit.jobs.folders import claimed
from evalkit.results.gates.verdicts import Outcome, junit_xml, verdicts_markdown
from evalkit.results.own_files import JUNIT_FILE, is_own, remove_own, require_room
from evalkit.results.withdrawal import may_hold_verdicts, withdraw_verdicts

STEP_SUMMARY_BYTES = 2**20  # GitHub drops a larger one whole

_UNFINISHED = "The command did not finish."
_WITHOUT_VERDICTS = ("report", "train", "inspect", "list")
_ONLY_PRINT = {"--cfg", "--help", "-h", "--version"}


class Verdicts:
    """Where one command's verdicts go.

    Until its settings are composed, which they may never be, ``out`` and ``gated`` are what its arguments show.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        given = {} if _ONLY_PRINT & {*arguments} or {*arguments[:1]} & {*_WITHOUT_VERDICTS} else _glimpse(arguments)
        self.out = str(given["out"]) if given.get("out") else None
        self.gated = any(str(key).partition(".")[0] == "gate" for key in given)
        self.is_told = False

    def withdraw(self, why: str = _UNFINISHED) -> None:
        """Leave no verdict in ``out``, and an error in its junit.xml, unless another run is at work there."""
        if self.out and may_hold_verdicts(expanded(self.out)):
            with suppress(InputError, OSError), claimed(self.out) as folder:
                had_junit = is_own(folder / JUNIT_FILE)
                withdraw_verdicts(folder)
                if had_junit:
                    write_text(folder / JUNIT_FILE, junit_xml([("evalkit", None, why)]))

    def expect(self, out: str | None, gated: bool) -> None:
        """Take the composed settings. Raises InputError if the verdict could not be written."""
        is_other, self.out, self.gated = out != self.out, out, gated
        if is_other:
            self.withdraw()
        if out and gated:
            require_room([expanded(out) / JUNIT_FILE])

    def tell(self, outcomes: Sequence[Outcome]) -> list[str]:
        """Write the verdicts of a gated run as JUnit XML, and to the job's summary. Gives warnings."""
        self.is_told, warnings = True, self._append_step_summary(outcomes)
        if self.out:
            junit = expanded(self.out) / JUNIT_FILE
            try:
                write_text(junit, junit_xml(outcomes)) if self.gated else remove_own([junit])
            except OSError as error:
                warnings.append(f"Cannot write {junit}: {error.strerror}.")
        return warnings

    def tell_of_error(self, why: str) -> None:
        """For a command that ends with no outcome of its own."""
        self.withdraw(why)
        self._append_step_summary([("evalkit", None, why)])

    def _append_step_summary(self, outcomes: Sequence[Outcome]) -> list[str]:
        if self.gated and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
            try:
                with Path(path).open("ab") as file:
                    # Half of what is left, as the step may have more to say.
                    room = (STEP_SUMMARY_BYTES - os.fstat(file.fileno()).st_size) // 2
                    file.write(verdicts_markdown(outcomes, room).encode())
            except OSError as error:
                return [f"Cannot append to $GITHUB_STEP_SUMMARY ({path}): {error.strerror}."]
        return []


class Invocation(NamedTuple):
    """What each command finds as its context's ``obj``."""

    arguments: list[str]
    verdicts: Verdicts


def _glimpse(arguments: Sequence[str]) -> dict[str, Any]:
    """The settings at the top of the config files and in the arguments, however wrong the rest may be."""
    given: dict[str, Any] = {}
    for before, argument in pairwise(["", *arguments]):
        if before == "--config" or argument.startswith("--config="):
            # A pipe can be read only once.
            with suppress(InputError, TypeError, ValueError, OSError):
                path = expanded(argument.removeprefix("--config="))
                if path.is_file():
                    line = re.search(r"^out: *(['\"]?)(.+?)\1\s*( #.*)?$", read_text(path, 2**20), re.MULTILINE)
                    given |= {"out": line[2]} if line else {}  # should the rest of the file be no YAML
                    given |= read_yaml(path)
    typed = (f"out={argument}" if before == "--out" else argument for before, argument in pairwise(["", *arguments]))
    assignments = (re.fullmatch(r"[-+]{0,2}([\w.]+)=(['\"]?)(.*)\2", argument, re.DOTALL) for argument in typed)
    return given | {match[1]: match[3] for match in assignments if match}
