"""A sweep as blocks: a leaderboard for each environment, a table of its scenarios, or a suite's or a study's view."""

from collections import defaultdict
from collections.abc import Iterator

from evalkit._util.errors import InputError
from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Lines, Only
from evalkit.results.compare.ranking import leaderboards
from evalkit.results.compare.scenarios import scenario_names
from evalkit.results.experiments.aggregates import compare_methods
from evalkit.results.experiments.selection import select_from
from evalkit.results.experiments.sources import of_sweep
from evalkit.results.sweep import Row, Sweep
from evalkit.settings.metrics import Ranking
from evalkit.views.boards import board_blocks, board_finding
from evalkit.views.cross_play import cross_play_blocks, is_cross_play
from evalkit.views.experiment import experiment_blocks
from evalkit.views.parts import OpenJob
from evalkit.views.result import entry_of
from evalkit.views.scenarios import scenario_blocks
from evalkit.views.suite import suite_blocks


def sweep_blocks(sweep: Sweep, open_job: OpenJob) -> Iterator[Block]:
    ranking, entry = Ranking.of(sweep.rank_by), entry_of(sweep.evaluator)
    if sweep.by_method:
        yield from _by_method(sweep)
    elif "suite" in sweep.details:
        yield from suite_blocks(sweep.details["suite"])
        boards = leaderboards(sweep.rows, ranking).items()
        yield Only("report", (block for each in boards for block in board_blocks(*each, ranking, open_job, True)))
    elif sweep.details and entry.settings.is_study:
        yield from entry.view(sweep.details, lambda folder: open_job(folder or sweep.rows[0]["folder"]))
    elif is_cross_play(sweep.rows):
        yield from cross_play_blocks(sweep.rows, ranking, open_job)
    else:
        yield from _of_jobs(sweep.rows, ranking, open_job)


def _by_method(sweep: Sweep) -> Iterator[Block]:
    try:
        selection = select_from(of_sweep("the sweep", sweep))
    except InputError as error:
        yield f"There is no table, as {error.message}. {error.hint}"
    else:
        yield from experiment_blocks(selection, compare_methods(selection), in_full=False)
        yield from (text for text in selection.warnings if text not in sweep.warnings)
    kept = [run["best"]["kept"] for run in sweep.details.get("runs", []) if run["best"]["kept"]]
    yield Lines([f"Kept {counted(len(kept), 'best checkpoints')} in {sweep.folder}/best"] if kept else [])


def _of_jobs(rows: list[Row], ranking: Ranking, open_job: OpenJob) -> Iterator[Block]:
    names, by_env = scenario_names(rows), defaultdict(list)
    for row in rows:
        # Scenarios that have names belong together, even if they are of several environments.
        by_env[None if "scenario" in row["settings"] else row["env_id"]].append(row)
    for members in by_env.values():
        boards = leaderboards(members, ranking)
        if boards and all(names[row["folder"]] for row in members if row["status"] == "complete"):
            yield from scenario_blocks([row for row in members if names[row["folder"]]], names, ranking, open_job)
            contests = (each for each in boards.items() if len(each[1]) > 1)
            blocks = (block for each in contests for block in board_blocks(*each, ranking, open_job, True))
            yield Only("report", (block for block in blocks if not isinstance(block, Closer)))
            continue
        for title, board in boards.items():
            yield from board_blocks(title, board, ranking, open_job)
            yield from board_finding(title, board, ranking)
