"""How soon each run reached the threshold."""

from collections.abc import Iterator
from functools import partial

from evalkit.core.blocks import Block, Closer
from evalkit.evaluators.curve.view import all_curves, name_of, one_curve, ranking_of
from evalkit.results.numbers import Data, whole
from evalkit.settings.metrics import subject_of
from evalkit.views.metrics import in_words
from evalkit.views.parts import OpenJob


def view(details: Data, open_job: OpenJob) -> Iterator[Block]:
    rows = []
    for run in details["runs"]:
        yield from one_curve(run, "first", partial(_note, run), " ".join(_findings(run)), open_job)
        if run["first"]:
            yield Closer(f"First of {name_of(run)} at the threshold", run["first"]["folder"])
        step = "not reached" if run["step"] is None else whole(run["step"])
        rows.append([name_of(run), whole(run["rank"]), step, whole(run["step_low"]), whole(run["step_high"])])
    headings = ["Run", "Rank", "First step", "Possibly by", "Surely by"]
    yield from all_curves(details["runs"], "first", "first checkpoint at the threshold", headings, rows)


def _note(run: Data, point: Data) -> str:
    return "reaches" if ranking_of(run).reaches(point, run["reward_threshold"]) else ""


def _findings(run: Data) -> Iterator[str]:
    first, threshold = run["first"], run["reward_threshold"]
    ranking = ranking_of(run)
    best, extreme = max(run["points"], key=ranking.merit), "highest" if ranking.sign > 0 else "lowest"
    bar = f"{threshold:g}" if ranking.metric == "return" else f"a {subject_of(ranking.metric)} of {threshold:g}"
    if first:
        scores = f"{first['policy_path']} scores {in_words(first, ranking.metric)}"
        yield f"First reaches {bar} at step {first['step']:,}: {scores}."
    else:
        scope = " by a checkpoint with a known step" if ranking.reaches(best, threshold) else ""
        closest = f"the {extreme} is {best['policy_path']}, {in_words(best, ranking.metric)}"
        yield f"{bar[0].upper()}{bar[1:]} is not reached{scope}: {closest}."
    low, high = run["step_low"], run["step_high"]
    if low != high:
        surely = "no checkpoint clearly reaches it" if high is None else f"step {high:,} is the first that clearly does"
        yield f"Too close to call: step {low:,} may reach it, and {surely}. More episodes would narrow that."
