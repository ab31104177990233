"""Reads the score tables of other tools, as they write them and as spreadsheets save them again."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from pathlib import Path

import numpy as np

from evalkit._util.errors import InputError, did_you_mean
from evalkit._util.files import read_text
from evalkit.core.episodes import COLUMNS, LARGEST_VALUE
from evalkit.metrics.summary import return_warnings
from evalkit.results.compare.scores import Scores
from evalkit.results.files import PARTIAL_COLUMN, load_result
from evalkit.results.own_files import EPISODES_FILE, RESULT_FILE, is_own
from evalkit.stats.across_runs import ENOUGH_RUNS

_RETURN_COLUMN = re.compile(r"r|((episode|episodic|ep|eval|total)_)?(return|reward|score)s?")
_SEED_COLUMNS = ("env_seed", "episode_seed", "seed")
_RUN_COLUMNS = ("run", "run_id", "training_seed", "train_seed")
_FLAGS = {"true": 1, "1": 1, "false": 0, "0": 0, "": 0}
_ENV_COLUMNS = ("env", "env_id", "environment", "task", "game")
_SUMMARY_LABEL = re.compile(r"(grand )?totals?|sum|mean|average|avg|median|std|stdev|min|max|count", re.IGNORECASE)
# Stable-Baselines3's Monitor starts its file with a line of JSON, whose quotes a spreadsheet doubles.
_MONITOR_ENV = re.compile(r'^"?#\{.*env_id"+: *"+(?!None")([^"]+)"', re.MULTILINE)

# The semicolon comes first: it is also the one that leaves a lone column of decimal commas whole.
_DELIMITERS = ";,\t|"
_HEADER_WITHIN_ROWS = 100
_NUMBER = r"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{0}' ]\d{{3}})+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
_NUMBER_BY_DECIMAL_MARK = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}

_Row = tuple[int, list[str]]  # A line number, and that line's cells.


@dataclass(frozen=True)
class _Table:
    path: Path
    names: list[str]
    delimiter: str
    rows: list[_Row]

    def cells(self, *names: str) -> list[str] | None:
        """The first of these columns that the table has."""
        position = next((self.names.index(name) for name in names if name in self.names), None)
        if position is None:
            return None
        return [cells[position] if position < len(cells) else "" for _, cells in self.rows]


def read_score_csv(path: Path, name: str, column: str | None = None, wanted: Collection[str] = ()) -> Scores:
    """The returns in a table with a row for each episode, from ``column`` or else the one that is named like returns.

    Length and success are read too, as are the ``wanted`` metrics and all those of evalkit's own table.
    A run column, or a seed that repeats, marks training runs; their means are then what is compared.

    Raises:
        InputError: The column is missing or ambiguous, or a cell is not plainly one number.
    """
    text = read_text(path)
    table, warnings = _read_table(path, text, column)
    signs = _signs_of_a_partial_run(table, text)
    complete, warnings = not signs, [*warnings, *signs]
    returns = _numbers(table, _return_column(table, column))
    env, measured = _env(table, text), {"return": returns} | _metrics(table, wanted)
    runs, seeds = table.cells(*_RUN_COLUMNS), table.cells(*_SEED_COLUMNS)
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
    warnings += return_warnings(returns)
    return Scores(name, measured, env, _seeds(seeds), first_obs_hash, complete=complete, warnings=warnings)


def _metrics(table: _Table, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """A column that nobody asked for is left out if it is not plainly numbers."""
    own = table.names[len(COLUMNS) :] if table.names[: len(COLUMNS)] == list(COLUMNS) else []
    spelled = {_column_name(name): name for name in wanted}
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
                values = np.array(flags, float) if is_flag else _numbers(table, name)
                if metric == "success" and not np.isin(values, (0, 1)).all():
                    raise InputError(f"{table.path}: {name} holds other values than true, false, 1 and 0")
                measured[metric] = values
            except InputError:
                if metric in wanted:
                    raise
    return measured


def _signs_of_a_partial_run(table: _Table, text: str) -> list[str]:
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


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [unicodedata.normalize("NFKC", cell).strip().replace("\u2212", "-") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path} line {reader.line_num} is not CSV: {error}", "Check the path.") from error


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lstrip("# ").lower())


def _is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_BY_DECIMAL_MARK.values())


def _is_wanted(name: str, column: str | None) -> bool:
    return name == _column_name(column) if column else bool(_RETURN_COLUMN.fullmatch(name))


def _find_header(path: Path, text: str, column: str | None) -> tuple[str, _Row]:
    """The delimiter and the header: the first row that names the returns, at best right above a number."""
    candidates = []
    for delimiter in _DELIMITERS:
        top = list(islice(_rows(path, text, delimiter), _HEADER_WITHIN_ROWS))
        if top and column is None and all(len(cells) == 1 and _is_number(cells[0]) for _, cells in top):
            return delimiter, (0, ["return"])
        for (line, cells), (_, below) in pairwise([*top, (0, [])]):
            wanted = [_is_wanted(_column_name(cell), column) for cell in cells]
            over_number = [
                _is_number(under) and not _is_number(cell) for cell, under in zip(cells, below, strict=False)
            ]
            both = any(map(min, wanted, over_number))
            candidates.append(((both, any(wanted), any(over_number), -line, len(cells)), delimiter, (line, cells)))
    if not candidates:
        raise InputError(f"{path} is empty", "Give a table with a header and a row for each episode.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _read_table(path: Path, text: str, column: str | None) -> tuple[_Table, list[str]]:
    delimiter, (header_line, header) = _find_header(path, text, column)
    names = [_column_name(cell) for cell in header]
    if not any(_is_wanted(name, column) for name in names):
        missing = f"no column {column!r}" if column else "no column that is named like returns"
        hint = did_you_mean(column or "return", header) or "Name the one to compare with --column."
        raise InputError(f"{path} has {missing}; its columns are: {', '.join(header)[:300]}", hint)
    rows, warnings = [], []
    for line, cells in _rows(path, text, delimiter):
        if line <= header_line or cells == header or cells[0].startswith(("# ", "#{")):
            continue
        if _SUMMARY_LABEL.fullmatch(label := next(filter(None, cells)).rstrip(":")):
            warnings.append(f"Line {line} is left out, as {label!r} marks a summary and not an episode.")
        elif len(cells) > len(names):
            raise InputError(
                f"{path} line {line} has {len(cells)} cells, but the header has {len(names)}",
                "If the numbers have decimal commas, separate the columns with semicolons.",
            )
        else:
            rows.append((line, cells))
    if not rows:
        raise InputError(f"{path} has a header but no episodes", "Give a table with a row for each episode.")
    # Beneath a first column of numbers, such as the episodes', a row with a word or nothing there is a total.
    numbered = list(takewhile(lambda row: _is_number(row[1][0]), rows))
    rest = rows[len(numbered) :]
    labels_episodes = not _is_wanted(names[0], column) and names[0] not in _RUN_COLUMNS
    if labels_episodes and len(rest) < len(numbered) and not any(_is_number(cells[0]) for _, cells in rest):
        warnings += [
            f"Line {line} is left out, as its {header[0]!r} is no number like those above." for line, _ in rest
        ]
        rows = numbered
    return _Table(path, names, delimiter, rows), warnings


def _require_one_row_each(table: _Table, runs: list[str] | None) -> None:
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


def _return_column(table: _Table, column: str | None) -> str:
    found = [name for name in table.names if _is_wanted(name, column)]
    if found.count("return") == 1:
        return "return"
    if len(found) > 1:
        raise InputError(
            f"{table.path} has several columns that could hold the returns: {', '.join(found)}",
            "Name one with --column." if len(set(found)) > 1 else "Rename all but one.",
        )
    return found[0]


def _numbers(table: _Table, name: str) -> np.ndarray:
    cells = table.cells(name) or []

    def refusal(position: int, problem: str, hint: str) -> InputError:
        return InputError(
            f"{table.path} line {table.rows[position][0]}: {name} is {cells[position]!r}, {problem}", hint
        )

    marks = set(_NUMBER_BY_DECIMAL_MARK)
    for position, cell in enumerate(cells):
        marks = {mark for mark in marks if _NUMBER_BY_DECIMAL_MARK[mark].fullmatch(cell)}
        if not marks and _is_number(cell):
            raise refusal(position, "but earlier rows have another decimal mark", "Use one decimal mark throughout.")
        if not marks:
            raise refusal(position, "which is not a number", "Correct or remove that row.")
    mark = min(marks)
    if len(marks) > 1:
        marked = [position for position, cell in enumerate(cells) if "." in cell or "," in cell]
        mark = "," if any("," in cells[position] for position in marked) else "."
        if marked and _may_group_thousands(table, mark, beside_whole_numbers=len(marked) < len(cells)):
            problem = "where the mark could be a decimal one or group thousands"
            raise refusal(marked[0], problem, "Save the column without thousands separators, or with four decimals.")
    spelling = str.maketrans(mark, ".", "., '".replace(mark, ""))
    numbers = [float(cell.translate(spelling)) for cell in cells]
    for position, number in enumerate(numbers):
        if abs(number) > LARGEST_VALUE:
            raise refusal(position, "which is too large", "Correct or remove that row.")
    return np.array(numbers)


def _may_group_thousands(table: _Table, mark: str, beside_whole_numbers: bool) -> bool:
    """Whether to doubt a column whose every mark, as in 1,234, has exactly three digits after it."""
    if table.delimiter == ";" and len(table.names) > 1:
        return beside_whole_numbers
    return mark == "," or (beside_whole_numbers and table.delimiter != ",")


def _seeds(cells: Sequence[str] | None) -> np.ndarray | None:
    """The seeds, if each episode has a whole number of its own."""
    matches = [re.fullmatch(r"(\d{1,18})([.,]0{1,2})?", cell) for cell in cells or []]
    seeds = [int(match[1]) for match in matches if match]
    return np.array(seeds) if seeds and len(set(seeds)) == len(matches) else None


def _env(table: _Table, text: str) -> dict[str, str]:
    ids = sorted(set(table.cells(*_ENV_COLUMNS) or _MONITOR_ENV.findall(text)) - {""})
    if len(ids) > 1:
        raise InputError(
            f"{table.path} mixes {len(ids)} environments, among them {ids[0]} and {ids[1]}",
            "Returns of different environments cannot be pooled. Give each a file of its own.",
        )
    return {"id": ids[0]} if ids else {}
