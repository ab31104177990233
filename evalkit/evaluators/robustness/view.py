"""What each perturbation costs each policy."""

from collections.abc import Iterator

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Finding, Heading, Table
from evalkit.results.numbers import Data, decimals, interval, number
from evalkit.settings.metrics import Ranking, subject_of
from evalkit.views import charts
from evalkit.views.metrics import (
    estimate_of,
    in_words,
    mean_cells,
    mean_heading,
    metrics_of,
    title_of,
    with_other_metrics,
)
from evalkit.views.parts import OpenJob, assumed, conditions


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    for policy in details["policies"]:
        who, clean = f"{policy['name']} on {policy['env_id']}", policy["unperturbed"]
        result = open_job(clean["folder"])
        sample = conditions(result) if result else counted(clean["episodes"], "episodes")
        yield Heading(f"Robustness of {who}", f"at each level {sample}")
        played = [clean, *(point for curve in policy["curves"] for point in curve["points"])]
        ranking = Ranking.of(policy.get("rank_by"))
        for metric in dict.fromkeys([ranking.metric, *(name for name in metrics_of(played) if name != "length")]):
            yield from _figures(policy, played, metric, is_ranked=metric == ranking.metric)
        yield _table(policy, ranking)
        yield assumed(result)
        yield "Intervals cover episode luck and noise for this policy, not training runs."
        verb = "scores" if ranking.metric == "return" else f"has a {subject_of(ranking.metric)} of"
        score = f"{verb} {in_words(clean, ranking.metric)} unperturbed"
        yield Finding(" ".join([f"{who} {score}.", *_findings(policy, ranking)]))
        yield Closer(f"Hardest level for {who}", min(played, key=ranking.merit)["folder"])


def _figures(policy: Data, played: list[Data], metric: str, is_ranked: bool) -> Iterator[Block]:
    def estimates(points: list[Data]) -> list[tuple[float | None, ...]]:
        return [charts.estimate(estimate_of(point, metric), "mean") for point in points]

    scale = [y for estimate in estimates(played) for y in estimate if y is not None]
    for curve in (curve for curve in policy["curves"] if curve["points"]):
        name, points = curve["perturbation"], curve["points"]
        labels = (f"Factor on {name}" if curve["nominal"] else f"Level of {name}", title_of(metric))
        lines = [charts.Series(policy["name"], [point["level"] for point in points], estimates(points))]
        title, threshold = (name, policy["reward_threshold"]) if is_ranked else (f"{name}: {metric}", None)
        yield from charts.curves(title, "The band is the 95% interval.", labels, lines, threshold, y_spans=scale)


def _table(policy: Data, ranking: Ranking) -> Table:
    points, names = [policy["unperturbed"]], [["none", ""]]
    for curve in policy["curves"]:
        for position, point in enumerate(point for point in curve["points"] if point["level"] != curve["nominal"]):
            points.append(point)
            names.append(["" if position else curve["perturbation"], _level(curve, point["level"])])
    places, rows = decimals(ranking.estimate(point)["mean"] for point in points), []
    for point, name, mean in zip(points, names, mean_cells(points, ranking.metric), strict=True):
        drop = ["", ""]
        if "drop" in point:
            drop = [number(point["drop"], places), interval(point["drop_ci_low"], point["drop_ci_high"], places)]
        rows.append([*name, *mean, *drop, _standing(point, policy["reward_threshold"], ranking)])
    change = "Paired drop" if ranking.sign > 0 else "Paired rise"
    headings = ["Perturbation", "Level", mean_heading(ranking), "95% interval", change, "95% interval", ""]
    return with_other_metrics(Table(headings, rows, text_columns=2), points, [ranking.metric])


def _findings(policy: Data, ranking: Ranking) -> Iterator[str]:
    threshold, curves = policy["reward_threshold"], policy["curves"]
    side, moves = ("below", "falls") if ranking.sign > 0 else ("above", "rises")
    if threshold is None:
        what = "reward threshold" if ranking.metric == "return" else f"threshold for {ranking.metric}"
        yield f"{policy['env_id']} has no {what}. Set evaluator.reward_threshold to see where it is missed."
        return
    if not ranking.reaches(policy["unperturbed"], threshold):
        yield f"It is {side} {threshold:g} even unperturbed. evaluator.reward_threshold sets another bar."
        return
    falls = [
        f"{curve['perturbation']} {' and '.join(_level(curve, level) for level in curve['falls_below_at'])}"
        for curve in curves
        if curve["falls_below_at"]
    ]
    if falls:
        yield f"The mean first {moves} {side} {threshold:g} at: {', '.join(falls)}."
    if holds := [curve["perturbation"] for curve in curves if not curve["falls_below_at"] and len(curve["points"]) > 1]:
        yield f"It reaches {threshold:g} at every level shown of: {', '.join(holds)}."
    if any(_standing(point, threshold, ranking) == "close" for curve in curves for point in curve["points"]):
        yield f"Rows marked close are too close to call: their interval includes {threshold:g}."


def _level(curve: Data, level: float) -> str:
    return f"x{level:g}" if curve["nominal"] else f"{level:g}"


def _standing(point: Data, threshold: float | None, ranking: Ranking) -> str:
    if threshold is None:
        return ""
    if ranking.reaches(point, threshold, 1) and not ranking.reaches(point, threshold, -1):
        return "close"
    return "" if ranking.reaches(point, threshold) else "below" if ranking.sign > 0 else "above"
