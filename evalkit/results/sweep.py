"""What a sweep, a suite or a study found: a row for each job, each of which has a result of its own."""

import csv
import io
import json
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict

from evalkit._util.errors import warnings_in, with_codes
from evalkit._util.files import csv_cell, plain, write_text
from evalkit.results.files import output_file
from evalkit.results.own_files import SUMMARY_CSV, SUMMARY_FILE
from evalkit.results.result import Result, Status
from evalkit.settings.env import EnvSettings
from evalkit.settings.marks import CHANGES_RECORDS, Mark, marked
from evalkit.settings.parsing import dotted

FORMAT_VERSION = 1

_NOT_IN_CSV = ("folder", "settings", "code", "retry_with", "warnings", "metrics", "env_settings")


# What a study's points take over from a row.
MEANS: tuple[Literal["mean", "ci_low", "ci_high", "metrics"], ...] = ("mean", "ci_low", "ci_high", "metrics")
_OF_THE_TASK = [name for name in marked(EnvSettings, CHANGES_RECORDS | Mark.VERDICT) if name != "id"]


class Row(TypedDict):
    """One job. Its numbers are None unless its status is "complete"."""

    folder: str  # within the sweep's
    settings: dict[str, Any]  # those that were swept
    status: Literal["complete", "failed", "interrupted", "skipped"]
    error: str | None
    code: str | None  # the error's
    retry_with: list[str]  # settings that would mend the error
    env_id: str | None
    policy_path: str | None
    step: int | None
    episodes: int | None
    episodes_reused: int | None
    mean: float | None
    ci_low: float | None
    ci_high: float | None
    std: float | None
    success_rate: float | None
    truncation_rate: float | None
    metrics: dict[str, Any]  # as Result.means gives them
    env_settings: dict[str, Any]  # under dotted names: those that were given, and the arguments that were recorded
    gate: dict[str, Any] | None
    warnings: list[str]
    # Among the jobs of one environment and scenario, by the sweep's rank_by.
    rank: int | None
    gap_to_best: float | None
    tied_with_best: bool | None


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The contents of summary.json. docs/results.md describes each field."""

    status: Status
    evaluator: str
    details: dict[str, Any]
    warnings: list[str]
    total_s: float
    rows: list[Row]
    left_out: list[str] = field(default_factory=list)
    rank_by: str = "return"


def empty_row(folder: str, settings: dict[str, Any], status: str, error: str | None = None) -> Row:
    """The row of a job that has no result."""
    known = {"folder": folder, "settings": plain(settings), "status": status, "error": error}
    empty: dict[str, Any] = {"retry_with": [], "warnings": [], "metrics": {}, "env_settings": {}}
    return dict.fromkeys(Row.__annotations__) | known | empty  # type: ignore[return-value]


def result_row(folder: str, settings: dict[str, Any], result: Result) -> Row:
    """The row of a job that finished, not yet ranked."""
    summary, returns = result.summary, result.summary["return"]
    return empty_row(folder, settings, result.status) | {
        "env_id": result.env["id"],
        "policy_path": result.policy["path"],
        "step": result.policy["step"],
        "episodes": summary["episodes"],
        "episodes_reused": result.timing["episodes_reused"],
        "mean": returns["mean"],
        "ci_low": returns["ci_low"],
        "ci_high": returns["ci_high"],
        "std": returns["std"],
        "success_rate": summary["success_rate"],
        "truncation_rate": summary["truncation_rate"],
        "metrics": result.means(),
        "env_settings": _env_settings(result),
        "gate": result.gate,
        "warnings": result.warnings,
    }


def _env_settings(result: Result) -> dict[str, Any]:
    given, defaults = result.config.get("env", {}), plain(asdict(EnvSettings()))
    own = {name: given[name] for name in _OF_THE_TASK if given.get(name, defaults[name]) != defaults[name]}
    return dotted(own | {"kwargs": result.env["kwargs"], "perturb": result.env.get("perturb", {})})


def row_name(row: Row) -> str:
    """The job as tables and CI reports call it."""
    return settings_name(row["settings"]) or row["policy_path"] or row["folder"]


def settings_name(swept: dict[str, Any]) -> str:
    """Swept settings as they would be typed, with a policy as a bare path."""
    return " ".join(str(value) if key == "policy" else f"{key}={value}" for key, value in swept.items())


def sweep_json(sweep: Sweep) -> str:
    """The text of summary.json."""
    data = vars(sweep) | {"rows": list(map(with_codes, sweep.rows))}
    return json.dumps({"format_version": FORMAT_VERSION, **plain(data)}, indent=2, allow_nan=False) + "\n"


def write_sweep(sweep: Sweep, folder: Path) -> None:
    """Write summary.csv and summary.json, each atomically."""
    swept = list(dict.fromkeys(key for row in sweep.rows for key in row["settings"]))
    columns = [name for name in Row.__annotations__ if name not in _NOT_IN_CSV]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    means = list(dict.fromkeys(key for row in sweep.rows for key in dotted(row["metrics"], "metrics.")))
    named = (f"settings.{key}" if key in (*columns, *means) else key for key in swept)
    writer.writerow(["folder", *named, *columns, *means])
    for row in sweep.rows:
        cells: dict[str, Any] = {**row, "gate": row["gate"] and row["gate"]["verdict"]}
        values = [row["folder"], *map(row["settings"].get, swept), *(cells[name] for name in columns)]
        values += map(dotted(row["metrics"], "metrics.").get, means)
        writer.writerow(csv_cell(json.dumps(value) if isinstance(value, list | dict) else value) for value in values)
    write_text(folder / SUMMARY_CSV, text.getvalue())
    write_text(folder / SUMMARY_FILE, sweep_json(sweep))


def load_sweep(path: str | PathLike[str]) -> Sweep:
    """Read a sweep from its output folder or its summary.json. ``load_result`` reads each row's folder.

    Raises:
        InputError: The file is missing, damaged, not a summary, or from a newer evalkit.
    """
    with output_file(path, SUMMARY_FILE, FORMAT_VERSION) as data:
        rows = [
            {"code": None, "metrics": {}, "env_settings": {}} | row | {"warnings": warnings_in(row)}
            for row in data["rows"]
        ]
        data["rows"] = [{name: row[name] for name in Row.__annotations__} for row in rows]
        return Sweep(**{each.name: data[each.name] for each in fields(Sweep) if each.name in data})
