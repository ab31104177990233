"""The leaderboard of one environment and scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Finding, Heading, Only, Table
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.scenarios import player_name
from evalkit.results.compare.scores import Scores
from evalkit.results.numbers import share
from evalkit.results.sweep import Row
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.views import charts
from evalkit.views.metrics import (
    bounds,
    change_in_rate,
    estimate_of,
    formatter,
    heading_of,
    in_words,
    mean_heading,
    metrics_of,
    title_of,
    with_other_metrics,
)
from evalkit.views.parts import OpenJob, actions_of, assumed, long_table, table_of

MOST_ROWS = 60


def board_blocks(
    title: str, board: Sequence[Row], ranking: Ranking, open_job: OpenJob, folded: bool = False
) -> Iterator[Block]:
    """One of ``ranking.leaderboards``. Jobs whose results cannot be opened are in the table only."""
    best, sample = open_job(board[0]["folder"]), [episodes_each(board)]
    yield Only("report", [Heading(f"Leaderboard: {title}", sample[0], folded)])
    if best and "deterministic" not in board[0]["settings"] and best.policy["format"] != "random":
        sample.append(actions_of(best))
    yield Only("terminal", [Heading(title, ", ".join([*sample, best.timing["device"]] if best else sample))])
    yield from long_table(_table(board, ranking), MOST_ROWS, "rows")
    yield assumed(best, f" for {player_name(board[0])}")
    yield "Intervals cover episode luck for these policies, not training runs."
    yield Only("report", _figures(board, ranking, open_job))
    yield Closer(f"Best on {title}: {player_name(board[0])}", board[0]["folder"])


def episodes_each(rows: Sequence[Row]) -> str:
    counts = sorted({row["episodes"] or 0 for row in rows})
    return f"{counts[0]:,} to " * (len(counts) > 1) + f"{counted(counts[-1], 'episodes')} each"


def board_finding(title: str, board: Sequence[Row], ranking: Ranking) -> Iterator[Block]:
    """Who is best, and how many cannot be told from it."""
    name, mean = player_name(board[0]), f"a {subject_of(ranking.metric)} of {in_words(board[0], ranking.metric)}"
    if len(board) == 1:
        yield Only("report", [Finding(f"On {title}, {name} has {mean}.")])
        return
    yield Only("terminal", [f"Best{by_what(ranking)}: {name}; {rivals(board)}."])
    yield Only("report", [Finding(f"Best on {title}{by_what(ranking)}: {name}, with {mean}; {rivals(board)}.")])


def by_what(ranking: Ranking) -> str:
    return "" if ranking == Ranking() else f" by {'highest' if ranking.sign > 0 else 'lowest'} {ranking.metric}"


def rivals(board: Sequence[Row]) -> str:
    tied = sum(bool(row["tied_with_best"]) for row in board[1:])
    some = f"{tied:,} of the other {len(board) - 1:,} {'is' if tied == 1 else 'are'} too close to call"
    return {0: "every other job is clearly behind", len(board) - 1: "no other job is clearly behind"}.get(tied, some)


def _table(board: Sequence[Row], ranking: Ranking) -> Table:
    write = formatter(ranking.metric, (ranking.estimate(row)["mean"] for row in board))
    gap = change_in_rate if ranking.metric == "success" else write
    columns: dict[str, Any] = {
        "Job": player_name,
        mean_heading(ranking): lambda row: write(ranking.estimate(row)["mean"]),
        "95% interval": lambda row: bounds(ranking.estimate(row), write),
        "Gap": lambda row: "best" if row["rank"] == 1 else gap(row["gap_to_best"]),
        "Tied": lambda row: "yes" if row["tied_with_best"] else "no",
        "Truncated": lambda row: share(row["truncation_rate"]),
    }
    if any(row["success_rate"] is not None for row in board) and ranking.metric != "success":
        columns["Success"] = lambda row: share(row["success_rate"])
    if any(row["gate"] for row in board):
        columns["Gate"] = lambda row: row["gate"]["verdict"] if row["gate"] else ""
    return with_other_metrics(table_of(columns, board), board, (ranking.metric, "success"))


def _figures(board: Sequence[Row], ranking: Ranking, open_job: OpenJob) -> Iterator[Block]:
    if len(board) > 1:
        yield "Tied: too close to call against the best."
    shown = board[: charts.MOST_ROWS]
    leaders = [(player_name(row), open_job(row["folder"])) for row in shown]
    scores = [Scores.of_result(name, result) for name, result in leaders if result and len(result.episodes)]
    if len(scores) < 2:
        return
    scope = "" if len(scores) == len(board) else f" The first {len(scores)} of {len(board):,} jobs."
    if ranking.metric != "success":
        caption = f"Each box spans the middle half of the episodes, and its whiskers the worst to the best.{scope}"
        label, samples = heading_of(ranking.metric), [(each.name, each.by(ranking.metric).values) for each in scores]
        yield charts.boxes(f"{label} distributions", caption, (label, "Job"), samples)
    if leaders[0][1] is not None:
        yield _differences(scores, len(board), ranking, scope)
    for metric in (metric for metric in metrics_of(shown) if metric not in (ranking.metric, "length")):
        estimates = [charts.estimate(estimate_of(row, metric), "mean") for row in shown]
        title, names = title_of(metric), [player_name(row) for row in shown]
        yield charts.intervals(title, f"With its 95% interval.{scope}", (title, "Job"), names, estimates)


def _differences(scores: Sequence[Scores], ranked: int, ranking: Ranking, scope: str) -> Block:
    comparisons = [compare_with_best(scores[0], other, ranked, ranking) for other in scores[1:]]
    unpaired = sum(each.pairs is None for each in comparisons)
    caption = f"Each job less {scores[0].name}. Intervals are widened to hold at 95% for all pairs of jobs at once."
    if unpaired:
        caption += f" Unpaired, as seeds or settings differ: {unpaired} of {len(comparisons)}."
    if any(each.pairs and each.warnings for each in comparisons):
        caption += " A pair is compared only on the seeds that both played, so it may differ from the table's gap."
    return charts.intervals(
        "Differences from the best" if unpaired else "Paired differences from the best",
        caption + scope,
        (f"Difference in {subject_of(ranking.metric)}", "Job"),
        [each.name for each in scores],
        [(0, None, None), *(each.difference for each in comparisons)],
        zero=True,
    )
