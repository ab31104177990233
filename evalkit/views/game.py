"""What a result says of a game of several agents: the outcomes by seat, and each agent's return."""

from collections.abc import Iterator

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Table
from evalkit.results.numbers import cells, decimals, number, share
from evalkit.results.result import Result
from evalkit.settings import games
from evalkit.views.metrics import bounds


def other_metrics(result: Result) -> list[str]:
    """All but a game's own, which ``game_blocks`` shows."""
    return [name for name in result.episodes.metrics if name not in games.metrics_in(result.env)]


def game_blocks(result: Result, places: int) -> Iterator[Block]:
    if (game := result.env.get("game")) is None:
        return
    count, seats, metrics = len(result.episodes), game["seats"], result.summary["metrics"]
    if "win" in game["metrics"]:
        yield _outcomes(result, seats, places)
    returns = [metrics[games.of_agent(agent)] for agent in game["agents"]]
    own_places = decimals(own[end] for own in returns for end in ("min", "max"))
    rows = [
        [agent, "each side in turn" if seats[1:] else _player(result, agent), *cells(own, own_places, "mean")]
        for agent, own in zip(game["agents"], returns, strict=True)
    ]
    yield Table(["Agent", "Played by", "Mean return", "95% interval"], rows, text_columns=2)
    notes = []
    if seats[1:]:
        notes.append(
            "An episode is two games on one seed, with the seats swapped. Its return is their mean, its length their "
            "sum, and intervals count it as one draw."
        )
        if result.summary["success_rate"] is not None:
            notes.append("It is a success only if both games are.")
    if "win" in game["metrics"] and (cut := int(result.episodes.capped.sum())):
        notes.append(
            f"In {counted(cut, 'episodes')}, env.max_steps cut a game short. The returns so far decide such a game, "
            "so it is a draw if they are equal."
        )
    if 1 < (distinct := result.summary["distinct_episodes"]) < count:
        notes.append(f"Only {distinct:,} of the {counted(count, 'episodes')} differ in their moves.")
    sides = {"the policy": games.ILLEGAL, "the opponent": games.OPPONENT_ILLEGAL}
    made = {side: int(result.episodes.metrics[name].sum()) for side, name in sides.items() if name in game["metrics"]}
    if any(made.values()):
        notes.append(f"Illegal moves: {', '.join(f'{moves:,} by {side}' for side, moves in made.items())}.")
    yield from [" ".join(notes)] if notes else []


def _outcomes(result: Result, seats: list[list[str]], places: int) -> Table:
    count, metrics = len(result.episodes), result.summary["metrics"]
    lines = [("All games", count * len(seats), [result.summary["return"], *(metrics[name] for name in games.OUTCOMES)])]
    for first, *others in seats if seats[1:] else ():
        own = [metrics[games.of_seat(name, first)] for name in games.BY_SEAT]
        lines.append((f"As {first}" + f" +{len(others)}" * bool(others), count, own))
    rows = [
        [
            *(label, f"{played:,}", share(win["mean"]), bounds(win, share)),
            *(share(draw["mean"]), share(loss["mean"]), number(returns["mean"], places)),
        ]
        for label, played, (returns, win, draw, loss) in lines
    ]
    return Table(["", "Games", "Win", "95% interval", "Draw", "Loss", "Return"], rows, bold_row=0)


def _player(result: Result, agent: str) -> str:
    if f"team.{agent}" in result.policy.get("others", {}):
        return f"team.{agent}"
    return "policy" if agent in result.env["game"]["seats"][0] else "opponent"
