"""Hands verdicts to CI systems."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.files import write_text
from evalkit.jobs.folders import claimed
from evalkit.results.files import JUNIT_FILE
from evalkit.results.gates.verdicts import Outcome, junit_xml, verdicts_markdown
from evalkit_cli.render.messages import show_warnings


def tell_ci(outcomes: Sequence[Outcome], out: str, gated: bool) -> None:
    """Write the verdicts of a gated run to its folder as JUnit XML, and to the job's summary."""
    junit = Path(out).expanduser() / JUNIT_FILE
    try:
        if not gated:
            junit.unlink(missing_ok=True)  # an earlier run's verdict no longer holds
            return
        write_text(junit, junit_xml(outcomes))
    except OSError as error:
        show_warnings([f"Cannot write {junit}: {error.strerror}."])
    append_step_summary(outcomes)


def tell_ci_of_refusal(error: InputError, out: str) -> None:
    """A gated run that was refused must not leave an earlier verdict standing in ``out``."""
    outcomes = [("evalkit run", None, error.message)]
    if (Path(out).expanduser() / JUNIT_FILE).exists():
        with suppress(InputError), claimed(out):  # unless another run is at work there
            tell_ci(outcomes, out, gated=True)
            return
    append_step_summary(outcomes)


def append_step_summary(outcomes: Sequence[Outcome]) -> None:
    """Show the verdicts on the page of a GitHub Actions job, if this is one."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(verdicts_markdown(outcomes))
        except OSError as error:
            show_warnings([f"Cannot append to $GITHUB_STEP_SUMMARY ({path}): {error.strerror}."])
