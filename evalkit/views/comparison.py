"""Comparisons as tables."""

from collections.abc import Iterator

from evalkit.core.blocks import Block, Heading, Table
from evalkit.results.numbers import Data, cells, decimals, whole
from evalkit.results.wording import percent
from evalkit.views.metrics import mean_cells, title_of
from evalkit.views.result import comparison_findings, differences, regressions, verdict_blocks

_COVERS = {
    "episodes": "Intervals cover episode luck for these policies, not training runs.",
    "training runs": "Intervals cover training runs: each run's episodes count as one score.",
}


def comparison_blocks(report: Data) -> Iterator[Block]:
    """Each result, its difference from the first, where it regressed, and last the findings."""
    results, comparisons = report["results"], report["comparisons"]
    level, metric = comparisons[0]["intervals_cover"], comparisons[0].get("metric", "return")
    yield Heading(f"Compared with {results[0]['name']}" + (f" on {report['env_id']}" if report["env_id"] else ""))
    rows = [
        [row["name"], whole(row["size"]), *own] for row, own in zip(results, mean_cells(results, metric), strict=True)
    ]
    yield Table(["Result", level.capitalize(), title_of(metric), "95% interval"], rows)
    places = decimals(row[key] for row in comparisons for key in ("difference", "ci_low", "ci_high"))
    counts = ("wins", "losses", "ties")
    rows = [
        [
            row["candidate"],
            *cells(row, places, "difference"),
            *(whole(row[k] if row["paired"] else None) for k in counts),
        ]
        for row in comparisons
    ]
    yield Table(
        ["Result", "Difference", f"{percent(comparisons[0]['confidence'])} interval", *map(str.title, counts)], rows
    )
    for comparison in comparisons:
        yield from differences(comparison)
        yield from regressions(comparison)
    yield _COVERS[level]
    if len(comparisons) > 1:
        yield f"The intervals of the {len(comparisons)} differences are widened so that all hold at once, at 95%."
    for comparison in comparisons:
        yield from comparison_findings(comparison)
        if gate := comparison["gate"]:
            yield from verdict_blocks(gate)
