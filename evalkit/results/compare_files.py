"""Compares saved results and score tables with the first of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, plain
from evalkit.results.compare.comparison import compare
from evalkit.results.compare.score_csv import read_score_csv
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.gates.checks import change_checks, judge
from evalkit.results.own_files import RESULT_FILE
from evalkit.settings.gate import GateSettings
from evalkit.stats import intervals

FORMAT_VERSION = 1


def compare_files(paths: Sequence[str], gate: GateSettings, column: str | None = None) -> dict[str, Any]:
    """The contents of comparison.json: each later path against the first, at a level that holds for all at once.

    Raises:
        InputError: A file cannot be read, two cannot be compared, or ``gate.max_drop`` cannot be judged.
    """
    if len(paths) < 2:
        raise InputError(f"a comparison needs two results, but got {len(paths)}", "Give the baseline, then the others.")
    if column is not None and all(_is_result(expanded(path)) for path in paths):
        raise InputError(f"--column {column} picks a column of a score table, and none was given", "Leave it out.")
    sides = [_load(path, column) for path in paths]
    baseline, *candidates = sides
    confidence = intervals.corrected(len(candidates))
    warnings = [f"{side.name}: {warning}" for side in sides for warning in side.warnings]
    warnings += gate.warnings(is_sequential=False)
    comparisons = []
    for candidate in candidates:
        comparison = compare(baseline, candidate, confidence)
        checks = change_checks(gate, baseline, candidate, confidence)
        comparisons.append(comparison.as_dict() | {"gate": judge(gate, checks)})
        warnings += comparison.warnings
    return {
        "format_version": FORMAT_VERSION,
        "env_id": next(filter(None, (side.env.get("id") for side in sides)), None),
        "results": [_describe(side) for side in sides],
        "comparisons": comparisons,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _is_result(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json"


def _load(name: str, column: str | None) -> Scores:
    path = expanded(name)
    if not _is_result(path):
        return read_score_csv(path, name, column)
    if path.is_dir() and not (path / RESULT_FILE).exists():
        raise InputError(f"{name} holds no {RESULT_FILE}", "Give the folder of one run; a sweep has one for each job.")
    scores = Scores.of_result(name, load_result(path))
    if not len(scores.returns):
        raise InputError(f"{name} holds no episodes", "Repeat its command to finish it.")
    return scores


def _describe(side: Scores) -> dict[str, Any]:
    mean, low, high = intervals.mean(side.returns, skewed=side.level == "episodes")
    return plain({"name": side.name, "size": len(side.returns), "mean": mean, "ci_low": low, "ci_high": high})
