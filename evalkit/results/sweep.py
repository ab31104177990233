"""What a sweep, a suite or a study found: a row for each job, each of which has a result of its own."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from evalkit._util.errors import warnings_in, with_codes
from evalkit._util.files import csv_cell, expanded, plain, write_text
from evalkit._util.wording import counted
from evalkit.results.files import output_file
from evalkit.results.notebook import as_dataframe, as_html
from evalkit.results.numbers import Data, cells, decimals_of
from evalkit.results.own_files import SUMMARY_CSV, SUMMARY_FILE
from evalkit.results.result import Result, Status
from evalkit.settings.env import EnvSettings
from evalkit.settings.marks import CHANGES_RECORDS, Mark, marked
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.settings.parsing import dotted

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1

_IN_A_NOTEBOOK = 20
# The swept settings that say which checkpoint a job plays.
CHECKPOINT_KEYS = ("policy", "policy.path", "policy.weights")

# Among the swept settings of the job that scores a winner again on fresh seeds.
HELD_OUT_SEED = "held_out_seed"

_LABELS = ("env", "method", "run")
_NOT_IN_CSV = (
    *("folder", "settings", "code", "retry_with", "warnings", "interval_counts"),
    *("metrics", "env_settings", "return_range"),
)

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
    # What a pattern captured, or a suite or policy.name gave.
    env: str | None
    method: str | None
    run: str | None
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
    return_range: list[float] | None
    gate: dict[str, Any] | None
    warnings: list[str]
    interval_counts: bool  # not so if the job is only a heat of a race, or one of the runs that an interval is over
    # Among the jobs of one environment and scenario, by the sweep's rank_by.
    rank: int | None
    gap_to_best: float | None
    tied_with_best: bool | None


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The contents of summary.json, which docs/results.md describes, and the ``folder`` that it lies in, if any."""

    status: Status
    evaluator: str
    details: dict[str, Any]
    warnings: list[str]
    total_s: float
    rows: list[Row]
    left_out: list[str] = field(default_factory=list)
    rank_by: str = "return"
    by_method: bool = False
    folder: Path | None = field(default=None, compare=False)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each job, with the columns of summary.csv. Needs the ``pandas`` extra."""
        return as_dataframe(*_flat(self.rows))

    def __repr__(self) -> str:
        counts = Counter(row["status"] for row in self.rows)
        jobs = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        return f"<Sweep of {counted(len(self.rows), 'jobs')}, evaluator={self.evaluator}: {jobs}>"

    def _repr_html_(self) -> str:
        ranking, shown = Ranking.of(self.rank_by), self.rows[:_IN_A_NOTEBOOK]
        means = [ranking.estimate(row) if row["status"] == "complete" else None for row in shown]
        places = decimals_of([each for each in means if each])
        rows = [
            [row_name(row), *(cells(mean, places, "mean") if mean else (row["status"], ""))]
            for row, mean in zip(shown, means, strict=True)
        ]
        more = [f"to_dataframe() has the other {len(self.rows) - len(shown):,}."] if self.rows != shown else []
        headings = ["Job", subject_of(ranking.metric).capitalize(), "95% interval"]
        return as_html(repr(self)[1:-1], headings, rows, [*more, *self.warnings])


def empty_row(folder: str, settings: dict[str, Any], status: str, error: str | None = None) -> Row:
    """The row of a job that has no result."""
    known = {"folder": folder, "settings": plain(settings), "status": status, "error": error}
    return dict.fromkeys(Row.__annotations__) | known | {"retry_with": [], "warnings": []} | _later_keys()  # type: ignore[return-value]


def _later_keys() -> dict[str, Any]:
    """Those that an old summary's rows lack."""
    unknown = dict.fromkeys(("code", "return_range", *_LABELS))
    return unknown | {"metrics": {}, "env_settings": {}, "interval_counts": True}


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
        "return_range": result.env.get("return_range"),
        "gate": result.gate,
        "warnings": result.warnings,
    }


def _env_settings(result: Result) -> dict[str, Any]:
    given, defaults = result.config.get("env", {}), plain(asdict(EnvSettings()))
    own = {name: given[name] for name in _OF_THE_TASK if given.get(name, defaults[name]) != defaults[name]}
    if opponent := result.config.get("opponent"):
        own |= {"opponent": opponent["weights"] or opponent["path"], "swap_seats": result.config["swap_seats"]}
    return dotted(own | {"kwargs": result.env["kwargs"], "perturb": result.env.get("perturb", {})})


def row_name(row: Row) -> str:
    """The job as tables and CI reports call it."""
    return settings_name(row["settings"]) or row["policy_path"] or row["folder"]


def estimate_in(point: Data, metric: str) -> Data | None:
    """The mean and interval of a metric in a row, or in a point that is made of one. None if it was not measured."""
    return point if metric == "return" else point.get("metrics", {}).get(metric)


def range_of(metric: str, return_range: Sequence[float] | None) -> tuple[float, float]:
    """The least and the most that a metric can be, on a task whose returns have this range."""
    low, high = map(float, {"return": return_range, "success": (0, 1)}.get(metric) or (-math.inf, math.inf))
    return low, high


def without_held_out(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if HELD_OUT_SEED not in row["settings"]]


def checkpoint_of(row: Data) -> str:
    """The name of what holds the job's weights."""
    settings = row["settings"]
    return str(settings.get("policy.weights") or row["policy_path"] or settings.get("policy") or "")


def settings_name(swept: dict[str, Any]) -> str:
    """Swept settings as they would be typed, with a policy as a bare path."""
    return " ".join(str(value) if key == "policy" else f"{key}={value}" for key, value in swept.items())


def sweep_json(sweep: Sweep) -> str:
    """The text of summary.json."""
    data = vars(sweep) | {"rows": list(map(with_codes, sweep.rows))}
    del data["folder"]
    return json.dumps({"format_version": FORMAT_VERSION, **plain(data)}, indent=2, allow_nan=False) + "\n"


def write_sweep(sweep: Sweep, folder: Path) -> None:
    """Write summary.csv and summary.json, each atomically."""
    text, (names, rows) = io.StringIO(), _flat(sweep.rows)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([csv_cell(json.dumps(v) if isinstance(v, list | dict) else v) for v in row] for row in rows)
    write_text(folder / SUMMARY_CSV, text.getvalue())
    write_text(folder / SUMMARY_FILE, sweep_json(sweep))


def _flat(rows: list[Row]) -> tuple[list[str], list[list[Any]]]:
    """The names of the columns, and the cells of each row."""
    swept = list(dict.fromkeys(key for row in rows for key in row["settings"]))
    columns = [name for name in Row.__annotations__ if name not in (*_NOT_IN_CSV, *_LABELS)]
    metrics = [dotted(row["metrics"], "metrics.") for row in rows]
    means = list(dict.fromkeys(key for each in metrics for key in each))
    labels = [name for name in _LABELS if name not in swept and any(row.get(name) for row in rows)]
    named = (f"settings.{key}" if key in (*columns, *means) else key for key in swept)
    table = []
    for row, own in zip(rows, metrics, strict=True):
        given: dict[str, Any] = {**row, "gate": row["gate"] and row["gate"]["verdict"]}
        values = [row["folder"], *map(row["settings"].get, swept), *map(given.get, columns)]
        table.append([*values, *map(own.get, means), *map(given.get, labels)])
    return ["folder", *named, *columns, *means, *labels], table


def load_sweep(path: str | PathLike[str]) -> Sweep:
    """Read a sweep from its output folder or its summary.json. ``load_result`` reads each row's folder.

    Raises:
        InputError: The file is missing, damaged, not a summary, or from a newer evalkit.
    """
    with output_file(path, SUMMARY_FILE, FORMAT_VERSION) as data:
        rows = [_later_keys() | row | {"warnings": warnings_in(row)} for row in data["rows"]]
        data["folder"] = expanded(path) if expanded(path).is_dir() else expanded(path).parent
        data["rows"] = [{name: row[name] for name in Row.__annotations__} for row in rows]
        return Sweep(**{each.name: data[each.name] for each in fields(Sweep) if each.name in data})
