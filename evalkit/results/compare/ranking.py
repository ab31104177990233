"""Looks across a sweep's results: who is best on each environment, and who can't be told from the best."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from evalkit._util.files import plain
from evalkit.core import plugins
from evalkit.results.compare.comparison import compare_with_best
from evalkit.results.compare.scenarios import scenario_names
from evalkit.results.compare.scores import Scores
from evalkit.results.files import load_result
from evalkit.results.result import Result
from evalkit.results.sweep import Row, row_name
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


def rank(rows: list[Row], open_job: Callable[[str], Result], ranking: Ranking) -> list[Row]:
    """The rows with their ranks filled in. Results are read one at a time, so a large sweep needs no more memory."""

    def scores(row: Row) -> Scores:
        return Scores.of_result(row_name(row), open_job(row["folder"]))

    for board in leaderboards(rows, ranking).values():
        best, merits = scores(board[0]), list(map(ranking.merit, board))
        for position, row in enumerate(board):
            tied = not position or compare_with_best(best, scores(row), len(board), ranking).verdict != "worse"
            same_as_above = position and merits[position] == merits[position - 1]
            row["rank"] = board[position - 1]["rank"] if same_as_above else position + 1
            row["gap_to_best"] = plain(ranking.sign * (merits[position] - merits[0]) + 0.0)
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
