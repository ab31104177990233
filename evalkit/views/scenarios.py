"""Policies across scenarios: who is best in each, and where each does worst."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from evalkit._util.wording import counted, listed
from evalkit.core.blocks import Block, Closer, Finding, Heading, Only, Table
from evalkit.results.compare.scenarios import player_name
from evalkit.results.names import with_short_paths
from evalkit.results.numbers import MISSING, Data
from evalkit.results.sweep import Row
from evalkit.results.wording import how_rare, percent
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.views import charts
from evalkit.views.boards import MOST_ROWS, by_what, episodes_each, rivals
from evalkit.views.metrics import (
    UNKNOWN,
    compared_metrics,
    difference_cells,
    estimate_of,
    heading_of,
    in_words,
    mean_cells,
    metrics_of,
    title_of,
    with_other_metrics,
)
from evalkit.views.parts import OpenJob, assumed, long_table

_MOST_PLAYERS = 12
_WITH_INTERVALS = 2  # players, at most

Grid = Mapping[str, Mapping[str, Row]]
"""The rows by scenario, and then by who played."""


def scenario_blocks(
    rows: Sequence[Row], names: Mapping[str, str], ranking: Ranking, open_job: OpenJob
) -> Iterator[Block]:
    """``names`` are those of ``scenario_names``."""
    grid: dict[str, dict[str, Row]] = defaultdict(dict)
    rows, in_full = with_short_paths(rows)
    for row in rows:
        grid[names[row["folder"]]][player_name(row)] = row
    done = [row for row in rows if row["status"] == "complete"]
    players = list(dict.fromkeys(map(player_name, done)))
    against = _baselines(done, open_job)
    envs = listed(list(dict.fromkeys(str(row["env_id"]) for row in done)))
    yield Heading(f"{envs} in {counted(len(grid), 'scenarios')}", episodes_each(done))
    yield f"{title_of(ranking.metric)}{', lower being better' * (ranking.sign < 0)}:"
    yield from long_table(_by_player(grid, players[:_MOST_PLAYERS], against, ranking), MOST_ROWS, "scenarios")
    if len(players) > 1:
        yield "* is the best in its scenario, or too close to call against it."
    yield from in_full
    if len(players) > _MOST_PLAYERS:
        yield f"summary.csv has the other {counted(len(players) - _MOST_PLAYERS, 'policies')}."
    if against:
        yield from _differences(done, names, against, len(players) > 1)
    elif len(metrics_of(done)) > 1:
        done = [row for each in grid.values() for row in each.values() if row["status"] == "complete"]
        keys = [[names[row["folder"]], *[player_name(row)] * (len(players) > 1)] for row in done]
        table = Table(["Scenario", "Policy"][: len(keys[0])], keys, len(keys[0]), sortable=True)
        table = with_other_metrics(table, done, [ranking.metric])
        yield from ["The other means:", *long_table(table, MOST_ROWS, "rows")] if table.spare_columns else [table.note]
    yield Only("report", _figures(done, names, against))
    yield assumed(open_job(done[0]["folder"]), f" for {players[0]}")
    yield "Intervals cover episode luck within each scenario, not training runs."
    yield from _findings(grid, players[:_MOST_PLAYERS], against, ranking)


def _baselines(rows: Sequence[Row], open_job: OpenJob) -> dict[str, Data]:
    """The comparison of each row with its baseline, by folder. A large sweep is not worth opening for it."""
    results = {row["folder"]: open_job(row["folder"]) for row in rows[:MOST_ROWS]}
    compared = {folder: result.details.get("baseline", {}) for folder, result in results.items() if result}
    return {folder: each for folder, each in compared.items() if "metrics" in each}


def _baseline_name(against: Mapping[str, Data]) -> str:
    names = {each["baseline"] for each in against.values()}
    return names.pop() if len(names) == 1 else "the baseline"


def _by_player(grid: Grid, players: Sequence[str], against: Mapping[str, Data], ranking: Ranking) -> Table:
    done = [row for each in grid.values() for row in each.values() if row["status"] == "complete"]
    theirs = []
    for each in grid.values():
        compared = (
            against[row["folder"]]["metrics"][ranking.metric] for row in each.values() if row["folder"] in against
        )
        estimate = UNKNOWN | {"mean": next((each["baseline_mean"] for each in compared), None)}
        theirs.append({**estimate, "metrics": {ranking.metric: estimate}})
    written = mean_cells([*done, *theirs], ranking.metric)
    cells = {row["folder"]: own for row, own in zip(done, written, strict=False)}

    def cell(row: Row | None) -> str:
        if row is None or row["status"] != "complete":
            return row["status"] if row else MISSING
        mean, ends = cells[row["folder"]]
        star = "*" if row["tied_with_best"] and len(players) > 1 else ""
        return star + mean + (f" {ends}" if len(players) <= _WITH_INTERVALS and ends != MISSING else "")

    def gates(each: Mapping[str, Row]) -> str:
        verdicts = [row["gate"]["verdict"] for row in each.values() if row["gate"]]
        return "".join(verdicts) if len(players) == 1 else f"{verdicts.count('pass')} of {len(each)} pass"

    columns = [(player, [cell(each.get(player)) for each in grid.values()]) for player in players]
    columns += [(_baseline_name(against), [mean for mean, _ in written[len(done) :]])] if against else []
    columns += [("Gate", list(map(gates, grid.values())))] if any(row["gate"] for row in done) else []
    rows = [list(row) for row in zip(grid, *(column for _, column in columns), strict=True)]
    return Table(["Scenario", *(heading for heading, _ in columns)], rows, sortable=True, spare_columns=len(columns))


def _differences(
    rows: Sequence[Row], names: Mapping[str, str], against: Mapping[str, Data], many: bool
) -> Iterator[Block]:
    lines = []
    for row in (row for row in rows if row["folder"] in against):
        label = f"{names[row['folder']]}, {player_name(row)}" if many else names[row["folder"]]
        for at, (metric, each) in enumerate(compared_metrics(against[row["folder"]]).items()):
            lines.append(["" if at else label, heading_of(metric), *difference_cells(each, metric)])
    level = percent(next(iter(against.values()))["confidence"])
    yield f"Against {_baseline_name(against)}, paired within each scenario:"
    headings = ["Scenario", "Mean", "Policy", "Baseline", "Change", f"{level} interval", ""]
    yield from long_table(Table(headings, lines, text_columns=2, spare_columns=1), MOST_ROWS, "rows")


def _figures(rows: Sequence[Row], names: Mapping[str, str], against: Mapping[str, Data]) -> Iterator[Block]:
    shown, many = rows[: charts.MOST_ROWS], len(set(map(player_name, rows))) > 1
    labels = [f"{names[row['folder']]}, {player_name(row)}" if many else names[row["folder"]] for row in shown]
    for metric in metrics_of(shown):
        changes = [against.get(row["folder"], {}).get("metrics", {}).get(metric) for row in shown]
        if all(changes):
            title, caption = (
                f"Change in {subject_of(metric)}",
                f"Against {_baseline_name(against)}, paired, with its interval.",
            )
            estimates = [charts.estimate(each, "difference") for each in changes]
        else:
            title, caption = title_of(metric), "With its 95% interval."
            estimates = [charts.estimate(estimate_of(row, metric), "mean") for row in shown]
        yield charts.intervals(
            f"{title} by scenario", caption, (title, "Scenario"), labels, estimates, zero=all(changes)
        )


def _findings(grid: Grid, players: Sequence[str], against: Mapping[str, Data], ranking: Ranking) -> Iterator[Block]:
    won = defaultdict(list)
    for name, each in grid.items():
        board = sorted((row for row in each.values() if row["rank"]), key=lambda row: row["rank"] or 0)
        if len(board) > 1:
            won[f"{player_name(board[0])}; {rivals(board)}"].append(name)
    for outcome, scenarios in list(won.items())[:MOST_ROWS]:
        yield Finding(f"Best in {listed(scenarios, 10)}{by_what(ranking)}: {outcome}.")
    for player in players:
        own = {name: each[player] for name, each in grid.items() if player in each and each[player]["rank"]}
        worst = min(own, key=lambda name: ranking.merit(own[name]))
        mean = f"a {subject_of(ranking.metric)} of {in_words(own[worst], ranking.metric)}"
        if len(own) > 1:
            yield Finding(f"The worst scenario for {player} is {worst}, with {mean}.")
        yield Closer(f"Worst scenario for {player}: {worst}", own[worst]["folder"])
        verdicts = defaultdict(list)
        for name in (name for name, row in own.items() if row["folder"] in against):
            verdicts[against[own[name]["folder"]]["verdict"]].append(name)
        if verdicts:
            said = [
                f"{word} in {listed(verdicts[word], 10)}"
                for word in ("better", "worse", "too close to call")
                if verdicts[word]
            ]
            yield Finding(
                f"By {subject_of(ranking.metric)} against {_baseline_name(against)}, {player} is {'; '.join(said)}."
            )
        yield from _gate(player, {name: each[player] for name, each in grid.items() if player in each})


def _gate(player: str, own: Mapping[str, Row]) -> Iterator[Block]:
    if not any(row["gate"] for row in own.values()):
        return
    missed = [name for name, row in own.items() if not row["gate"] or row["gate"]["verdict"] != "pass"]
    if missed:
        yield Only(
            "terminal", [f"The gate must hold in every scenario, and for {player} does not in {listed(missed, 10)}."]
        )
    else:
        checks = [check for row in own.values() if row["gate"] for check in row["gate"]["checks"]]
        never = {check["metric"]: check for check in checks if check["setting"] == "gate.never"}
        unseen = f" No episode had any {' or '.join(never)}, though in each scenario it " if never else ""
        unseen += f"{how_rare(min(check['episodes'] for check in checks))}." if never else ""
        yield Finding(f"Passed: the gate holds for {player} in every scenario.{unseen}", "pass")
