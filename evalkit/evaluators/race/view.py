"""A race: its finalists, who dropped out when, and its winner."""

from collections.abc import Iterator
from dataclasses import replace

from evalkit._util.wording import counted, listed, without_shared
from evalkit.core.blocks import Block, Closer, Finding, Heading, Lines, Only, Table
from evalkit.results.numbers import Data, whole
from evalkit.settings.metrics import Ranking
from evalkit.views.boards import by_what
from evalkit.views.metrics import in_words, mean_cells, mean_heading, with_other_metrics
from evalkit.views.parts import OpenJob, assumed

_MOST_ROWS = 20


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    for race in details["races"]:
        yield from _race(race, open_job, len(details["races"]) > 1)


def _short(paths: list[str]) -> list[str]:
    """Without the folders that all begin with, and those that a trainer gives every run."""
    names = without_shared(paths, "(?<=/)")
    bare = [name.replace("checkpoints/", "") for name in names]
    return bare if len(set(bare)) == len(set(names)) else names


def _race(race: Data, open_job: OpenJob, has_others: bool) -> Iterator[Block]:
    standings, best, ranking = race["standings"], race["best"], Ranking.of(race["rank_by"])
    paths = [each["path"] for each in standings]
    names = _short(paths) if len(set(paths)) > 1 else paths
    played = sum(each["episodes"] for each in standings) + (best["held_out"] or {}).get("episodes", 0)
    sample = f"{counted(len(standings), 'checkpoints')}, {counted(played, 'episodes')}"
    place = race["env"] + f" ({race['scenario']})" * bool(race["scenario"])
    cost = played / len(standings) / best["episodes"]
    yield Heading(f"Race on {place}", sample + f" ({cost:.0%} of a full sweep)" * (cost < 1))
    marks = ["best", *({True: "tied", False: "", None: "dropped"}[each["tied_with_best"]] for each in standings[1:])]
    rows = [
        [name, whole(each["episodes"]), *cells, mark]
        for name, each, cells, mark in zip(names, standings, mean_cells(standings, ranking.metric), marks, strict=True)
    ]
    table = Table(["Checkpoint", "Episodes", mean_heading(ranking), "95% interval", ""], rows)
    table, finalists = with_other_metrics(table, standings, [ranking.metric, "length"]), race["rounds"][-1]["played"]
    yield Only("terminal", [replace(table, rows=table.rows[: min(finalists, _MOST_ROWS)])])
    yield Only("report", [table])
    short = dict(zip(paths, names, strict=True))
    for each in (each for each in race["rounds"] if each["dropped"]):
        dropped = listed([short[path] for path in each["dropped"]], 2)
        yield Only("terminal", [f"Out after {counted(each['episodes'], 'episodes')}: {dropped}."])
    yield assumed(open_job(best["folder"]), f" for {best['path']}")
    ties = [name for name, mark in zip(names, marks, strict=True) if mark == "tied"]
    said = f"Best{f' on {place}' * has_others}{by_what(ranking)}: {best['path']}."
    said += f" Too close to call: {listed(ties)}." * bool(ties)
    if fresh := best["held_out"]:
        said += f" On fresh seeds it scores {in_words(fresh, ranking.metric)}. Report that: its own score chose it."
    yield Finding(said)
    yield Lines([f"Kept as {best['kept']} in the output folder"] if best["kept"] else [])
    yield Closer(f"Winner on {place}", best["folder"])
