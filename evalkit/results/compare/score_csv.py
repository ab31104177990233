"""The episodes in another tool's table of scores."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from evalkit._util.errors import InputError
from evalkit._util.files import read_text
from evalkit.core.episodes import COLUMNS
from evalkit.metrics.summary import VARY, all_equal, return_warnings
from evalkit.results.compare.csv_table import (
    RUN_COLUMNS,
    CsvTable,
    column_name,
    numbers,
    read_table,
    return_column,
    whole_numbers,
)
from evalkit.results.compare.scores import Scores
from evalkit.results.files import PARTIAL_COLUMN, load_result
from evalkit.results.own_files import EPISODES_FILE, RESULT_FILE, is_own
from evalkit.settings import games
from evalkit.stats.across_runs import ENOUGH_RUNS

_SEED_COLUMNS = ("env_seed", "episode_seed", "seed")
_FLAGS = {"true": 1, "1": 1, "false": 0, "0": 0, "": 0}
_ENV_COLUMNS = ("env", "env_id", "environment", "task", "game")
# Stable-Baselines3's Monitor starts its file with a line of JSON, whose quotes a spreadsheet doubles.
_MONITOR_ENV = re.compile(r'^"?#\{.*env_id"+: *"+(?!None")([^"]+)"', re.MULTILINE)


def read_score_csv(path: Path, name: str, column: str | None = None, wanted: Collection[str] = ()) -> Scores:
    """The returns in a table with a row for each episode, from ``column`` or else the one that is named like returns.

    Length and success are read too, as are the ``wanted`` metrics and all those of evalkit's own table.
    A run column, or a seed that repeats, marks training runs; their means are then what is compared.

    Raises:
        InputError: The column is missing or ambiguous, or a cell is not plainly one number.
    """
    text = read_text(path)
    table, warnings = read_table(path, text, column)
    signs = _signs_of_a_partial_run(table, text)
    complete, warnings = not signs, [*warnings, *signs]
    returns = numbers(table, return_column(table, column))
    env, measured = _env(table, text), {"return": returns} | _metrics(table, wanted)
    runs, seeds = table.cells(*RUN_COLUMNS), table.cells(*_SEED_COLUMNS)
    if runs is None and "seed" in table.names and len(set(labels := table.cells("seed") or [])) < len(returns):
        runs = labels
    _require_one_row_each(table, runs)
    if runs and len(set(runs)) > 1:
        _, run = np.unique(runs, return_inverse=True)
        means = {metric: np.bincount(run, values) / np.bincount(run) for metric, values in measured.items()}
        if len(set(runs)) < ENOUGH_RUNS:
            warnings.append(f"{len(set(runs))} training runs are too few to trust; {ENOUGH_RUNS} or more are better.")
        return Scores(name, means, env, level="training runs", complete=complete, warnings=warnings)
    hashes = table.cells("first_obs_hash")
    # A spreadsheet rewrites a hash that looks like a number, and then the column proves nothing.
    intact = hashes and all(re.fullmatch("[0-9a-f]{16}", cell) for cell in hashes)
    first_obs_hash = np.array(hashes, "S16") if intact else None
    scores = Scores(
        name,
        measured,
        env,
        _seeds(seeds and whole_numbers(table, seeds)),
        first_obs_hash,
        complete=complete,
        warnings=warnings,
    )
    is_of_a_game = _is_ours(table) and (games.ILLEGAL in measured or measured.keys() >= set(games.OUTCOMES))
    if played := _game_beside(path, scores):
        known = {key: getattr(played, key) for key in ("env", "code", "config", "lacks_variety")}
        scores = replace(scores, **known)
    elif is_of_a_game:
        columns = [*measured.values(), *([] if first_obs_hash is None else [first_obs_hash])]
        scores = replace(scores, is_bare_game=True, lacks_variety=all(map(all_equal, columns)))
        warnings.append(
            f"Without its {RESULT_FILE}, nothing says who played the other agents, or by what settings. Check that "
            "they are alike in all."
        )
    if scores.lacks_variety and len(returns) > 1:
        return replace(scores, warnings=[*warnings, f"All {len(returns):,} rows count as one, being alike. {VARY}"])
    return replace(scores, warnings=[*warnings, *return_warnings(returns)])


def _game_beside(path: Path, table: Scores) -> Scores | None:
    """The result in the table's folder, if it is of a game of several agents and has each of the table's rows."""
    if table.env_seed is None or "length" not in table.measured or not is_own(file := path.with_name(RESULT_FILE)):
        return None
    with suppress(InputError):
        if "game" in (result := load_result(file)).env:
            played = Scores.of_result(table.name, result)
            _, ours, theirs = np.intersect1d(table.env_seed, result.episodes.env_seed, return_indices=True)
            columns = table.measured.keys() & played.measured.keys()
            agree = all(np.allclose(table.measured[name][ours], played.measured[name][theirs]) for name in columns)
            return played if agree and len(ours) == len(table.values) else None
    return None


def _is_ours(table: CsvTable) -> bool:
    return table.names[: len(COLUMNS)] == list(COLUMNS)


def _metrics(table: CsvTable, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """A column that nobody asked for is left out if it is not plainly numbers."""
    own = table.names[len(COLUMNS) :] if _is_ours(table) else []
    spelled = {column_name(name): name for name in wanted}
    columns: dict[str, tuple[str, ...]] = {
        spelled.get(name, name): (name,) for name in (*own, *spelled) if name not in ("return", PARTIAL_COLUMN)
    }
    columns |= {"success": ("success", "is_success"), "length": ("length", "l", "episode_length", "ep_length")}
    measured = {}
    for metric, names in columns.items():
        if (name := next((name for name in names if name in table.names), None)) and any(
            cells := table.cells(name) or []
        ):
            flags = [_FLAGS.get(cell.lower()) for cell in cells]
            try:
                is_flag = None not in flags and (metric == "success" or all(cells))
                values = np.array(flags, float) if is_flag else numbers(table, name, are_whole=metric == "length")
                if metric == "success" and not np.isin(values, (0, 1)).all():
                    raise InputError(f"{table.path}: {name} holds other values than true, false, 1 and 0")
                measured[metric] = values
            except InputError:
                if metric in wanted:
                    raise
    return measured


def _signs_of_a_partial_run(table: CsvTable, text: str) -> list[str]:
    """A warning for each. Half a row is taken out of the table."""
    *earlier, (line, last) = table.rows
    signs, result = [], table.path.with_name(RESULT_FILE)
    is_unended = not text.endswith(("\n", "\r")) and line == len(re.findall(r"\r\n?|\n", text)) + 1
    if earlier and is_unended and len(last) < min(len(cells) for _, cells in earlier):
        table.rows.pop()
        signs.append(f"Line {line} is left out: it stops midway, so the file is cut off or still being written.")
    # A table from before the column was there is known by the result beside it.
    is_beside = table.path.name == EPISODES_FILE and is_own(table.path) and is_own(result)
    if PARTIAL_COLUMN in table.names or (is_beside and load_result(result).status != "complete"):
        signs.append("The run did not finish. Short episodes finish first, so these may be biased.")
    return signs


def _require_one_row_each(table: CsvTable, runs: list[str] | None) -> None:
    """Refuse rows that are steps, or episodes of several policies with nothing that tells them apart."""
    if runs and any(runs) and not all(runs):
        line = table.rows[runs.index("")][0]
        raise InputError(f"{table.path} line {line} names no run", "Unmerge the cells, and fill in every row's run.")
    episodes, seen = table.cells("episode") or [], set()
    for position, episode in enumerate(episodes):
        key = (runs[position] if runs else "", episode)
        if key in seen:
            raise InputError(
                f"{table.path} line {table.rows[position][0]} is episode {episode} again",
                "Give one row for each episode of one policy. A column named run marks several training runs.",
            )
        seen.add(key)


def _seeds(cells: Sequence[str] | None) -> np.ndarray | None:
    """The seeds, if each episode has a whole number of its own."""
    matches = [re.fullmatch(r"(\d{1,18})([.,]0{1,2})?", cell) for cell in cells or []]
    seeds = [int(match[1]) for match in matches if match]
    return np.array(seeds) if seeds and len(set(seeds)) == len(matches) else None


def _env(table: CsvTable, text: str) -> dict[str, str]:
    ids = sorted(set(table.cells(*_ENV_COLUMNS) or _MONITOR_ENV.findall(text)) - {""})
    if len(ids) > 1:
        raise InputError(
            f"{table.path} mixes {len(ids)} environments, among them {ids[0]} and {ids[1]}",
            "Returns of different environments cannot be pooled. Give each a file of its own.",
        )
    return {"id": ids[0]} if ids else {}
