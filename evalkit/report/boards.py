"""The leaderboard of one environment, with its return distributions and paired differences."""

from collections.abc import Callable, Iterator, Sequence

from evalkit.report import charts, findings
from evalkit.report.document import Block, Document
from evalkit.report.sources import SavedRun
from evalkit.results.comparison import compare_with_best
from evalkit.results.scores import Scores
from evalkit.results.sweep import Row

Opener = Callable[[str], SavedRun | None]
"""Gives the result in a row's folder."""


def state_board(document: Document, env_id: str, board: Sequence[Row]) -> None:
    """Say who is best."""
    name, mean = findings.name_on_board(board[0]), findings.mean_in_words(board[0])
    if len(board) == 1:
        document.state("finding", f"On {env_id}, {name} has a mean return of {mean}.")
    else:
        rivals = findings.board_rivals(board)
        document.state("finding", f"Best on {env_id}: {name}, with a mean return of {mean}; {rivals}.")


def add_board(document: Document, env_id: str, board: Sequence[Row], open_job: Opener, folded: bool = False) -> None:
    """Add the section. Jobs whose results cannot be opened are in the table only."""
    leaders = [(findings.name_on_board(row), open_job(row["folder"])) for row in board[: charts.MOST_ROWS]]
    scores = [Scores.of_result(name, run.result) for name, run in leaders if run and len(run.result.episodes)]
    figures = _figures(scores, len(board), has_best=leaders[0][1] is not None) if len(scores) > 1 else []
    note = "Intervals cover episode luck for these policies, not training runs."
    if len(board) > 1:
        note += " Tied: too close to call against the best."
    blocks = [findings.board_table(board), note, *figures]
    document.add(f"Leaderboard: {env_id}", blocks, findings.board_sample(board), folded)


def _figures(scores: Sequence[Scores], ranked: int, has_best: bool) -> Iterator[Block]:
    scope = "" if len(scores) == ranked else f" The first {len(scores)} of {ranked:,} jobs."
    caption = f"Each box spans the middle half of the episodes, and its whiskers the worst to the best.{scope}"
    yield charts.boxes("Return distributions", caption, "Job", [(each.name, each.returns) for each in scores])
    if not has_best:
        return
    comparisons = [compare_with_best(scores[0], other, ranked) for other in scores[1:]]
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
