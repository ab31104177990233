"""Gate verdicts as CI systems show them: JUnit XML, and Markdown for a job's summary."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any
from xml.etree import ElementTree

from evalkit._util.wording import printable

# A run's name, its result's gate, and why it did not finish.
Outcome = tuple[str, Mapping[str, Any] | None, str | None]

_FRAME_BYTES = 256  # enough for the table's heading and its last row
_NO_GATE = "No gate is set."
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$!@#]")


def junit_xml(outcomes: Sequence[Outcome]) -> str:
    """A test case for each run. A gate that exits with 1 or 4 is a failure, and a run that did not finish an error."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="evalkit", tests=str(len(outcomes)))
    for name, gate, error in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname="evalkit", name=printable(name))
        verdict, text = _verdict(gate, error)
        if error is not None:
            ElementTree.SubElement(case, "error", message=text).text = text
        elif gate is None:
            ElementTree.SubElement(case, "skipped", message=text)
        elif gate["exit_code"]:
            ElementTree.SubElement(case, "failure", type=verdict, message=text).text = text
        else:
            ElementTree.SubElement(case, "system-out").text = text
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def verdicts_markdown(outcomes: Sequence[Outcome], most_bytes: int) -> str:
    """A table with a row for each run, set off by blank lines so that it can be appended to other Markdown.

    If that is too long, passes give way first, and a last row counts what is left out.
    """
    top, verdicts = "\n### evalkit\n\n| Run | Verdict | Why |\n|---|---|---|\n", [_verdict(*o[1:]) for o in outcomes]
    rows = [
        (verdict, f"| {markdown_text(name)} | **{verdict}** | {markdown_text(text)} |\n")
        for (name, _, _), (verdict, text) in zip(outcomes, verdicts, strict=True)
    ]
    if len((whole := f"{top}{''.join(row for _, row in rows)}\n").encode()) <= most_bytes:
        return whole
    rows.sort(key=lambda row: row[0] in ("pass", "none"))
    sizes = accumulate(len(row.encode()) for _, row in rows)
    shown = sum(size <= most_bytes - _FRAME_BYTES for size in sizes)
    rest = ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(row[0] for row in rows[shown:]).items())
    cut = f"{top}{''.join(row for _, row in rows[:shown])}| {len(rows) - shown:,} more | {rest} | See junit.xml. |\n\n"
    return cut if most_bytes >= _FRAME_BYTES else ""


def markdown_text(text: str) -> str:
    """``text`` on one line, with nothing that Markdown would take for markup."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _verdict(gate: Mapping[str, Any] | None, error: str | None) -> tuple[str, str]:
    if error is not None:
        return "error", printable(error)
    if gate is None:
        return "none", _NO_GATE
    return gate["verdict"], printable(gate["sentence"] + (f" Replay it: {gate['replay']}" if "replay" in gate else ""))
