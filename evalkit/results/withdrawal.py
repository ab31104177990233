"""Takes the verdicts out of an output folder, so that none outlives the command that it was about. Imports no NumPy."""

import csv
import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import read_text, write_text
from evalkit.results.own_files import (
    COMPARISON_FILE,
    JUNIT_FILE,
    RESULT_FILE,
    SIGNATURE,
    SUMMARY_CSV,
    SUMMARY_FILE,
    is_own,
    remove_own,
)

WITHDRAWN = (
    "The gate's verdict was withdrawn: a later command named this folder as its out, and did not finish. "
    "These numbers are an earlier run's."
)
_REPORT_WITHDRAWN = "This report was withdrawn, as a later command named its folder as out. Run evalkit report again."
_EPISODES = ',\n  "episodes": ['


def may_hold_verdicts(folder: Path) -> bool:
    return any(is_own(folder / name) for name in (JUNIT_FILE, RESULT_FILE, SUMMARY_FILE, COMPARISON_FILE))


def withdraw_verdicts(folder: Path) -> None:
    """All else stays, so a repeat judges the stored episodes anew."""
    with suppress(OSError):
        remove_own([folder / JUNIT_FILE])
    _rewrite(folder / RESULT_FILE, _without_gates)
    _rewrite(folder / COMPARISON_FILE, _without_gates)
    # The jobs come first, since only the summary says which folders they are.
    with suppress(InputError, ValueError, LookupError, TypeError):
        summary = json.loads(read_text(folder / SUMMARY_FILE))
        is_gated = summary["status"] == "interrupted" or any(row["gate"] for row in summary["rows"])
        for row in summary["rows"] if is_gated else ():
            if Path(row["folder"]).name == row["folder"] != "..":
                _rewrite(folder / row["folder"] / RESULT_FILE, _without_gates)
    _rewrite(folder / SUMMARY_CSV, _without_gate_column)
    _rewrite(folder / SUMMARY_FILE, _without_gates)
    for report in (path for pattern in ("*.md", "*.htm*") for path in folder.glob(pattern)):
        with suppress(InputError, OSError):
            if opening := re.match(rf"(<!doctype html>\s*)?<!-- {SIGNATURE} -->(?s:.*)Gate passed", read_text(report)):
                write_text(report, f"{opening[1] or ''}<!-- {SIGNATURE} -->\n\n{_REPORT_WITHDRAWN}\n")


def _rewrite(path: Path, change: Callable[[str], str | None]) -> None:
    # A file that can't be read holds no verdict for anybody.
    with suppress(InputError, ValueError, LookupError, TypeError, AttributeError, csv.Error, OSError):
        if is_own(path) and (text := change(read_text(path))):
            try:
                write_text(path, text)
            except OSError:  # on a full disk; a repeat writes it again from the stored episodes
                path.unlink()


def _without_gates(text: str) -> str | None:
    header, mark, episodes = text.partition(_EPISODES)
    data = json.loads(header + "}" if mark else text)
    holders: list[dict[str, Any]] = [data, *data.get("rows", ()), *data.get("comparisons", ())]
    if not any(holder.get("gate") for holder in holders):
        return None
    for holder in (holder for holder in holders if "gate" in holder):
        holder["gate"] = None
    data["warnings"].append(WITHDRAWN)
    data.get("warning_codes", []).append("withdrawn")
    header = json.dumps(data, indent=2)
    return header.removesuffix("\n}") + mark + episodes if mark else header + "\n"


def _without_gate_column(text: str) -> str | None:
    names, *rows = csv.reader(io.StringIO(text, newline=""))
    at, cleared = names.index("gate"), io.StringIO()
    csv.writer(cleared, lineterminator="\n").writerows([names, *([*row[:at], "", *row[at + 1 :]] for row in rows)])
    return cleared.getvalue() if any(row[at] for row in rows) else None
