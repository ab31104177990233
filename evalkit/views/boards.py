"""The leaderboard of one environment and scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Finding, Heading, Only, Table
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.scenarios import is_of_the_env, player_name
from evalkit.results.compare.scores import Scores
from evalkit.results.names import as_typed, job_names, short_keys, telling, with_short_paths
from evalkit.results.numbers import MISSING, share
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
    with_columns,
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
    shown, in_full = with_short_paths(board)
    yield from long_table(_table(shown, ranking), MOST_ROWS, "rows")
    yield from in_full
    yield assumed(best, f" for {player_name(shown[0])}")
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
        mean_heading(ranking): lambda row: write(ranking.estimate(row)["mean"]),
        "95% interval": lambda row: bounds(ranking.estimate(row), write),
    }
    if any(row["rank"] != 1 for row in board):
        columns["Gap"] = lambda row: "best" if row["rank"] == 1 else gap(row["gap_to_best"])
    if _some_are_tied(board):
        columns["Tied"] = lambda row: "yes" if row["tied_with_best"] else "no"
    if any(row["gate"] for row in board):
        columns["Gate"] = lambda row: row["gate"]["verdict"] if row["gate"] else ""
    (headings, names), numbers = _who_played(board), table_of(columns, board)
    rows = [[*own, *cells] for own, cells in zip(names, numbers.rows, strict=True)]
    table = Table([*headings, *columns], rows, len(headings), sortable=True, minor=("Truncated", "Length", "Gap"))
    table = with_other_metrics(table, board, [ranking.metric])
    truncated = [row["truncation_rate"] for row in board]
    return with_columns(table, [("Truncated", list(map(share, truncated)))] * any(truncated))


def _some_are_tied(board: Sequence[Row]) -> bool:
    """If all the others are, or none, the finding says so."""
    return len({row["tied_with_best"] for row in board[1:]}) > 1


def _who_played(board: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The headings and the cells of a column for each setting that differs."""
    settings = telling([{k: v for k, v in row["settings"].items() if not is_of_the_env(k)} for row in board])
    keys = short_keys(sorted(dict.fromkeys(key for own in settings for key in own), key="policy".__ne__))
    if keys.keys() <= {"policy"}:
        return ["Job"], [[own.get("policy") or player_name(row)] for row, own in zip(board, settings, strict=True)]
    cells = [[as_typed(own.get(key, MISSING)) for key in keys] for own in settings]
    return list(keys.values()), cells


def _figures(board: Sequence[Row], ranking: Ranking, open_job: OpenJob) -> Iterator[Block]:
    if _some_are_tied(board):
        yield "Tied: too close to call against the best."
    shown, named = board[: charts.MOST_ROWS], job_names(board)
    leaders = [(named[row["folder"]], open_job(row["folder"])) for row in shown]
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
        title, names = title_of(metric), [name for name, _ in leaders]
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
