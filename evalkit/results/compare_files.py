"""Compares saved results and score tables with the first of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, plain
from evalkit.metrics.summary import mean_of
from evalkit.results.compare.comparison import compare_all
from evalkit.results.compare.score_csv import read_score_csv
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.gates.checks import judge, run_checks
from evalkit.results.own_files import RESULT_FILE
from evalkit.settings.gate import GateSettings
from evalkit.settings.metrics import Ranking
from evalkit.stats import intervals

FORMAT_VERSION = 1


def compare_files(
    paths: Sequence[str], gate: GateSettings, column: str | None = None, rank_by: str | None = None
) -> dict[str, Any]:
    """The contents of comparison.json: each later path against the first, at a level that holds for all at once.

    Raises:
        InputError: A file cannot be read, two cannot be compared, or the gate cannot be judged.
    """
    if len(paths) < 2:
        raise InputError(f"a comparison needs two results, but got {len(paths)}", "Give the baseline, then the others.")
    if column is not None and all(_is_result(expanded(path)) for path in paths):
        raise InputError(f"--column {column} picks a column of a score table, and none was given", "Leave it out.")
    wanted = [*(bar.metric for bar in gate.bars()), Ranking.of(rank_by).metric]
    sides = [_load(path, column, wanted) for path in paths]
    baseline, *candidates = sides
    # Unless it is told, it takes over what all the runs were told.
    stored = {side.config.get("rank_by") for side in sides}
    ranking = Ranking.of(rank_by or (stored.pop() if len(stored) == 1 else None))
    confidence = intervals.corrected(len(candidates))
    warnings = [f"{side.name}: {warning}" for side in sides for warning in side.warnings]
    warnings += gate.warnings(is_sequential=False)
    comparisons = []
    for candidate in candidates:
        comparison, doubts = compare_all(baseline, candidate, confidence, ranking)
        comparisons.append(comparison | {"gate": judge(gate, run_checks(gate, candidate, baseline, confidence))})
        warnings += doubts
    return {
        "format_version": FORMAT_VERSION,
        "env_id": next(filter(None, (side.env.get("id") for side in sides)), None),
        "results": [_describe(side) for side in sides],
        "comparisons": comparisons,
        "warnings": list(dict.fromkeys(warnings)),
    }


def _is_result(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".json"


def _load(name: str, column: str | None, wanted: Sequence[str]) -> Scores:
    path = expanded(name)
    if not _is_result(path):
        return read_score_csv(path, name, column, wanted)
    if path.is_dir() and not (path / RESULT_FILE).exists():
        raise InputError(f"{name} holds no {RESULT_FILE}", "Give the folder of one run; a sweep has one for each job.")
    scores = Scores.of_result(name, load_result(path))
    if not len(scores.values):
        raise InputError(f"{name} holds no episodes", "Repeat its command to finish it.")
    return scores


def _describe(side: Scores) -> dict[str, Any]:
    means = {}
    for each in map(side.by, side.measured):
        of_runs = intervals.mean(each.values, skewed=False) if side.level != "episodes" else None
        means[each.metric] = dict(
            zip(("mean", "ci_low", "ci_high"), of_runs or mean_of(each.values, each.is_rate), strict=True)
        )
    return plain({"name": side.name, "size": len(side.values), **means.pop("return"), "metrics": means})
