"""A sweep as blocks: a leaderboard for each environment, or a suite's or a study's own view."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Finding, Heading, Only, Table
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.ranking import leaderboards
from evalkit.results.compare.scores import Scores
from evalkit.results.numbers import decimals, interval, mean_in_words, number, share
from evalkit.results.sweep import Row, Sweep, row_name
from evalkit.views import charts
from evalkit.views.parts import OpenJob, actions_of, assumed, long_table, table_of
from evalkit.views.result import entry_of
from evalkit.views.suite import suite_blocks

MOST_ROWS = 60


def sweep_blocks(sweep: Sweep, open_job: OpenJob) -> Iterator[Block]:
    boards, entry = leaderboards(sweep.rows), entry_of(sweep.evaluator)
    if "suite" in sweep.details:
        yield from suite_blocks(sweep.details["suite"])
        yield Only("report", (block for each in boards.items() for block in board_blocks(*each, open_job, True)))
    elif sweep.details and entry.settings.is_study:
        yield from entry.view(sweep.details, lambda folder: open_job(folder or sweep.rows[0]["folder"]))
    else:
        for env_id, board in boards.items():
            yield from board_blocks(env_id, board, open_job)
            yield from board_finding(env_id, board)


def board_blocks(env_id: str, board: Sequence[Row], open_job: OpenJob, folded: bool = False) -> Iterator[Block]:
    """One of ``ranking.leaderboards``. Jobs whose results cannot be opened are in the table only."""
    counts, best = sorted({row["episodes"] or 0 for row in board}), open_job(board[0]["folder"])
    sample = [f"{counts[0]:,} to " * (len(counts) > 1) + f"{counted(counts[-1], 'episodes')} each"]
    yield Only("report", [Heading(f"Leaderboard: {env_id}", sample[0], folded)])
    if best and "deterministic" not in board[0]["settings"] and best.policy["format"] != "random":
        sample.append(actions_of(best))
    yield Only("terminal", [Heading(env_id, ", ".join([*sample, best.timing["device"]] if best else sample))])
    yield from long_table(_table(board), MOST_ROWS, "rows")
    yield assumed(best, f" for {name_on_board(board[0])}")
    yield "Intervals cover episode luck for these policies, not training runs."
    yield Only("report", _figures(board, open_job))
    yield Closer(f"Best on {env_id}: {name_on_board(board[0])}", board[0]["folder"])


def board_finding(env_id: str, board: Sequence[Row]) -> Iterator[Block]:
    """Who is best, and how many cannot be told from it."""
    name, mean = name_on_board(board[0]), mean_in_words(board[0])
    if len(board) == 1:
        yield Only("report", [Finding(f"On {env_id}, {name} has a mean return of {mean}.")])
        return
    tied = sum(bool(row["tied_with_best"]) for row in board[1:])
    rivals = f"{tied:,} of the other {len(board) - 1:,} {'is' if tied == 1 else 'are'} too close to call"
    rivals = {0: "every other job is clearly behind", len(board) - 1: "no other job is clearly behind"}.get(
        tied, rivals
    )
    yield Only("terminal", [f"Best: {name}; {rivals}."])
    yield Only("report", [Finding(f"Best on {env_id}: {name}, with a mean return of {mean}; {rivals}.")])


def name_on_board(row: Row) -> str:
    """A job's name among others of the same environment."""
    settings = {key: value for key, value in row["settings"].items() if key not in ("env", "env.id")}
    return row_name(row | {"settings": settings}) if settings else str(row["policy_path"])


def _table(board: Sequence[Row]) -> Table:
    places = decimals(row["mean"] for row in board)
    columns: dict[str, Any] = {
        "Job": name_on_board,
        "Mean": lambda row: number(row["mean"], places),
        "95% interval": lambda row: interval(row["ci_low"], row["ci_high"], places),
        "Gap": lambda row: "best" if row["rank"] == 1 else number(row["gap_to_best"], places),
        "Tied": lambda row: "yes" if row["tied_with_best"] else "no",
        "Truncated": lambda row: share(row["truncation_rate"]),
    }
    if any(row["success_rate"] is not None for row in board):
        columns["Success"] = lambda row: share(row["success_rate"])
    if any(row["gate"] for row in board):
        columns["Gate"] = lambda row: row["gate"]["verdict"] if row["gate"] else ""
    return table_of(columns, board)


def _figures(board: Sequence[Row], open_job: OpenJob) -> Iterator[Block]:
    if len(board) > 1:
        yield "Tied: too close to call against the best."
    leaders = [(name_on_board(row), open_job(row["folder"])) for row in board[: charts.MOST_ROWS]]
    scores = [Scores.of_result(name, result) for name, result in leaders if result and len(result.episodes)]
    if len(scores) < 2:
        return
    scope = "" if len(scores) == len(board) else f" The first {len(scores)} of {len(board):,} jobs."
    caption = f"Each box spans the middle half of the episodes, and its whiskers the worst to the best.{scope}"
    yield charts.boxes("Return distributions", caption, "Job", [(each.name, each.returns) for each in scores])
    if leaders[0][1] is None:
        return
    comparisons = [compare_with_best(scores[0], other, len(board)) for other in scores[1:]]
    unpaired = sum(each.pairs is None for each in comparisons)
    caption = f"Each job less {scores[0].name}. Intervals are widened to hold at 95% for all pairs of jobs at once."
    if unpaired:
        caption += f" Unpaired, as seeds or settings differ: {unpaired} of {len(comparisons)}."
    if any(each.pairs and each.warnings for each in comparisons):
        caption += " A pair is compared only on the seeds that both played, so it may differ from the table's gap."
    yield charts.intervals(
        "Differences from the best" if unpaired else "Paired differences from the best",
        caption + scope,
        ("Difference in mean return", "Job"),
        [each.name for each in scores],
        [(0, None, None), *(each.difference for each in comparisons)],
        zero=True,
    )
