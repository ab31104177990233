"""Comparisons as tables."""

from collections.abc import Mapping
from typing import Any

from evalkit.results.numbers import MISSING, decimals, interval, number
from evalkit.results.wording import percent
from evalkit_cli.render.console import say, show, table, text
from evalkit_cli.render.result import verdict_line

_COVERS = {
    "episodes": "Intervals cover episode luck for these policies, not training runs.",
    "training runs": "Intervals cover training runs: each run's episodes count as one score.",
}


def show_comparisons(report: Mapping[str, Any]) -> None:
    """Each result, its difference from the first, where it regressed, and last the findings."""
    results, comparisons = report["results"], report["comparisons"]
    baseline, level = results[0]["name"], comparisons[0]["intervals_cover"]
    places = decimals(result["mean"] for result in results)
    means = [
        [row["name"], f"{row['size']:,}", number(row["mean"], places), interval(row["ci_low"], row["ci_high"], places)]
        for row in results
    ]
    show(text(f"Compared with {baseline}" + (f" on {report['env_id']}" if report["env_id"] else ""), "bold"))
    show("", table(["Result", level.capitalize(), "Mean return", "95% interval"], means))
    show("", _differences(comparisons), "")
    for comparison in comparisons:
        show_regressions(comparison)
    say(_COVERS[level])
    if len(comparisons) > 1:
        say(f"The intervals of the {len(comparisons)} differences are widened so that all hold at once, at 95%.")
    for comparison in comparisons:
        say(text(comparison["sentence"], "bold"))
        if comparison["gate"]:
            say(verdict_line(comparison["gate"]))


def show_regressions(comparison: Mapping[str, Any]) -> None:
    """The seeds on which the candidate lost most, if it lost any."""
    if not (worst := comparison["regressions"]):
        return
    returns = [(row["baseline"], row["candidate"], row["candidate"] - row["baseline"]) for row in worst]
    places = decimals(change for _, _, change in returns)
    rows = [[row["env_seed"], *(number(n, places) for n in three)] for row, three in zip(worst, returns, strict=True)]
    show(f"{comparison['candidate']} regressed most on:")
    show(table(["env_seed", "Baseline", "Return", "Difference"], rows, text_columns=0), "")


def _differences(comparisons: list[Mapping[str, Any]]) -> Any:
    places = decimals(row[key] for row in comparisons for key in ("difference", "ci_low", "ci_high"))
    rows = [
        [
            row["candidate"],
            number(row["difference"], places),
            interval(row["ci_low"], row["ci_high"], places),
            *(f"{row[key]:,}" if row["paired"] else MISSING for key in ("wins", "losses", "ties")),
        ]
        for row in comparisons
    ]
    headings = ["Result", "Difference", f"{percent(comparisons[0]['confidence'])} interval", "Wins", "Losses", "Ties"]
    return table(headings, rows)
