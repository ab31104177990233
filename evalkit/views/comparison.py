"""Comparisons as tables."""

from collections.abc import Iterator

from evalkit.core.blocks import Block, Finding, Heading, Table
from evalkit.results.numbers import Data, cells, decimals, whole
from evalkit.results.wording import percent
from evalkit.views.result import regressions

_COVERS = {
    "episodes": "Intervals cover episode luck for these policies, not training runs.",
    "training runs": "Intervals cover training runs: each run's episodes count as one score.",
}


def comparison_blocks(report: Data) -> Iterator[Block]:
    """Each result, its difference from the first, where it regressed, and last the findings."""
    results, comparisons = report["results"], report["comparisons"]
    level, places = comparisons[0]["intervals_cover"], decimals(result["mean"] for result in results)
    yield Heading(f"Compared with {results[0]['name']}" + (f" on {report['env_id']}" if report["env_id"] else ""))
    rows = [[row["name"], whole(row["size"]), *cells(row, places, "mean")] for row in results]
    yield Table(["Result", level.capitalize(), "Mean return", "95% interval"], rows)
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
        yield from regressions(comparison)
    yield _COVERS[level]
    if len(comparisons) > 1:
        yield f"The intervals of the {len(comparisons)} differences are widened so that all hold at once, at 95%."
    for comparison in comparisons:
        yield Finding(comparison["sentence"])
        if gate := comparison["gate"]:
            yield Finding(gate["sentence"], gate["verdict"])
