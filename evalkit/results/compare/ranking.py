"""Looks across a sweep's results: who is best on each environment, and who can't be told from the best."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from evalkit._util.files import plain
from evalkit.core import plugins
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.sweep import Row, row_name

_NOT_STATISTICS = (".yml", ".yaml", ".json", ".py", ".data", ".onnx_data")


def leaderboards(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """The complete rows of each environment, best first. Equal means keep their order."""
    boards = defaultdict(list)
    for row in rows:
        if row["status"] == "complete":
            boards[str(row["env_id"])].append(row)
    return {env_id: sorted(board, key=lambda row: -(row["mean"] or 0.0)) for env_id, board in boards.items()}


def rank(rows: list[Row], out: Path) -> list[Row]:
    """The rows with their ranks filled in. Results are read one at a time, so a large sweep needs no more memory."""

    def scores(row: Row) -> Scores:
        return Scores.of_result(row_name(row), load_result(out / row["folder"]))

    for board in leaderboards(rows).values():
        best = scores(board[0])
        for position, row in enumerate(board):
            tied = not position or compare_with_best(best, scores(row), ranked=len(board)).verdict != "worse"
            same_as_above = position and row["mean"] == board[position - 1]["mean"]
            row["rank"] = board[position - 1]["rank"] if same_as_above else position + 1
            row["gap_to_best"] = plain((row["mean"] or 0.0) - (board[0]["mean"] or 0.0))
            row["tied_with_best"] = tied
    return rows


def shared_statistics(rows: list[Row], out: Path) -> list[str]:
    """A warning for each statistics file that different checkpoints used: it can only be right for one of them."""
    users = defaultdict(set)
    for row in rows:
        if row["status"] == "complete":
            policy = load_result(out / row["folder"]).policy
            for path in policy["side_files"]:
                if not path.endswith(_NOT_STATISTICS) and not plugins.addition("format", policy["format"]):
                    users[path].add(policy["sha256"])
    return [
        f"{len(hashes)} different checkpoints share {path}. Statistics change during training, so it fits one of "
        "them at most, and the others may score too low. Save statistics with each checkpoint."
        for path, hashes in users.items()
        if len(hashes) > 1
    ]
