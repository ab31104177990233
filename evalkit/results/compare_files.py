"""Compares saved results and score tables with the first of them."""

import json
from collections.abc import Sequence
from typing import Any

from evalkit._util.errors import InputError
from evalkit._util.files import expanded, plain
from evalkit._util.wording import listed
from evalkit.metrics.summary import mean_of
from evalkit.results.compare.comparison import compare_all
from evalkit.results.compare.score_csv import read_score_csv
from evalkit.results.compare.scores import Scores
from evalkit.results.experiments.aggregates import compare_methods
from evalkit.results.experiments.selection import select_from
from evalkit.results.experiments.sources import open_experiment
from evalkit.results.files import load_result
from evalkit.results.gates.checks import judge, run_checks
from evalkit.results.own_files import RESULT_FILE
from evalkit.results.result import Result
from evalkit.results.saved import Source, named, open_saved
from evalkit.results.sweep import Sweep
from evalkit.settings.compare import CompareSettings
from evalkit.settings.gate import GateSettings
from evalkit.settings.metrics import Ranking, agreed
from evalkit.stats import intervals

FORMAT_VERSION = 1


def compare_saved(sources: Sequence[Source], settings: CompareSettings) -> dict[str, Any]:
    """The contents of comparison.json.

    Raises:
        InputError: A file cannot be read, two cannot be compared, or the gate cannot be judged.
    """
    if settings.by is None:
        return compare_files(sources, settings.gate, settings.column, settings.rank_by)
    experiment = open_experiment(open_saved(sources), settings.rank_by, settings.suite, settings.column)
    return compare_methods(select_from(experiment, settings.select or "last", settings.rank_by))


def comparison_json(comparison: dict[str, Any]) -> str:
    return json.dumps(comparison, indent=2, allow_nan=False) + "\n"


def compare_files(
    sources: Sequence[Source], gate: GateSettings, column: str | None = None, rank_by: str | None = None
) -> dict[str, Any]:
    """Each later one against the first, at a level that holds for all at once."""
    given = named(sources)
    if len(given) < 2:
        hint = "Give the baseline, then the others. by=method compares the methods within one sweep or table."
        raise InputError(f"a comparison needs two results, but got {len(given)}", hint)
    if column is not None and not any(_is_table(*each) for each in given):
        raise InputError(f"--column {column} picks a column of a score table, and none was given", "Leave it out.")
    wanted = [*(bar.metric for bar in gate.bars()), Ranking.of(rank_by).metric]
    sides = [_load(*each, column, wanted) for each in given]
    baseline, *candidates = sides
    # Unless it is told, it takes over what all the runs were told.
    ranking = Ranking.of(rank_by or agreed(side.config.get("rank_by", "return") for side in sides))
    confidence = intervals.corrected(len(candidates))
    warnings = [f"{side.name}: {warning}" for side in sides for warning in side.warnings]
    warnings += gate.warnings(is_sequential=False)
    if unknown := [bar.metric for bar in gate.bars() if bar.against_baseline and not _is_defined(bar.metric, sides)]:
        warnings.append(f"A table does not say how {listed(unknown)} was measured. Check that it is alike in all.")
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


def _is_table(name: str, source: Source) -> bool:
    path = expanded(name)
    return not (isinstance(source, Result | Sweep) or path.is_dir() or path.suffix.lower() == ".json")


def _load(name: str, source: Source, column: str | None, wanted: Sequence[str]) -> Scores:
    path = expanded(name)
    if _is_table(name, source):
        return read_score_csv(path, name, column, wanted)
    if not isinstance(source, Result) and (
        isinstance(source, Sweep) or (path.is_dir() and not (path / RESULT_FILE).exists())
    ):
        hint = "Give the folder of one run; a sweep has one for each job. by=method compares whole sweeps."
        raise InputError(f"{name} holds no {RESULT_FILE}", hint)
    scores = Scores.of_result(name, source if isinstance(source, Result) else load_result(path))
    if not len(scores.values):
        raise InputError(f"{name} holds no episodes", "Repeat its command to finish it.")
    return scores


def _is_defined(metric: str, sides: Sequence[Scores]) -> bool:
    return metric in ("return", "length") or all(side.by(metric, "the gate").definition for side in sides)


def _describe(side: Scores) -> dict[str, Any]:
    means = {}
    for each in map((side.first_alone() if side.lacks_variety else side).by, side.measured):
        of_runs = intervals.mean(each.values, skewed=False) if side.level != "episodes" else None
        means[each.metric] = dict(
            zip(("mean", "ci_low", "ci_high"), of_runs or mean_of(each.values, each.is_rate), strict=True)
        )
    return plain({"name": side.name, "size": len(side.values), **means.pop("return"), "metrics": means})
