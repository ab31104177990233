"""What each perturbation costs each policy."""

from collections.abc import Iterator

from evalkit._util.wording import counted
from evalkit.core.blocks import Block, Closer, Finding, Heading, Table
from evalkit.results.numbers import Data, cells, decimals, interval, mean_in_words, number
from evalkit.views import charts
from evalkit.views.parts import OpenJob, assumed, conditions


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    for policy in details["policies"]:
        who, clean = f"{policy['name']} on {policy['env_id']}", policy["unperturbed"]
        result = open_job(clean["folder"])
        sample = conditions(result) if result else counted(clean["episodes"], "episodes")
        yield Heading(f"Robustness of {who}", f"at each level {sample}")
        played = [clean, *(point for curve in policy["curves"] for point in curve["points"])]
        scale = [y for point in played for y in charts.estimate(point, "mean") if y is not None]
        for curve in (curve for curve in policy["curves"] if curve["points"]):
            name, points = curve["perturbation"], curve["points"]
            levels, means = [point["level"] for point in points], [charts.estimate(point, "mean") for point in points]
            labels = (f"Factor on {name}" if curve["nominal"] else f"Level of {name}", "Mean return")
            lines, caption = [charts.Series(policy["name"], levels, means)], "The band is the 95% interval."
            yield from charts.curves(name, caption, labels, lines, policy["reward_threshold"], y_spans=scale)
        yield _table(policy, decimals(point["mean"] for point in played))
        yield assumed(result)
        yield "Intervals cover episode luck and noise for this policy, not training runs."
        yield Finding(" ".join([f"{who} scores {mean_in_words(clean)} unperturbed.", *_findings(policy)]))
        yield Closer(f"Hardest level for {who}", min(played, key=lambda point: point["mean"])["folder"])


def _table(policy: Data, places: int) -> Table:
    clean, threshold = policy["unperturbed"], policy["reward_threshold"]
    rows = [["none", "", *cells(clean, places, "mean"), "", "", _standing(clean, threshold)]]
    for curve in policy["curves"]:
        for position, point in enumerate(point for point in curve["points"] if point["level"] != curve["nominal"]):
            level = ["" if position else curve["perturbation"], _level(curve, point["level"])]
            drop = [number(point["drop"], places), interval(point["drop_ci_low"], point["drop_ci_high"], places)]
            rows.append([*level, *cells(point, places, "mean"), *drop, _standing(point, threshold)])
    return Table(["Perturbation", "Level", "Mean", "95% interval", "Paired drop", "95% interval", ""], rows)


def _findings(policy: Data) -> Iterator[str]:
    threshold, curves = policy["reward_threshold"], policy["curves"]
    if threshold is None:
        yield f"{policy['env_id']} has no reward threshold. Set evaluator.reward_threshold to see where it is missed."
        return
    if policy["unperturbed"]["mean"] < threshold:
        yield f"It is below {threshold:g} even unperturbed. evaluator.reward_threshold sets another bar."
        return
    falls = [
        f"{curve['perturbation']} {' and '.join(_level(curve, level) for level in curve['falls_below_at'])}"
        for curve in curves
        if curve["falls_below_at"]
    ]
    if falls:
        yield f"The mean first falls below {threshold:g} at: {', '.join(falls)}."
    if holds := [curve["perturbation"] for curve in curves if not curve["falls_below_at"] and len(curve["points"]) > 1]:
        yield f"It reaches {threshold:g} at every level shown of: {', '.join(holds)}."
    if any(_standing(point, threshold) == "close" for curve in curves for point in curve["points"]):
        yield f"Rows marked close are too close to call: their interval includes {threshold:g}."


def _level(curve: Data, level: float) -> str:
    return f"x{level:g}" if curve["nominal"] else f"{level:g}"


def _standing(point: Data, threshold: float | None) -> str:
    if threshold is None:
        return ""
    if point["ci_low"] is not None and point["ci_low"] < threshold <= point["ci_high"]:
        return "close"
    return "below" if point["mean"] < threshold else ""
