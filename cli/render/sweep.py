"""A sweep, its problems, and what to do next. ``arguments`` are as for one result."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from evalkit._util.files import expanded
from evalkit._util.wording import counted, listed
from evalkit.core.blocks import Block, Finding
from evalkit.reports.sources import SavedSweep
from evalkit.results.causes import by_warning, failures, once_each, warnings_of
from evalkit.results.names import job_names
from evalkit.results.own_files import SUMMARY_CSV, SUMMARY_FILE
from evalkit.results.sweep import Row, Sweep, result_row
from evalkit.settings.command import assignment
from evalkit.settings.run import RunSettings
from evalkit.views.boards import MOST_ROWS
from evalkit.views.result import verdict_blocks
from evalkit.views.sweep import sweep_blocks
from evalkit_cli.render.blocks import show_blocks
from evalkit_cli.render.messages import command_with, show_cause, show_warnings
from evalkit_cli.render.result import show_replay, show_resume, show_saved

_VERDICTS = {"fail": "failed", "inconclusive": "inconclusive", "pass": "passed"}  # the gravest first
_MOST_SENTENCES = 3  # for each verdict


def show_problems(sweep: Sweep, arguments: Sequence[str] = ()) -> None:
    """Each cause of a warning or a failure once, on stderr."""
    names, rows = job_names(sweep.rows), sweep.rows
    warned = by_warning(((names[row["folder"]], text) for row in rows for text in warnings_of(row)), len(rows))
    show_warnings(f"{whom}: {warning}" for whom, warning in warned[:MOST_ROWS])
    if len(warned) > MOST_ROWS:
        show_warnings([f"{SUMMARY_FILE} has {len(warned) - MOST_ROWS:,} more warnings."])
    show_warnings(once_each(sweep.warnings))
    for message, hint, row in failures(rows, names):
        fix = row["retry_with"]
        show_cause(message, hint, _mended(row, rows, arguments) if fix and arguments else shlex.join(fix))


def _mended(row: Row, rows: Sequence[Row], arguments: Sequence[str]) -> str:
    """The whole sweep's command if every job needs the fix, or else this job's."""
    fix = row["retry_with"]
    if row["code"] == "other_run" or all(other["retry_with"] == fix for other in rows):
        return command_with(arguments, fix)
    # A study also tells its jobs apart by labels that are no settings.
    known, fixed = {field.name for field in fields(RunSettings)} - {"suite"}, {each.partition("=")[0] for each in fix}
    own = [assignment(k, v) for k, v in row["settings"].items() if k.partition(".")[0] in known and k not in fixed]
    return command_with(arguments, [*own, *fix], ["-m", "--multirun", "suite", "out"])


def show_sweep(sweep: Sweep, file: Path, arguments: Sequence[str] = ()) -> None:
    """The leaderboards, or a study's own view, then the verdicts and where it all went."""
    names, open_job = job_names(sweep.rows), SavedSweep("", sweep, expanded(file).resolve().parent).result
    gated = {verdict: [r for r in sweep.rows if r["gate"] and r["gate"]["verdict"] == verdict] for verdict in _VERDICTS}
    closers = show_blocks([*sweep_blocks(sweep, open_job), *_verdicts(gated, names)])
    show_saved(file, SUMMARY_CSV, _totals(sweep))
    missed = [*gated["fail"], *gated["inconclusive"]]
    folders = [*(row["folder"] for row in missed), *(closer.folder for closer in closers)]
    if sweep.status == "interrupted":
        show_resume(file.parent, arguments)
    elif folders and not any("replay" in (row["gate"] or {}) for row in missed) and (result := open_job(folders[0])):
        own, who = result_row("", {}, result), ("policy_path", "env_id", "env_settings")
        # A winner's score on fresh seeds has no row, and the tables show its first score.
        alike = (row["folder"] for row in sweep.rows if all(row.get(key) == own.get(key) for key in who))
        folder = folders[0] if folders[0] in names else next(alike, folders[0])
        show_replay(open_job(folder) or result, names.get(folder, result.name))


def _verdicts(gated: Mapping[str, Sequence[Row]], names: Mapping[str, str]) -> Iterator[Block]:
    """Why the first few jobs did not pass, and a count of all."""
    for verdict in ("fail", "inconclusive"):
        for row in gated[verdict][:_MOST_SENTENCES]:
            yield from verdict_blocks(row["gate"] or {}, f"{names[row['folder']]}: ")
        if rest := [names[row["folder"]] for row in gated[verdict][_MOST_SENTENCES:]]:
            yield f"Also {_VERDICTS[verdict]}: {listed(rest, 10)}. {SUMMARY_FILE} says why."
    counts = {verdict: len(rows) for verdict, rows in gated.items() if rows}
    # The view of scenarios says itself whether the gate holds in all of them.
    if counts and not any("scenario" in row["settings"] for rows in gated.values() for row in rows):
        said = ", ".join(f"{count:,} {_VERDICTS[verdict]}" for verdict, count in counts.items())
        yield Finding(f"Gate: {said}.", next(iter(counts)))  # type: ignore[arg-type]


def _totals(sweep: Sweep) -> str:
    statuses = Counter[str](row["status"] for row in sweep.rows)
    reused = sum(row["episodes_reused"] or 0 for row in sweep.rows)
    parts = [
        counted(len(sweep.rows), "jobs"),
        *(f"{statuses[name]:,} {name}" for name in ("failed", "interrupted", "skipped") if name in statuses),
        *([f"reused {counted(reused, 'episodes')}"] if reused else []),
        f"{sweep.total_s:.1f} s",
    ]
    return ", ".join(parts)
