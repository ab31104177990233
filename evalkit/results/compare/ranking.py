"""Looks across a sweep's results: who is best on each environment, and who can't be told from the best."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from evalkit._util.files import plain
from evalkit.core import plugins
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.scenarios import scenario_names
from evalkit.results.compare.scores import Scores
from evalkit.results.numbers import Data
from evalkit.results.result import Result
from evalkit.results.sweep import Row
from evalkit.settings.metrics import Ranking

_NOT_STATISTICS = (".yml", ".yaml", ".json", ".py", ".data", ".onnx_data")


def leaderboards(rows: Sequence[Row], ranking: Ranking) -> dict[str, list[Row]]:
    """The complete rows of each environment and scenario, best first. Equal means keep their order."""
    boards, scenarios = defaultdict(list), scenario_names(rows)
    for row in rows:
        if row["status"] == "complete":
            scenario = scenarios[row["folder"]]
            boards[f"{row['env_id']} ({scenario})" if scenario else str(row["env_id"])].append(row)
    return {title: sorted(board, key=lambda row: -ranking.merit(row)) for title, board in boards.items()}


def is_tied(best: Scores, other: Scores, ranked: int, ranking: Ranking) -> bool:
    return compare_with_best(best, other, ranked, ranking).verdict != "worse"


def rank(rows: list[Row], ties: Callable[[Row, Row, int, Ranking], bool], ranking: Ranking) -> list[Row]:
    """The rows with their ranks filled in. ``ties`` is ``is_tied`` for rows."""
    for board in leaderboards(rows, ranking).values():
        merits = list(map(ranking.merit, board))
        for position, row in enumerate(board):
            tied = not position or ties(board[0], row, len(board), ranking)
            same_as_above = position and merits[position] == merits[position - 1]
            row["rank"] = board[position - 1]["rank"] if same_as_above else position + 1
            row["gap_to_best"] = plain(ranking.sign * (merits[position] - merits[0]) + 0.0)
            row["tied_with_best"] = tied
    return rows


def rank_results(rows: list[Row], results: Mapping[str, Result], ranking: Ranking) -> list[Row]:
    """``rank``, with each row's result by its folder."""
    scores = {folder: Scores.of_result(folder, result) for folder, result in results.items()}
    return rank(rows, lambda best, row, *more: is_tied(scores[best["folder"]], scores[row["folder"]], *more), ranking)


def shared_statistics(rows: list[Row], policy_of: Callable[[Row], Data]) -> list[str]:
    """A warning for each statistics file that different checkpoints used: it can only be right for one of them."""
    users = defaultdict(set)
    for row in rows:
        if row["status"] == "complete":
            policy = policy_of(row)
            for path in policy["side_files"]:
                if not path.endswith(_NOT_STATISTICS) and not plugins.addition("format", policy["format"]):
                    users[path].add(policy["sha256"])
    return [
        f"{len(hashes)} different checkpoints share {path}. Statistics change during training, so it fits one of "
        "them at most, and the others may score too low. Save statistics with each checkpoint."
        for path, hashes in users.items()
        if len(hashes) > 1
    ]
