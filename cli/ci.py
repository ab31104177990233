"""Hands verdicts to CI systems, and sees to it that none stands in ``out`` unless this command gave it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, write_text
from evalkit.jobs.folders import claimed
from evalkit.results.gates.verdicts import Outcome, junit_xml, verdicts_markdown
from evalkit.results.own_files import JUNIT_FILE, is_own, remove_own, require_room
from evalkit.results.withdrawal import may_hold_verdicts, withdraw_verdicts
from evalkit_cli.arguments import parts_of

STEP_SUMMARY_BYTES = 2**20  # GitHub drops a larger one whole

_UNFINISHED = "The command did not finish."
_WITHOUT_VERDICTS = ("show", "report", "train", "inspect", "list")
_ONLY_PRINT = {"--cfg", "--cfg-job", "--cfg-all", "--cfg-hydra", "--help", "-h", "--version"}


class Verdicts:
    """Where one command's verdicts go.

    Until its settings are composed, which they may never be, ``outs`` and ``gated`` are what its arguments show.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        gives_none = _ONLY_PRINT & {*arguments} or {*arguments[:1]} & {*_WITHOUT_VERDICTS}
        self.outs, self.gated = ([], False) if gives_none else _glimpse(arguments)
        self.is_told = False

    def withdraw(self, why: str = _UNFINISHED) -> None:
        """Leave no verdict in ``outs``, and an error in each junit.xml, unless another run is at work there."""
        for out in (out for out in self.outs if may_hold_verdicts(expanded(out))):
            with suppress(InputError, OSError), claimed(out) as folder:
                had_junit = is_own(folder / JUNIT_FILE)
                withdraw_verdicts(folder)
                if had_junit:
                    write_text(folder / JUNIT_FILE, junit_xml([("evalkit", None, why)]))

    def expect(self, out: str | None, gated: bool) -> None:
        """Take the composed settings. Raises InputError if the verdict could not be written."""
        is_other, self.outs, self.gated, self.is_told = out not in self.outs, [out] if out else [], gated, False
        if is_other:
            self.withdraw()
        if out and gated:
            require_room([expanded(out) / JUNIT_FILE])

    def tell(self, outcomes: Sequence[Outcome]) -> list[str]:
        """Write the verdicts of a gated run as JUnit XML, and to the job's summary. Gives warnings."""
        self.is_told, warnings = True, self._append_step_summary(outcomes)
        for out in self.outs:
            junit = expanded(out) / JUNIT_FILE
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


def _glimpse(arguments: Sequence[str]) -> tuple[list[str], bool]:
    """Each ``out`` that the arguments and their files name, and whether they name a gate, however wrong the rest is."""
    parts = parts_of(arguments)
    assignments = (re.fullmatch(r"\+{0,2}([\w.]+)=(['\"]?)(.*)\2", each, re.DOTALL) for each in parts.settings)
    typed = {match[1]: match[3] for match in assignments if match}
    gated = any(key.partition(".")[0] == "gate" for key in typed)
    if "compare" not in arguments[:1] and (parts.files or re.search(r"\$\{|hydra", " ".join(parts.settings))):
        from evalkit_cli.compose import Composer

        with suppress(Exception):  # whatever it is, the command itself will say so
            outs, in_files = Composer(parts.config_files(lenient=True)).glimpse(parts.settings, _is_multirun(arguments))
            return outs, gated or in_files
    return [typed["out"]] if typed.get("out") else [], gated


def _is_multirun(arguments: Sequence[str]) -> bool:
    return any(re.fullmatch(r"--multirun|-q*mq*", argument) for argument in arguments)
