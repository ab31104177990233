"""A sweep over policies and opponents as a matrix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evalkit._util.wording import listed, printable
from evalkit.core.blocks import Block, Figure, Finding, Heading, Only, Table
from evalkit.results.compare.scenarios import is_of_the_opponent, of_the_env, player_name
from evalkit.results.names import label, short_paths
from evalkit.results.numbers import MISSING, share, side_by_side
from evalkit.results.sweep import Row
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.views.boards import episodes_each
from evalkit.views.metrics import bounds, estimate_of, mean_cells, title_of
from evalkit.views.parts import OpenJob, actions_of, assumed

_MOST_LABELLED = 10

_Matrix = dict[str, dict[str, Row]]
"""By policy, and then by opponent."""


def is_cross_play(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(any(map(is_of_the_opponent, row["settings"])) for row in rows)


def cross_play_blocks(rows: Sequence[Row], ranking: Ranking, open_job: OpenJob) -> Iterator[Block]:
    """A matrix of the win rate, and one of what ranks, for each environment and scenario."""
    names, _ = short_paths(str(row["settings"].get("opponent")) for row in rows)
    matrices = defaultdict[str, _Matrix](lambda: defaultdict(dict))
    for row in rows:
        theirs = {key.removeprefix("opponent."): v for key, v in row["settings"].items() if is_of_the_opponent(key)}
        path = [names[str(theirs.pop("opponent"))]] if "opponent" in theirs else []
        place = {key: value for key, value in of_the_env(row["settings"], "env").items() if not is_of_the_opponent(key)}
        title = f"{row['env_id']} ({label(place)})" if place else str(row["env_id"])
        matrices[title][player_name(row)][" ".join([*path, label(theirs)]).strip()] = row
    for title, matrix in matrices.items():
        if done := [row for line in matrix.values() for row in line.values() if row["status"] == "complete"]:
            yield from _blocks(title, matrix, done, ranking, open_job)


def _blocks(title: str, matrix: _Matrix, done: list[Row], ranking: Ranking, open_job: OpenJob) -> Iterator[Block]:
    opponents = list(dict.fromkeys(name for line in matrix.values() for name in line))
    first, sample = open_job(done[0]["folder"]), [episodes_each(done)]
    if first and first.env.get("game", {}).get("seats", [])[1:]:
        sample = [f"{sample[0]}, of two games with the seats swapped"]
    if first and "deterministic" not in done[0]["settings"] and first.policy["format"] != "random":
        sample.append(actions_of(first))
    yield Heading(f"Cross-play: {title}", ", ".join(sample))
    for metric in dict.fromkeys(("win", ranking.metric)):
        means = map(_win_rate, done) if metric == "win" else mean_cells(done, metric)
        written = dict(zip((row["folder"] for row in done), map(side_by_side, means), strict=True))
        cells = [
            [
                player,
                *(written.get(row["folder"], row["status"]) if row else MISSING for row in map(line.get, opponents)),
            ]
            for player, line in matrix.items()
        ]
        yield f"{_title(metric)} of each row's policy against each column's opponent:"
        yield Table(["Policy", *opponents], cells, spare_columns=len(opponents) - 1)
        yield Only("report", [_heat_map(matrix, opponents, metric)])
    yield assumed(first, f" for {player_name(done[0])}")
    yield "The 95% intervals cover episode luck for these policies, not training runs."
    unbeaten = [name for name, line in matrix.items() if all(row["tied_with_best"] for row in line.values())]
    if len(matrix) > 1 and len(done) == len(matrix) * len(opponents) and all(_has_interval(row) for row in done):
        who = f"{listed(unbeaten)} {'are' if unbeaten[1:] else 'is'}" if unbeaten else "no policy is"
        yield Finding(f"By {subject_of(ranking.metric)}, {who} best or tied with the best against every opponent.")


def _title(metric: str) -> str:
    return "Win rate" if metric == "win" else title_of(metric)


def _win_rate(row: Row) -> list[str]:
    win = estimate_of(row, "win")
    return [share(win["mean"]), bounds(win, lambda end: f"{100 * (end or 0):.1f}")]


def _has_interval(row: Row) -> bool:
    return row["ci_low"] is not None


def _heat_map(matrix: _Matrix, opponents: list[str], metric: str) -> Figure:
    def mean(row: Row | None) -> Any:
        return estimate_of(row, metric)["mean"] if row else None

    def draw(axes: Any) -> None:
        means = np.array([[mean(line.get(name)) for name in opponents] for line in matrix.values()], float)
        ends = {"vmin": 0, "vmax": 1} if metric == "win" else {}
        image = axes.pcolormesh(
            *(np.arange(size + 1) - 0.5 for size in means.shape[::-1]), means, cmap="viridis", **ends
        )
        axes.set_xticks(range(len(opponents)), map(printable, opponents), rotation=30, ha="right")
        axes.set_yticks(range(len(matrix)), map(printable, matrix))
        axes.set(xlabel="Opponent", ylabel="Policy", ylim=(len(matrix) - 0.5, -0.5))
        axes.grid(False)
        axes.figure.colorbar(image, ax=axes).solids.set_rasterized(False)
        for (row, column), value in np.ndenumerate(means) if max(means.shape) <= _MOST_LABELLED else ():
            if not np.isnan(value):
                text = f"{value:.0%}" if metric == "win" else f"{value:z.3g}"
                axes.text(column, row, text, ha="center", va="center", color="w" if image.norm(value) < 0.6 else "k")

    return Figure(f"{_title(metric)} in cross-play", "Each row's policy against each column's.", draw, 3.6)
